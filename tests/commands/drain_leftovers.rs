//! A drain says that a node is drained only if it is, and names the pods that are left.

use harness::{Stage, manifests::merge};

use super::*;

/// A StatefulSet of one pod, which is bound to `node` whether or not that is cordoned.
fn build_pinned_statefulset(name: &str, node: &str) -> Value {
    merge(manifests::statefulset(name, 1), json!({"spec": {"template": {"spec": {"nodeName": node}}}}))
}

async fn create_namespace_with_one_pod(name: &str) -> (Namespace, String) {
    let ns = shared().await.0.namespace(name).await;
    run_on_first_nodes(&ns, manifests::statefulset("web", 1)).await;
    let node = ns.node("a", 0);
    (ns, node)
}

/// Each pod that is left, as `NAME: REASON`.
fn list_leftovers(report: &Value) -> Vec<String> {
    items(&report["left"]["pods"]).map(|it| format!("{}: {}", it["pod"], it["reason"]).replace('"', "")).collect()
}

#[tokio::test]
async fn skip_wait_does_not_skip_a_pod_within_its_grace_period() {
    let (ns, node) = create_namespace_with_one_pod("grace").await;
    ns.hold(Stage::Termination);
    let flags = "--grace-period 600 --skip-wait-for-delete-timeout 1 --timeout 6s";
    let line = format!("drain {node} {flags}");
    let kubectl = ns.admin.kubectl(&line.split(' ').collect::<Vec<_>>()).await;
    assert!(!kubectl.status.success() && kubectl.stderr.contains("to terminate"), "{kubectl}");
    assert_says(&run_in(&ns, &line).await, NO, &["Timed out:", "1 still there"]);
}

#[tokio::test]
async fn pod_skipped_after_its_grace_period_is_reported() {
    let (ns, node) = create_namespace_with_one_pod("skipped").await;
    ns.hold(Stage::Termination);
    let line = format!("drain {node} --grace-period 1 --skip-wait-for-delete-timeout 1");
    let phrase = "1 pod left (terminating, past --skip-wait-for-delete-timeout): skipped/web-0";
    assert_says(&run_in(&ns, &line).await, 0, &["Partly drained: 1 pod evicted", phrase]);
    assert_eq!(list_leftovers(&json_in(&ns, &line).await), ["web-0: TerminationSkipped"]);
}

#[tokio::test]
async fn pods_of_other_namespaces_are_reported() {
    let (ns, node) = create_namespace_with_one_pod("selected").await;
    let other = shared().await.0.bare_namespace("unselected").await;
    other.run(build_pinned_statefulset("db", &node)).await;
    let output = run_in(&ns, &format!("drain {node}")).await;
    assert_says(&output, 0, &["Partly drained: 1 pod evicted", "1 pod left (outside --namespace): unselected/db-0"]);
    let report = json_in(&ns, &format!("drain {node}")).await;
    assert_eq!(report["result"], "PartlyDrained");
    assert_eq!(list_leftovers(&report), ["db-0: OtherNamespace"]);
}

#[tokio::test]
async fn node_is_not_drained_if_other_namespaces_cannot_be_listed() {
    let (cluster, (ns, node)) = (shared().await.0, create_namespace_with_one_pod("unlisted").await);
    ns.allow("dave", &["get", "list", "watch", "create"], &["*"]).await;
    cluster.allow("dave", &["get", "list", "watch", "patch"], &["nodes"]).await;
    let output = run(&cluster.client("dave"), &format!("drain {node} -n {}", ns.name)).await;
    assert_says(&output, 0, &["Partly drained: 1 pod evicted", "Pods of other namespaces may be left"]);
}

#[tokio::test]
async fn pod_that_returns_to_the_node_is_reported() {
    let ns = shared().await.0.namespace("returning").await;
    let node = ns.node("a", 0);
    ns.run(build_pinned_statefulset("web", &node)).await;
    let output = run(&ns.admin, &format!("drain {node}")).await;
    let phrase = "1 pod left (arrived after the cordon): returning/web-0";
    assert_says(&output, NO, &["Incomplete: 1 pod evicted, 1 still there", phrase]);
}

/// The test takes the scheduler's part, and binds the replacement only once the evicted pod is gone.
#[tokio::test]
async fn replacement_that_tolerates_the_cordon_is_awaited() {
    let ns = shared().await.0.namespace("tolerating").await;
    let spec = json!({"spec": {"template": {"spec": {"tolerations": [{"operator": "Exists"}]}}}});
    run_on_first_nodes(&ns, merge(manifests::statefulset("web", 1), spec)).await;
    ns.hold(Stage::Scheduling);
    let node = ns.node("a", 0);
    let line = format!("drain {node}");
    let binding = json!({"metadata": {"name": "web-0"}, "target": {"kind": "Node", "name": node}});
    let bind = eventually("the replacement is bound", async || {
        ns.admin.post(&ns.path("pods/web-0/binding"), &binding).await.code == 201
    });
    let (report, ()) = tokio::join!(json_in(&ns, &line), bind);
    assert_eq!((&report["result"], &report["remaining"]), (&json!("Incomplete"), &json!(1)));
    assert_eq!(list_leftovers(&report), ["web-0: Arrived"]);
}
