//! A field that zonegate does not implement may be a limit on repairs, so it disables its check.

use harness::{Value, json, manifests::merge};

use crate::{
    BIN,
    site::{Site, open_check_schema, shared, start_cluster},
};

async fn assert_unknown_fields_disable(site: &Site) {
    let node = site.node("a", 0);
    site.fail(&node).await;
    let escalating = |change: fn(&mut Value)| {
        let mut spec = site.escalating();
        change(&mut spec["escalatingRemediations"][1]);
        spec
    };
    // Stated in every version of the spec, since server-side apply would merge one into the default list.
    let known = json!({"type": "Ready", "status": "Unknown", "duration": "1s"});
    let build_check = |changes| merge(json!({"spec": {"unhealthyConditions": [known]}}), site.check(changes));
    let condition = merge(known.clone(), json!({"reason": "Lost"}));
    let expression = json!({"key": "absent", "operator": "DoesNotExist", "unless": "x"});
    for (changes, field) in [
        (json!({"maxParallel": 0}), "spec.maxParallel"),
        (json!({"selector": {"matchFields": [{"key": "x"}]}}), "spec.selector.matchFields"),
        (json!({"selector": {"matchExpressions": [expression]}}), "spec.selector.matchExpressions[0].unless"),
        (json!({"unhealthyConditions": [condition]}), "spec.unhealthyConditions[0].reason"),
        (json!({"remediationTemplate": {"dryRun": true}}), "spec.remediationTemplate.dryRun"),
        (escalating(|step| step["manual"] = json!(true)), "spec.escalatingRemediations[1].manual"),
        (
            escalating(|step| step["remediationTemplate"]["dryRun"] = json!(true)),
            "spec.escalatingRemediations[1].remediationTemplate.dryRun",
        ),
    ] {
        site.admin.apply(&build_check(changes)).await;
        let status = site.await_status(field, |it| it["reason"].as_str().is_some_and(|it| it.ends_with(field))).await;
        assert_eq!([&status["phase"], &status["conditions"][0]["reason"]], ["Disabled", "UnknownField"]);
        assert_eq!(site.count_reboots().await, 0, "{field}");
    }
    site.admin.apply(&build_check(json!({}))).await;
    site.await_remedy("Reboot", &node).await;
}

#[tokio::test]
async fn an_unknown_field_disables_the_check_on_zonegates_crd() {
    assert_unknown_fields_disable(&Site::new(shared().await.0, "unknown").await).await;
}

#[tokio::test]
async fn an_unknown_field_disables_the_check_on_another_crd() {
    let cluster = start_cluster().await;
    let _gate = cluster.zonegate(BIN).args(["--controllers", "nhc"]).start().await;
    open_check_schema(&cluster).await;
    assert_unknown_fields_disable(&Site::new(&cluster, "unknown").await).await;
}
