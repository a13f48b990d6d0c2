//! What the CRD and the webhook accept.

use harness::{Value, eventually, json};

use crate::{
    BIN,
    site::{CHECKS, LONG_AGO, Site, exclusive, shared},
};

#[tokio::test]
async fn a_bad_spec_is_refused_with_its_fault() {
    let site = Site::new(shared().await.0, "faults").await;
    let step = |order: i32, timeout: &str, kind: &str| json!({"order": order, "timeout": timeout, "remediationTemplate": site.template(kind)});
    let steps = |steps: &[Value]| json!({"remediationTemplate": null, "escalatingRemediations": steps});
    let expression = |expression: Value| json!({"selector": {"matchExpressions": [expression]}});
    let create = async |changes| site.admin.post(&format!("{CHECKS}?dryRun=All"), &site.check(changes)).await;
    for (changes, fault) in [
        (json!({"minHealthy": "150%"}), "should match"),
        (json!({"minHealthy": -10}), "MinHealthy must not be negative: -10"),
        (json!({"maxUnhealthy": "150%"}), "should match"),
        (json!({"maxUnhealthy": -1}), "MaxUnhealthy must not be negative: -1"),
        (json!({"healthyDelay": "soon"}), "should match"),
        (json!({"stormCooldownDuration": "-1s"}), "should match"),
        (json!({"selector": null}), "Selector is mandatory"),
        (json!({"selector": {"matchLabels": null}}), "Selector is mandatory"),
        (json!({"selector": {"matchLabels": {"a b": "c"}}}), "Invalid selector: not a valid label key"),
        (json!({"selector": {"matchLabels": {"a": "b c"}}}), "Invalid selector: not a valid label value"),
        (expression(json!({"key": "/", "operator": "Exists"})), "Invalid selector: not a valid label key"),
        (expression(json!({"key": "a", "operator": "Near"})), "Invalid selector: the operator"),
        (expression(json!({"key": "a", "operator": "In"})), "Invalid selector: In and NotIn need values"),
        (expression(json!({"key": "a", "operator": "Exists", "values": ["b"]})), "other operators take none"),
        (steps(&[]), "Either RemediationTemplate or at least one EscalatingRemediations must be set"),
        (json!({"escalatingRemediations": [step(1, "1m", "Replace")]}), "usage is mutual exclusive"),
        (steps(&[step(7, "1m", "Reboot"), step(7, "1m", "Replace")]), "Order must be unique: found duplicate order 7"),
        (steps(&[step(1, "59s", "Reboot")]), "Timeout must be at least one minute: found timeout 59s"),
        (steps(&[step(1, "1m", "Reboot"), step(2, "1m", "Reboot")]), "duplicate template kind: RebootTemplate"),
        (json!({"unhealthyConditions": [{"type": "Ready", "status": "False", "duration": "5 min"}]}), "should match"),
    ] {
        let reply = create(changes).await;
        assert!(reply.code == 422 && reply.message().contains(fault), "{fault}: {reply}");
    }
    for changes in [
        json!({"minHealthy": 0}),
        json!({"minHealthy": "3"}),
        steps(&[step(-1, "60s", "Missing"), step(0, "1.5h30m", "Reboot")]),
        expression(json!({"key": "node-role.kubernetes.io/control-plane", "operator": "NotIn", "values": [""]})),
    ] {
        create(changes).await.ok();
    }
    let defaults = create(json!({})).await.ok()["spec"].take();
    assert_eq!(defaults["minHealthy"], Value::Null, "a default would also apply beside maxUnhealthy");
    let not_ready = ["False", "Unknown"].map(|status| json!({"type": "Ready", "status": status, "duration": "300s"}));
    assert_eq!(defaults["unhealthyConditions"], json!(not_ready));
}

#[tokio::test]
async fn the_crd_keeps_the_spec_and_status_fields_of_medik8s_v0_12() {
    let (cluster, _, _turn) = exclusive().await;
    cluster.install_crds(BIN, &["--nhc"]).await;
    let site = Site::new(cluster, "fields").await;
    let mut check = site.check(json!({
        "minHealthy": "51%", "maxUnhealthy": "20%", "healthyDelay": "-1s", "stormCooldownDuration": "1.5h",
        "unhealthyConditions": [{"type": "Ready", "status": "False", "duration": "1s"}],
    }));
    let stored = site.admin.post(&format!("{CHECKS}?fieldValidation=Strict"), &check).await.ok();
    assert_eq!(stored["spec"], check["spec"].take());

    let remediation = json!({"resource": {"kind": "Reboot"}, "started": LONG_AGO, "templateName": "standard"});
    let status = json!({"unhealthyNodes": [{"name": "one", "healthyDelayed": true, "remediations": [remediation]}]});
    let stored = site.admin.patch(&format!("{}/status", site.check_path()), &json!({"status": status})).await.ok();
    assert_eq!(stored["status"], status);
}

#[tokio::test]
async fn a_check_cannot_be_redirected_or_deleted_in_mid_repair() {
    let site = Site::new(shared().await.0, "busy").await;
    let (node, path) = (site.node("a", 0), site.check_path());
    site.admin.apply(&site.check(json!({}))).await;
    site.fail(&node).await;
    site.await_remedy("Reboot", &node).await;

    let edits = [
        (json!({"selector": {"matchLabels": {"more": "labels"}}}), "selector"),
        (json!({"remediationTemplate": {"name": "other"}}), "remediation template"),
        (site.escalating(), "escalating remediations"),
    ];
    let edit = async |spec: &Value| site.admin.patch(&format!("{path}?dryRun=All"), &json!({"spec": spec})).await;
    for (spec, field) in &edits {
        let reply = edit(spec).await;
        assert!(reply.message().contains(&format!("{field} update prohibited due to running remediation")), "{reply}");
    }
    edit(&json!({"minHealthy": 1, "pauseRequests": ["audit"]})).await.ok();
    eventually("deletion is refused", async || {
        let reply = site.admin.delete(&format!("{path}?dryRun=All")).await;
        if reply.message().contains("deletion prohibited due to running remediation") { Ok(()) } else { Err(reply) }
    })
    .await;

    site.recover(&node).await;
    site.await_rest(6).await;
    for (spec, _) in &edits {
        edit(spec).await.ok();
    }
    site.admin.delete(&path).await.ok();
}
