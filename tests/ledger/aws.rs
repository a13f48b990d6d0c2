//! Moving from AWS's controller.

use kube::CustomResourceExt;
use zonegate::api::zdb::ZoneDisruptionBudget;

use super::*;

const COUNTS: [&str; 5] =
    ["currentHealthy", "currentUnhealthy", "desiredHealthy", "disruptionsAllowed", "expectedPods"];

/// Our CRD, cut down to the fields that AWS's has.
fn awss_crd() -> Value {
    let mut crd = serde_json::to_value(ZoneDisruptionBudget::crd()).unwrap();
    let fields = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    let theirs = ["selector", "maxUnavailable", "dryRun", "disruptedPods", "observedGeneration"];
    for part in ["spec", "status"] {
        let fields = fields[part]["properties"].as_object_mut().unwrap();
        fields.retain(|field, _| theirs.contains(&field.as_str()) || COUNTS.contains(&field.as_str()));
    }
    crd
}

/// Replaces the whole status, as a controller that knows none of zonegate's fields does.
async fn write_as_aws(ns: &Namespace, healthy: u32) {
    eventually("AWS's controller writes", async || {
        let mut zdb = ns.get("zdb/web").await;
        zdb["status"] = json!({ "observedGeneration": 1, "currentHealthy": { "a": healthy } });
        ns.admin.put(&ns.path("zdb/web/status?fieldManager=manager"), &zdb).await.code == 200
    })
    .await;
}

#[tokio::test]
async fn nothing_is_granted_until_awss_crd_is_replaced_and_its_controller_has_stopped() {
    let cluster = Cluster::start(Options::default()).await;
    cluster.admin().apply(&awss_crd()).await;
    let ns = cluster.namespace("moving").await;
    ns.run(manifests::statefulset("web", 9)).await;
    let before = ns.apply(manifests::zdb("web", 2)).await;
    let gate = cluster.zonegate(BIN).args(["--controllers", "zdb"]).spawn();
    gate.ready().await;
    await_reply(&gate, &ns, "web-0", 429, "the installed CRD drops status.grants").await;
    assert!(gate.log().contains("zonegate crds | kubectl apply -f -"));

    write_as_aws(&ns, 2).await;
    cluster.install_crds(BIN, &[]).await;
    assert_eq!(ns.get("zdb/web").await["spec"], before["spec"]);
    await_reply(&gate, &ns, "web-0", 429, "\"manager\" is writing its status").await;
    assert_eq!(ns.pods_in("web", "a").await.len(), 3);

    ns.hold(Stage::Termination);
    await_reply(&gate, &ns, "web-0", 201, "").await;
    write_as_aws(&ns, 1).await;
    await_reply(&gate, &ns, "web-1", 429, "is writing its status and would erase grants").await;
    assert_eq!(gate.metrics().await.sum("zonegate_open_grants", &[]), 1.0);
}
