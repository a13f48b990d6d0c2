//! `spec.protect`, one write at a time.

use harness::manifests::{deployment, merge, statefulset};
use harness::{Namespace, Reply, Stage, Value, eventually, json};

use crate::outage::acting_as;
use crate::{assert_waits, grants, guarded, hold_zone_a, shared};

async fn patch(ns: &Namespace, what: &str, patch: Value) -> Reply {
    ns.admin.send("PATCH", &ns.path(what), "application/strategic-merge-patch+json", patch.to_string()).await.unwrap()
}

pub async fn new_image(ns: &Namespace, pod: &str) -> Reply {
    patch(ns, &format!("pods/{pod}"), json!({"spec": {"containers": [{"name": "app", "image": "example.com/app:2"}]}}))
        .await
}

/// A StatefulSet whose container restarts when its memory is resized, but not when its CPU is.
pub fn make_resizable_statefulset(replicas: u32) -> Value {
    let container = json!({
        "name": "app", "image": "example.com/app:1",
        "resources": {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "4Gi"}},
        "resizePolicy": [
            {"resourceName": "cpu", "restartPolicy": "NotRequired"},
            {"resourceName": "memory", "restartPolicy": "RestartContainer"},
        ],
    });
    merge(statefulset("web", replicas), json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
}

/// Reports each pod's resources in its status, as a kubelet that can resize does.
///
/// Returns false if the apiserver does not serve `pods/resize`, as by default before Kubernetes 1.33.
pub async fn enable_resize(ns: &Namespace) -> bool {
    for mut pod in ns.pods("web").await {
        let mut statuses = pod["status"]["containerStatuses"].take();
        statuses[0]["resources"] = pod["spec"]["containers"][0]["resources"].take();
        let path = format!("pods/{}/status", harness::pod::name(&pod));
        ns.patch(&path, json!({"status": {"containerStatuses": statuses}})).await;
    }
    ns.admin.get("/api/v1").await.text().contains("pods/resize")
}

/// Patches the container of a pod from [`make_resizable_statefulset`] through `pods/resize`.
pub async fn resize_container(ns: &Namespace, pod: &str, changes: Value) -> Reply {
    let container = merge(json!({"name": "app"}), changes);
    patch(ns, &format!("pods/{pod}/resize"), json!({"spec": {"containers": [container]}})).await
}

/// OpenKruise's first write. Today's lowers `Ready` with it; v0.1.0 left that to the kubelet.
pub async fn lower_gate(ns: &Namespace, pod: &str, ready_too: bool) -> Reply {
    let conditions = json!([
        {"type": "InPlaceUpdateReady", "status": "False", "reason": "StartInPlaceUpdate"},
        {"type": "Ready", "status": if ready_too { "False" } else { "True" }},
    ]);
    patch(ns, &format!("pods/{pod}/status"), json!({"status": {"conditions": conditions}})).await
}

/// What the kubelet and OpenKruise write once the new image runs.
async fn finish_update(ns: &Namespace, pod: &str) {
    let mut status = ns.get(&format!("pods/{pod}")).await["status"].take();
    let container = &mut status["containerStatuses"][0];
    (container["image"], container["imageID"]) = (json!("example.com/app:2"), json!("example.com/app:2"));
    container["restartCount"] = json!(1);
    status["conditions"] = json!(["Ready", "InPlaceUpdateReady"].map(|name| json!({"type": name, "status": "True"})));
    patch(ns, &format!("pods/{pod}/status"), json!({"status": status})).await.ok();
}

#[tokio::test]
async fn a_delete_takes_a_grant_only_where_the_budget_asks_for_that() {
    let cluster = &shared().await.0;
    let ns = guarded(cluster, "delete", statefulset("web", 9), 2, &["Delete"]).await;
    ns.hold(Stage::Readiness);
    ns.delete("pods/web-1?dryRun=All").await;
    ns.delete("pods/web-0").await;
    assert_eq!(grants(&ns).await.iter().map(|grant| &grant["action"]).collect::<Vec<_>>(), ["Delete"]);
    assert_waits(&ns.admin.delete(&ns.path("pods/web-1")).await);
    assert_waits(&ns.admin.delete(&ns.path("pods?fieldSelector=metadata.name=web-1")).await);
    assert_waits(&ns.admin.evict(&ns.name, "web-1").await);
    ns.delete("pods/web-3").await;
    assert_waits(&ns.admin.delete(&ns.path("pods/web-6")).await);

    let drain = ns.admin.kubectl(&["drain", "--disable-eviction", &ns.node("b", 0)]).await;
    assert!(!drain.status.success() && drain.stderr.contains("zdb/web: zone a is disrupted"), "{drain}");
    ns.set_ready("web-2", false).await;
    ns.delete("pods/web-2").await;

    let lax = guarded(cluster, "lax", statefulset("web", 9), 2, &["InPlaceUpdate"]).await;
    hold_zone_a(&lax).await;
    lax.delete("pods/web-1").await;
}

#[tokio::test]
async fn scaling_down_goes_ahead_while_a_zone_is_down() {
    let cluster = &shared().await.0;
    for (kind, workload) in [("statefulsets", statefulset("web", 9)), ("deployments", deployment("web", 9))] {
        let ns = guarded(cluster, "scale", workload, 1, &["Delete"]).await;
        hold_zone_a(&ns).await;
        ns.patch(&format!("{kind}/web/scale"), json!({"spec": {"replicas": 2}})).await;
        eventually(&format!("the {kind} shrink"), async || ns.pods("web").await.len() == 2).await;
    }
}

#[tokio::test]
async fn a_deleted_workload_leaves_no_pods_with_or_without_its_budget() {
    let cluster = &shared().await.0;
    for doomed in ["statefulset/web", "statefulset/web zdb/web", "statefulset/web --cascade=foreground"] {
        let ns = guarded(cluster, "garbage", statefulset("web", 9), 1, &["Delete"]).await;
        hold_zone_a(&ns).await;
        let args: Vec<_> = ["delete", "-n", &ns.name].into_iter().chain(doomed.split(' ')).collect();
        ns.admin.kubectl(&args).await.ok();
        eventually(&format!("no pod outlives {doomed}"), async || ns.pods("web").await.is_empty()).await;
    }
}

#[tokio::test]
async fn a_namespace_can_be_deleted_while_a_zone_is_down() {
    let ns = guarded(&shared().await.0, "doomed", statefulset("web", 9), 1, &["Delete"]).await;
    hold_zone_a(&ns).await;
    ns.admin.kubectl(&["delete", "namespace", &ns.name]).await.ok();
}

#[tokio::test]
async fn an_in_place_update_holds_its_zone_until_the_same_pod_is_back() {
    let cluster = &shared().await.0;
    for (ready_too, annotation) in [(true, "apps.kruise.io/inplace-update-state"), (false, "inplace-update-state")] {
        let ns = guarded(cluster, "in-place", statefulset("web", 9), 1, &["InPlaceUpdate"]).await;
        lower_gate(&ns, "web-0", ready_too).await.ok();
        assert_waits(&lower_gate(&ns, "web-1", ready_too).await);

        let state = json!({"lastContainerStatuses": {"app": {"imageID": "example.com/app:1"}}}).to_string();
        ns.patch("pods/web-0", json!({"metadata": {"annotations": {annotation: state}}})).await;
        new_image(&ns, "web-0").await.ok();
        assert_eq!(grants(&ns).await.iter().map(|grant| &grant["action"]).collect::<Vec<_>>(), ["InPlaceUpdate"]);
        assert_waits(&ns.admin.evict(&ns.name, "web-1").await);

        finish_update(&ns, "web-0").await;
        eventually("zone b opens", async || lower_gate(&ns, "web-1", ready_too).await.code == 200).await;
    }
}

#[tokio::test]
async fn a_sidecar_upgrade_holds_its_zone_although_the_pod_stays_ready() {
    let ns = guarded(&shared().await.0, "sidecar", statefulset("web", 9), 1, &["InPlaceUpdate"]).await;
    new_image(&ns, "web-0").await.ok();
    assert_waits(&new_image(&ns, "web-1").await);
    finish_update(&ns, "web-0").await;
    eventually("zone b opens", async || new_image(&ns, "web-1").await.code == 200).await;
}

#[tokio::test]
async fn a_lifecycle_hooks_announcement_is_the_write_that_is_judged() {
    let cluster = &shared().await.0;
    for (state, action) in [("PreparingUpdate", "InPlaceUpdate"), ("PreparingDelete", "Delete")] {
        let ns = guarded(cluster, "hook", statefulset("web", 3), 1, &["Delete", "InPlaceUpdate"]).await;
        let label = async |pod: &str, state: &str| {
            let labels = json!({"lifecycle.apps.kruise.io/state": state});
            patch(&ns, &format!("pods/{pod}"), json!({"metadata": {"labels": labels}})).await
        };
        label("web-0", state).await.ok();
        assert_eq!(grants(&ns).await.iter().map(|grant| &grant["action"]).collect::<Vec<_>>(), [action]);
        assert_waits(&label("web-1", state).await);
        label("web-1", "Normal").await.ok();
        lower_gate(&ns, "web-0", true).await.ok();
    }
}

#[tokio::test]
async fn resize_takes_a_grant_only_if_it_restarts_a_container() {
    let ns = guarded(&shared().await.0, "resize", make_resizable_statefulset(9), 1, &["InPlaceUpdate"]).await;
    if !enable_resize(&ns).await {
        return eprintln!("skipped: this apiserver does not serve pods/resize");
    }
    let more_cpu = json!({"resources": {"requests": {"cpu": "2"}}});
    let more_memory = json!({"resources": {"requests": {"memory": "2Gi"}}});
    resize_container(&ns, "web-2", more_cpu.clone()).await.ok();
    assert_eq!(grants(&ns).await.len(), 0);

    resize_container(&ns, "web-0", more_memory.clone()).await.ok();
    assert_eq!(grants(&ns).await.iter().map(|grant| &grant["action"]).collect::<Vec<_>>(), ["InPlaceUpdate"]);
    assert_waits(&resize_container(&ns, "web-1", more_memory.clone()).await);
    assert_waits(&resize_container(&ns, "web-1", json!({"resources": {"limits": {"memory": "5Gi"}}})).await);
    resize_container(&ns, "web-1", more_cpu).await.ok();

    let mut statuses = ns.get("pods/web-0").await["status"]["containerStatuses"].take();
    statuses[0]["restartCount"] = json!(1);
    ns.patch("pods/web-0/status", json!({"status": {"containerStatuses": statuses}})).await;
    eventually("zone b opens", async || resize_container(&ns, "web-1", more_memory.clone()).await.code == 200).await;
}

#[tokio::test]
async fn device_taint_eviction_passes_while_another_zone_is_down() {
    let ns = guarded(&shared().await.0, "device-taint", statefulset("web", 9), 1, &["Delete"]).await;
    hold_zone_a(&ns).await;
    let delete = ns.path("pods/web-1?dryRun=All");
    let controller = acting_as(&ns.admin, "system:serviceaccount:kube-system:device-taint-eviction-controller");
    controller.delete(&delete).await.ok();

    // Without `--use-service-account-credentials`, only the condition that it sets first identifies the controller.
    let manager = acting_as(&ns.admin, "system:kube-controller-manager");
    assert_waits(&manager.delete(&delete).await);
    let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByDeviceTaintManager"});
    patch(&ns, "pods/web-1/status", json!({"status": {"conditions": [condition]}})).await.ok();
    manager.delete(&delete).await.ok();
    assert_waits(&ns.admin.delete(&delete).await);
}
