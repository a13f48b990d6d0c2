//! The objects that the controller reads and makes.

use harness::{Value, eventually, json, manifests};

use crate::{
    BIN,
    site::{GROUP, LEASES, Site, exclusive, now, shared, uninstall},
};

#[tokio::test]
async fn a_remediation_is_what_remediators_expect_and_goes_on_recovery() {
    let (cluster, gate) = shared().await;
    let site = Site::new(cluster, "shape").await;
    let node = site.node("a", 0);
    let conditions = json!([{"type": "Ready", "status": "False", "duration": "2s"}]);
    let check = site.admin.apply(&site.check(json!({"unhealthyConditions": conditions}))).await;
    site.await_rest(6).await;
    site.set_node(&node, "False", &now()).await;

    let remedy = site.await_remedy("Reboot", &node).await;
    let metadata = &remedy["metadata"];
    assert_eq!(remedy["spec"], json!({"size": "foo"}));
    assert_eq!(metadata["labels"], json!({"app.kubernetes.io/part-of": "node-healthcheck-controller"}));
    let owner = json!({"apiVersion": check["apiVersion"], "kind": "NodeHealthCheck", "name": site.name,
        "uid": check["metadata"]["uid"], "controller": false});
    assert_eq!(metadata["ownerReferences"], json!([owner]));
    let lease = site.admin.get(&format!("{LEASES}/node-{node}")).await.ok();
    assert_eq!(lease["spec"]["holderIdentity"], "NodeHealthCheck-shape");
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 660);
    assert_eq!(lease["metadata"]["ownerReferences"][0]["name"], node);

    let status = site.await_status("it is recorded", |it| it["unhealthyNodes"][0]["remediations"].is_array()).await;
    let resource = json!({"apiVersion": remedy["apiVersion"], "kind": "Reboot", "namespace": site.name, "name": node,
        "uid": metadata["uid"]});
    let started = &metadata["creationTimestamp"];
    assert_eq!(
        status["unhealthyNodes"],
        json!([{"name": node, "remediations": [{"resource": resource, "started": started}]}])
    );
    assert_eq!(status["inFlightRemediations"], json!({&node: started}));
    assert_eq!((&status["phase"], &status["healthyNodes"]), (&json!("Remediating"), &json!(5)));
    let labels = [("name", node.as_str()), ("namespace", "shape"), ("remediation", "Reboot")];
    let metric = async |name| gate.metrics().await.sum(name, &labels);
    eventually("the gauge rises", async || metric("nodehealthcheck_ongoing_remediation").await == 1.0).await;

    site.recover(&node).await;
    site.await_rest(6).await;
    assert_eq!(site.remedy("Reboot", &node).await, None);
    eventually("it is timed", async || metric("nodehealthcheck_unhealthy_node_duration_seconds_count").await == 1.0)
        .await;
    assert_eq!(metric("nodehealthcheck_ongoing_remediation").await, 0.0);
    for (reason, text) in [("Enabled", "No issues"), ("RemediationCreated", &node), ("RemediationRemoved", &node)] {
        site.await_event(reason, text).await;
    }
}

#[tokio::test]
async fn a_missing_or_broken_template_disables_only_its_own_check() {
    let (cluster, _) = shared().await;
    let (site, neighbour) = (Site::new(cluster, "broken").await, Site::new(cluster, "neighbour").await);
    site.add_template("Reboot", "hollow", json!({"template": "text"})).await;
    for (changes, reason, text) in [
        (
            json!({"remediationTemplate": {"apiVersion": "absent.example.com/v1"}}),
            "RemediationTemplateNotFound",
            "no such kind",
        ),
        (json!({"remediationTemplate": {"namespace": null}}), "RemediationTemplateNotFound", "needs a namespace"),
        (json!({"remediationTemplate": {"name": "hollow"}}), "RemediationTemplateInvalid", "not an object"),
        (json!({"minHealthy": 99_999_999_999_u64}), "InvalidSpec", "99999999999"),
        (json!({"remediationTemplate": {"name": "late"}}), "RemediationTemplateNotFound", "broken/late: not found"),
    ] {
        site.admin.apply(&site.check(changes)).await;
        let status = site.await_status(text, |it| it["reason"].to_string().contains(text)).await;
        assert_eq!((&status["phase"], &status["conditions"][0]["reason"]), (&json!("Disabled"), &json!(reason)));
    }
    site.await_event("Disabled", "no such kind").await;
    neighbour.admin.apply(&neighbour.check(json!({}))).await;
    for site in [&site, &neighbour] {
        site.fail(&site.node("a", 0)).await;
    }
    neighbour.await_remedy("Reboot", &neighbour.node("a", 0)).await;
    assert_eq!(site.remedy("Reboot", &site.node("a", 0)).await, None);
    site.add_template("Reboot", "late", json!({"template": {}})).await;
    assert_eq!(site.await_remedy("Reboot", &site.node("a", 0)).await["spec"], json!({}));
}

#[tokio::test]
async fn two_checks_repair_a_node_once_and_the_control_plane_one_node_at_a_time() {
    let site = Site::new(shared().await.0, "rivals").await;
    let (first, second) = (site.node("a", 0), site.node("b", 0));
    for node in [&first, &second] {
        let label = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
        site.admin.patch(&format!("/api/v1/nodes/{node}"), &label).await.ok();
    }
    let mut other = site.check(json!({"remediationTemplate": site.template("Replace")}));
    other["metadata"]["name"] = json!("other-rival");
    site.admin.apply(&other).await;
    site.fail(&first).await;
    let remedy = site.await_remedy("Replace", &first).await;
    assert_eq!(remedy["metadata"]["labels"]["remediation.medik8s.io/isControlPlaneNode"], "");

    site.admin.apply(&site.check(json!({}))).await;
    site.await_event("RemediationSkipped", "is leased to NodeHealthCheck-other-rival").await;
    site.fail(&second).await;
    site.await_event("RemediationSkipped", &format!("{second} waits for the repair of {first}")).await;
    for (kind, node) in [("Reboot", &first), ("Reboot", &second), ("Replace", &second)] {
        assert_eq!(site.remedy(kind, node).await, None);
    }
    site.recover(&first).await;
    let repaired = async |kind| site.remedy(kind, &second).await.is_some();
    eventually("the second has its turn", async || repaired("Reboot").await || repaired("Replace").await).await;
}

#[tokio::test]
async fn a_node_that_vanishes_leaves_nothing_behind() {
    let site = Site::new(shared().await.0, "vanish").await;
    let node = site.node("c", 1);
    site.admin.apply(&site.check(json!({}))).await;
    site.fail(&node).await;
    site.await_remedy("Reboot", &node).await;
    site.admin.delete(&format!("/api/v1/nodes/{node}")).await.ok();
    site.await_rest(5).await;
    eventually("the remediation goes", async || site.remedy("Reboot", &node).await.is_none()).await;
}

#[tokio::test]
async fn on_openshift_it_yields_to_machine_health_checks_and_upgrades() {
    let (cluster, _, _turn) = exclusive().await;
    let (admin, machines) = (cluster.admin(), "machine.openshift.io/v1beta1");
    cluster.install_crds(BIN, &["--nhc"]).await;
    admin.apply(&manifests::open_crd("config.openshift.io", "v1", "ClusterVersion", "Cluster")).await;
    for kind in ["Machine", "MachineHealthCheck"] {
        admin.apply(&manifests::open_crd("machine.openshift.io", "v1beta1", kind, "Namespaced")).await;
    }
    let site = Site::new(cluster, "openshift").await;
    let node = site.node("a", 0);
    let upgrading = async |status: &str| {
        let mut version = manifests::object("config.openshift.io/v1", "ClusterVersion", "version", json!({}));
        version["status"] = json!({"conditions": [{"type": "Progressing", "status": status}]});
        admin.apply(&version).await;
    };
    let machine_check = async |condition: &str| {
        let spec = json!({"unhealthyConditions": [{"type": condition}]});
        site.apply(manifests::object(machines, "MachineHealthCheck", "all", spec)).await;
    };
    // OpenShift's objects are read at each pass, and a change to the check brings one on.
    let nudge = async |min_healthy: u32| admin.apply(&site.check(json!({"minHealthy": min_healthy}))).await;
    let machine = site.apply(manifests::object(machines, "Machine", "m1", json!({}))).await;
    let annotation = json!({"metadata": {"annotations": {"machine.openshift.io/machine": "openshift/m1"}}});
    admin.patch(&format!("/api/v1/nodes/{node}"), &annotation).await.ok();
    site.fail(&node).await;
    upgrading("True").await;
    machine_check("Ready").await;
    nudge(1).await;
    let _repairer = cluster.zonegate(BIN).args(["--controllers", "nhc", "--lease-name", "openshift"]).start().await;

    let reason = |it: &Value| it["conditions"][0]["reason"] == "ConflictingMachineHealthCheckDetected";
    site.await_status("the conflict disables it", reason).await;
    machine_check("Terminating").await;
    nudge(2).await;
    site.await_event("RemediationSkipped", "upgrade").await;
    assert_eq!(site.remedy("Reboot", &node).await, None);
    upgrading("False").await;
    nudge(3).await;
    let remedy = site.await_remedy("Reboot", &node).await;
    assert_eq!(remedy["apiVersion"], format!("{GROUP}/v1"));
    assert_eq!(remedy["metadata"]["ownerReferences"][1]["uid"], machine["metadata"]["uid"]);
    site.recover(&node).await;
    site.await_rest(6).await;
    uninstall(cluster, "clusterversions.config.openshift.io").await;
}
