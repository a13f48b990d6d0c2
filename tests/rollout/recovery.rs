//! Crashes, rival leaders, and an apiserver that will not do what is asked.

use harness::{Cluster, Options, Stage, eventually, json, pod};

use crate::stage::{BIN, V2, Web, on_delete, sorted, zau};

#[tokio::test]
async fn a_batch_that_was_recorded_and_not_sent_goes_first() {
    let web = Web::nine("resume", json!({"dryRun": true})).await;
    let revision = web.release_image(V2).await;
    web.state("DryRun", "web-6").await;
    let pods = web.pods("web").await;
    let pods = [&pods[8], &pods[5]].map(|it| json!({"name": pod::name(it), "uid": pod::uid(it)}));
    let batch = json!({"zone": "c", "at": "2020-01-01T00:00:00.000000Z", "pods": pods});
    web.patch("zau/web/status", json!({"status": {"batch": batch, "updateStep": 2}})).await;

    web.hold(Stage::Readiness);
    web.configure(json!({"dryRun": false})).await;
    assert_eq!(web.state("Updating", "(not Ready in c)").await["updateStep"], 2);
    assert_eq!(sorted(&web.deleted(2).await), [5, 8]);
    web.release(Stage::Readiness);
    web.finished(&revision).await;
}

#[tokio::test]
async fn a_refused_delete_is_reported_and_leaves_the_zones_open() {
    let web = Web::nine("denied", json!({})).await;
    web.zdb("web", 2).await;
    let cluster_object =
        |kind: &str, spec| harness::manifests::object("admissionregistration.k8s.io/v1", kind, &web.name, spec);
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": web.name}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "frozen"}],
    });
    web.admin.apply(&cluster_object("ValidatingAdmissionPolicy", policy)).await;
    let binding = cluster_object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": web.name, "validationActions": ["Deny"]}),
    );
    web.admin.apply(&binding).await;
    let probe = web.path("pods/web-0?dryRun=All");
    eventually("deletes are denied", async || web.admin.delete(&probe).await.code != 200).await;

    let revision = web.release_image(V2).await;
    let status = web.state("Failing", "frozen").await;
    assert!(status["batch"].is_null() && status["updateStep"].is_null(), "{status}");
    eventually("no grant is open", async || web.get("zdb/web").await["status"]["grants"].is_null()).await;
    web.admin.delete(&web.admin.path_of(&binding).await).await.ok();
    web.finished(&revision).await;
}

#[tokio::test]
async fn two_leaders_that_keep_crashing_replace_each_pod_once_and_keep_to_one_zone() {
    let cluster = Cluster::start(Options::default()).await;
    let leader =
        async |lease| cluster.zonegate(BIN).args(["--lease-name", lease, "--lease-duration", "3s"]).start().await;
    let leaders = [leader("one").await, leader("two").await];
    let web = Web::new(&cluster, "leaders").await;
    web.start(on_delete(30), json!({"maxUnavailable": 3})).await;
    let referee = web.referee("app=web", 3).await;

    let revision = web.release_image(V2).await;
    for (turn, deleted) in [2, 9, 16].into_iter().enumerate() {
        web.deleted(deleted).await;
        leaders[turn % 2].restart().await;
    }
    web.finished(&revision).await;
    assert_eq!(sorted(&web.deleted(30).await), (0..30).collect::<Vec<_>>());
    assert_eq!(referee.finish().await.turns, ["a", "b", "c"]);

    // A CRD without zonegate's fields, as AWS's is, cannot hold the record.
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/zoneawareupdates.zonecontrol.k8s.aws";
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";
    let patch =
        json!(["batch", "conditions"].map(|field| json!({"op": "remove", "path": format!("{fields}/{field}")})));
    web.admin.send("PATCH", crd, "application/json-patch+json", patch.to_string()).await.unwrap().ok();
    eventually("the CRD drops conditions", async || web.get("zau/web").await["status"]["conditions"].is_null()).await;
    web.delete("zau/web").await;
    web.release_image("example.com/app:3").await;
    web.apply(zau("web", json!({}))).await;
    web.await_event("Invalid", "zonegate crds").await;
    assert_eq!(web.deleted(30).await.len(), 30);
}
