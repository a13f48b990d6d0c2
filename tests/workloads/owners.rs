//! Kubernetes' own workloads, under their real controllers.

use harness::manifests::{self, daemonset, deployment, job, merge, replicaset, replication_controller, statefulset};
use harness::{Stage, Value, eventually, json};

use crate::{await_counts, await_refusal, evict, gate, namespace};

/// An evicted pod holds its zone until it is replaced, and a pod that vanishes by other means closes all zones.
async fn is_counted(name: &str, workload: Value) {
    let ns = namespace(name).await;
    ns.run(workload).await;
    ns.zdb("web", 2).await;
    await_counts(&ns, [2, 2, 2], 0).await;
    let (a, b) = (ns.pods_in("web", "a").await, ns.pods_in("web", "b").await);

    ns.hold(Stage::Scheduling);
    evict(&ns, &a[0]).await;
    await_counts(&ns, [1, 0, 0], 0).await;
    await_refusal(&ns, &b[0], "zone a is disrupted").await;
    ns.release(Stage::Scheduling);
    await_counts(&ns, [2, 2, 2], 0).await;

    ns.hold(Stage::Scheduling);
    ns.delete(&format!("pods/{}", a[1])).await;
    await_counts(&ns, [0, 0, 0], 1).await;
    ns.release(Stage::Scheduling);
    evict(&ns, &b[0]).await;
}

#[tokio::test]
async fn a_statefulset_is_counted_from_its_first_ordinal() {
    is_counted("statefulset", merge(statefulset("web", 6), json!({"spec": {"ordinals": {"start": 3}}}))).await;
}

#[tokio::test]
async fn a_deployment_is_counted() {
    is_counted("deployment", deployment("web", 6)).await;
}

#[tokio::test]
async fn a_replicaset_is_counted() {
    is_counted("replicaset", replicaset("web", 6)).await;
}

#[tokio::test]
async fn a_replication_controller_is_counted() {
    is_counted("controller", replication_controller("web", 6)).await;
}

#[tokio::test]
async fn a_daemonset_is_counted() {
    is_counted("daemonset", daemonset("web")).await;
}

#[tokio::test]
async fn a_job_holds_a_zone_until_it_has_as_many_pods_or_has_ended() {
    let ns = namespace("job").await;
    ns.run(job("web", 6)).await;
    ns.zdb("web", 2).await;
    let (a, b) = (ns.pods_in("web", "a").await, ns.pods_in("web", "b").await);
    ns.hold(Stage::Scheduling);
    evict(&ns, &a[0]).await;
    await_refusal(&ns, &b[0], "zone a is disrupted").await;
    ns.release(Stage::Scheduling);
    await_counts(&ns, [2, 2, 2], 0).await;

    ns.hold(Stage::Scheduling);
    evict(&ns, &b[0]).await;
    ns.patch("jobs/web", json!({"spec": {"activeDeadlineSeconds": 1}})).await;
    eventually("the grant closes", async || ns.get("zdb/web").await["status"]["grants"].is_null()).await;
}

#[tokio::test]
async fn a_deployments_replicasets_count_once_so_a_crashing_surge_blocks_nothing() {
    let ns = namespace("surge").await;
    let cautious = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}}});
    ns.run(merge(deployment("web", 6), cautious)).await;
    let containers = json!([{"name": "app", "image": manifests::BROKEN_IMAGE}]);
    ns.patch("deployments/web", json!({"spec": {"template": {"spec": {"containers": containers}}}})).await;
    eventually("the surge is up", async || ns.pods("web").await.len() == 8).await;
    ns.zdb("web", "33%").await;
    await_counts(&ns, [2, 2, 2], 0).await;
    evict(&ns, &ns.pods_in("web", "c").await[0]).await;
}

#[tokio::test]
async fn a_selector_may_pick_only_some_of_an_owners_pods() {
    let ns = namespace("partly").await;
    ns.run(statefulset("web", 6)).await;
    let first = json!({"key": "apps.kubernetes.io/pod-index", "operator": "In", "values": ["0", "1", "2"]});
    ns.budget(merge(manifests::zdb("web", 2), json!({"spec": {"selector": {"matchExpressions": [first]}}}))).await;
    await_counts(&ns, [1, 1, 1], 0).await;

    ns.set_ready("web-4", false).await;
    ns.hold(Stage::Readiness);
    evict(&ns, "web-0").await;
    await_refusal(&ns, "web-1", "zone a is disrupted").await;
    gate().await.admin().dry_evict(&ns.name, "web-5").await.ok();
    ns.release(Stage::Readiness);
    evict(&ns, "web-2").await;
}

#[tokio::test]
async fn an_owner_with_no_pods_counts_until_it_is_terminating() {
    let ns = namespace("podless").await;
    ns.run(statefulset("web", 3)).await;
    ns.zdb("web", 1).await;
    ns.forbid_new_pods(true).await;
    let held = json!({"metadata": {"name": "extra", "finalizers": ["example.com/hold"]}});
    ns.apply(merge(deployment("web", 2), held)).await;
    await_counts(&ns, [0, 0, 0], 2).await;
    await_refusal(&ns, "web-0", "deployment/extra missing 2 pods").await;
    ns.delete("deployments/extra").await;
    await_counts(&ns, [1, 1, 1], 0).await;
}

#[tokio::test]
async fn a_pod_with_no_owner_is_not_expected_back() {
    let ns = namespace("loose").await;
    for zone in ["a", "b"] {
        ns.run(merge(manifests::pod(zone, "web"), json!({"spec": {"nodeName": ns.node(zone, 0)}}))).await;
    }
    ns.zdb("web", 1).await;
    ns.hold(Stage::Termination);
    evict(&ns, "a").await;
    await_refusal(&ns, "b", "a Terminating").await;
    ns.release(Stage::Termination);
    evict(&ns, "b").await;
}
