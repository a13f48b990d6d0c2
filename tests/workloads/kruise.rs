//! OpenKruise's workloads. Its CRDs are stand-ins that arrive after zonegate has started, and the tests act as its manager.

use harness::manifests::{self, merge, object, selector, template};
use harness::{Cluster, Namespace, Value, eventually, json};
use tokio::sync::OnceCell;

use crate::{BIN, await_counts, await_refusal, crd, evict, namespace, run_pods};

const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";

async fn install(ns: &Namespace) {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    let (old, both) = (&["v1alpha1"][..], &["v1beta1", "v1alpha1"][..]);
    let kinds = [
        ("StatefulSet", both, true),
        ("CloneSet", old, true),
        ("DaemonSet", both, false),
        ("BroadcastJob", old, false),
    ];
    let install = async || {
        for (kind, versions, has_scale) in kinds {
            ns.admin.apply(&crd("apps.kruise.io", kind, versions, has_scale)).await;
        }
    };
    INSTALLED.get_or_init(install).await;
}

/// A workload named `web`, with no pods yet.
async fn start(name: &str, version: &str, kind: &str, spec: Value) -> (Namespace, Value) {
    let ns = namespace(name).await;
    install(&ns).await;
    let spec = merge(json!({"selector": selector("web"), "template": template("web")}), spec);
    let owner = ns.apply(object(&format!("apps.kruise.io/{version}"), kind, "web", spec)).await;
    (ns, owner)
}

async fn set_status(ns: &Namespace, owner: &Value, status: Value) {
    ns.admin.patch(&(ns.admin.path_of(owner).await + "/status"), &json!({"status": status})).await.ok();
}

#[tokio::test]
async fn a_statefulset_expects_its_unreserved_ordinals() {
    let spec = json!({"replicas": 4, "reserveOrdinals": [1, "3-4"]});
    let (ns, mut owner) = start("reserved", "v1beta1", "StatefulSet", spec).await;
    ns.zdb("web", 2).await;
    await_counts(&ns, [0, 0, 0], 4).await;
    owner["apiVersion"] = json!("apps.kruise.io/v1alpha1");
    run_pods(&ns, &owner, [0, 1, 2, 5]).await;
    await_refusal(&ns, "web-0", "(web-6 missing)").await;
    run_pods(&ns, &owner, [6]).await;

    evict(&ns, "web-0").await;
    await_refusal(&ns, "web-2", "zone a is disrupted").await;
    run_pods(&ns, &owner, [0]).await;
    evict(&ns, "web-2").await;
}

#[tokio::test]
async fn a_cloneset_with_no_pods_is_found_whether_its_crd_came_before_or_after_the_start() {
    let (ns, owner) = start("clones", "v1alpha1", "CloneSet", json!({"replicas": 3})).await;
    ns.run(manifests::pod("loose", "web")).await;
    ns.zdb("web", 1).await;
    await_refusal(&ns, "loose", "cloneset/web missing 3 pods").await;

    let later = Cluster::shared().await.zonegate(BIN).args(["--controllers=none"]).start().await;
    let reply = later.admin().evict(&ns.name, "loose").await;
    assert!(reply.message().contains("cloneset/web missing 3 pods"), "{reply}");
    drop(later);

    run_pods(&ns, &owner, 0..3).await;
    evict(&ns, "web-1").await;
}

#[tokio::test]
async fn a_daemonset_expects_what_its_status_desires() {
    let (ns, owner) = start("daemons", "v1beta1", "DaemonSet", json!({})).await;
    let status = json!({
        "desiredNumberScheduled": 4, "currentNumberScheduled": 3, "updatedNumberScheduled": 3,
        "numberReady": 3, "numberMisscheduled": 0,
    });
    set_status(&ns, &owner, status).await;
    run_pods(&ns, &owner, 0..3).await;
    ns.zdb("web", 1).await;
    await_counts(&ns, [0, 0, 0], 1).await;
    set_status(&ns, &owner, json!({"desiredNumberScheduled": 3})).await;
    await_counts(&ns, [1, 1, 1], 0).await;
}

#[tokio::test]
async fn finished_broadcast_pods_hold_nothing_up() {
    let (ns, owner) = start("broadcast", "v1alpha1", "BroadcastJob", json!({"selector": null})).await;
    run_pods(&ns, &owner, 0..4).await;
    ns.set_status("web-0", "Succeeded", false).await;
    ns.set_status("web-3", "Failed", false).await;
    ns.zdb("web", 1).await;
    await_counts(&ns, [0, 1, 1], 0).await;
    evict(&ns, "web-1").await;
    await_refusal(&ns, "web-2", "zone b is disrupted").await;
    set_status(&ns, &owner, json!({"conditions": [{"type": "Complete", "status": "True"}]})).await;
    evict(&ns, "web-2").await;
}

#[tokio::test]
async fn a_pod_that_looks_ready_is_down_until_its_update_is_complete() {
    let (ns, owner) = start("updating", "v1alpha1", "CloneSet", json!({"replicas": 6})).await;
    run_pods(&ns, &owner, 0..6).await;
    ns.zdb("web", 2).await;
    let state = json!({"lastContainerStatuses": {"app": {"imageID": "example.com/app:1"}}});
    for (pod, key, value) in [
        ("web-0", "apps.kruise.io/inplace-update-state", &state),
        ("web-3", "inplace-update-state", &state),
        ("web-1", "kruise.io/sidecarset-inplace-update-state", &json!({"logs": state})),
    ] {
        let path = format!("pods/{pod}");
        let mut object = ns.get(&path).await;
        object["metadata"]["annotations"] = json!({key: value.to_string()});
        object["spec"]["containers"][0]["image"] = json!("example.com/app:2");
        ns.admin.put(&ns.path(&path), &object).await.ok();
        await_refusal(&ns, "web-2", &format!("{pod} updating in place")).await;
        // The kubelet's report that the new image runs.
        ns.set_ready(pod, true).await;
        let admin = crate::gate().await.admin();
        eventually("zone c opens", async || admin.dry_evict(&ns.name, "web-2").await.code == 201).await;
    }
}

#[tokio::test]
async fn an_update_that_keeps_the_image_id_is_complete_when_kruise_says_so() {
    let (ns, owner) = start("retagged", "v1alpha1", "CloneSet", json!({"replicas": 3})).await;
    run_pods(&ns, &owner, 0..3).await;
    ns.zdb("web", 1).await;
    let before = json!({"app": {"imageID": "example.com/app:1"}});
    let state = json!({"updateTimestamp": "2020-01-01T00:00:00Z", "lastContainerStatuses": before});
    let annotations = json!({"apps.kruise.io/inplace-update-state": state.to_string()});
    let containers = json!([{"name": "app", "image": "example.com/app:stable"}]);
    for pod in ["web-0", "web-1", "web-2"] {
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"containers": containers}});
        ns.admin
            .send("PATCH", &ns.path(&format!("pods/{pod}")), STRATEGIC_MERGE, patch.to_string())
            .await
            .unwrap()
            .ok();
    }
    await_counts(&ns, [0, 0, 0], 0).await;

    let gate = json!({"type": "InPlaceUpdateReady", "status": "True", "lastTransitionTime": "2020-01-01T00:00:05Z"});
    for pod in ["web-0", "web-1", "web-2"] {
        let (path, patch) = (ns.path(&format!("pods/{pod}/status")), json!({"status": {"conditions": [gate]}}));
        ns.admin.send("PATCH", &path, STRATEGIC_MERGE, patch.to_string()).await.unwrap().ok();
    }
    await_counts(&ns, [1, 1, 1], 0).await;
}

#[tokio::test]
async fn ready_pods_that_only_a_label_calls_down_wait_for_other_zones() {
    let (ns, owner) = start("marked", "v1alpha1", "CloneSet", json!({"replicas": 3})).await;
    run_pods(&ns, &owner, 0..3).await;
    ns.zdb("web", 1).await;
    let set_state = async |pod: &str, state: &str| {
        let labels = json!({"lifecycle.apps.kruise.io/state": state});
        ns.patch(&format!("pods/{pod}"), json!({"metadata": {"labels": labels}})).await;
    };
    set_state("web-0", "Updated").await;
    set_state("web-1", "Updated").await;
    await_refusal(&ns, "web-2", "web-0 updating in place").await;
    let reply = crate::gate().await.admin().evict(&ns.name, "web-0").await;
    assert!(reply.code == 429 && reply.message().contains("zone b is disrupted"), "{reply}");
    set_state("web-1", "Normal").await;
    evict(&ns, "web-0").await;
}
