//! With no gate in its way, a drain evicts nothing on the word of a lagging watch or a budget that is being re-created.

use std::sync::Arc;

use futures_util::stream;
use harness::{Stage, manifests::merge};
use http::Method;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::Notify;

use super::{http_server::*, *};

/// A namespace with `web-0` in zone a, `web-1` in b and `web-2` in c, each on its zone's first node.
async fn create_namespace_with_three_pods(name: &str) -> Namespace {
    let ns = shared().await.0.namespace(name).await;
    run_on_first_nodes(&ns, manifests::statefulset("web", 3)).await;
    ns
}

/// Drains the first node of zone a, and asserts that it waits. Its watch of `resource` reports no event, and `change`
/// runs after its lists and before its first eviction.
async fn assert_drain_waits_after(ns: &Namespace, resource: &'static str, change: impl Future<Output = ()>) {
    let (cluster, signals) = (shared().await.0, Arc::new([Notify::new(), Notify::new()]));
    let [cordon_started, change_made] = &*signals;
    let handler_signals = signals.clone();
    let url = start_server(cluster, move |request| {
        let signals = handler_signals.clone();
        async move {
            let [cordon_started, change_made] = &*signals;
            if request.method() == Method::PATCH {
                cordon_started.notify_one();
                change_made.notified().await;
            }
            let is_stalled = request.uri().to_string().contains(&format!("/{resource}?watch=true"));
            let response = forward_as_admin(cluster, request).await?;
            Ok(response.map(|body| if is_stalled { StreamBody::new(stream::pending()).boxed_unsync() } else { body }))
        }
    })
    .await;
    let drain =
        Process::spawn(zonegate(&ns.admin.at(&url), &format!("drain {} -n {} --force", ns.node("a", 0), ns.name)));
    eventually("the drain cordons", async || {
        drain.assert_running();
        futures_util::FutureExt::now_or_never(cordon_started.notified())
    })
    .await;
    change.await;
    change_made.notify_one();
    eventually("the drain waits or evicts", async || ["Waiting:", "Evicted"].iter().any(|it| drain.log().contains(it)))
        .await;
    assert!(!drain.log().contains("Evicted"), "{}", drain.log());
}

#[tokio::test]
async fn zdb_that_the_watch_has_not_reported_is_respected() {
    let ns = create_namespace_with_three_pods("new-zdb").await;
    assert_drain_waits_after(&ns, "zonedisruptionbudgets", async { _ = ns.zdb("web", 0).await }).await;
}

#[tokio::test]
async fn dry_run_is_read_live() {
    let ns = create_namespace_with_three_pods("dry-run").await;
    ns.budget(merge(manifests::zdb("web", 0), json!({"spec": {"dryRun": true}}))).await;
    let enforce = async { _ = ns.patch("zdb/web", json!({"spec": {"dryRun": false}})).await };
    assert_drain_waits_after(&ns, "zonedisruptionbudgets", enforce).await;
}

#[tokio::test]
async fn pod_labels_are_read_live() {
    let ns = shared().await.0.namespace("relabelled").await;
    ns.run(merge(manifests::pod("bare", "other"), json!({"spec": {"nodeName": ns.node("a", 0)}}))).await;
    ns.zdb("web", 0).await;
    let relabel = async { _ = ns.patch("pods/bare", json!({"metadata": {"labels": {"app": "web"}}})).await };
    assert_drain_waits_after(&ns, "pods", relabel).await;
}

/// By the stale label, `web-0` is in the zone that is already down and has room for one more.
#[tokio::test]
async fn node_zone_is_read_live() {
    let ns = create_namespace_with_three_pods("moved-node").await;
    let set_zone = async |zone: &str| {
        let patch = json!({"metadata": {"labels": {harness::ZONE_LABEL: zone}}});
        ns.admin.patch(&format!("/api/v1/nodes/{}", ns.node("a", 0)), &patch).await.ok();
    };
    ns.zdb("web", 2).await;
    set_zone("b").await;
    ns.hold(Stage::Readiness);
    eventually("zone b opens", async || shared().await.1.admin().evict(&ns.name, "web-1").await.code == 201).await;
    assert_drain_waits_after(&ns, "nodes", set_zone("a")).await;
}

#[tokio::test]
async fn deleted_budget_releases_no_pod_before_it_is_recreated() {
    for (kind, budget) in [("zdb", manifests::zdb("web", 1)), ("pdb", manifests::pdb("web", 1))] {
        let ns = shared().await.0.namespace("recreated").await;
        run_on_first_nodes(&ns, manifests::statefulset("web", 6)).await;
        ns.budget(budget.clone()).await;
        let referee = ns.referee("app=web", 1).await;
        ns.hold(Stage::Readiness);
        let drain = Process::spawn(zonegate(&ns.admin, &format!("drain {} {}", ns.node("a", 0), ns.node("b", 0))));
        await_log(&drain, "Evicted 1 pod in zone a").await;

        ns.delete(&format!("{kind}/web")).await;
        let notice = format!("{kind}/web was deleted");
        eventually("the drain reacts", async || drain.log().contains(&notice) || referee.tally().losses > 1).await;
        assert_eq!(referee.tally().losses, 1, "{}", drain.log());
        ns.budget(budget).await;
        ns.release(Stage::Readiness);
        assert!(drain.wait().await.success(), "{}", drain.log());
        assert_eq!(referee.finish().await.turns, ["a", "b"]);
    }
}

/// The drain's first eviction is refused, and the budget is closed for good before it tries again.
#[tokio::test]
async fn earlier_refusal_does_not_keep_a_blocked_drain_running() {
    let (cluster, ns) = (shared().await.0, create_namespace_with_three_pods("closed").await);
    ns.zdb("web", 1).await;
    let zdb_path = ns.path("zdb/web");
    let url = start_server(cluster, move |request| {
        let zdb_path = zdb_path.clone();
        async move {
            if !request.uri().path().ends_with("/eviction") {
                return forward_as_admin(cluster, request).await;
            }
            cluster.admin().patch(&zdb_path, &json!({"spec": {"maxUnavailable": 0}})).await.ok();
            build_response(429, "Too many requests")
        }
    })
    .await;
    let output = run(&ns.admin.at(&url), &format!("drain {}", ns.node("a", 0))).await;
    assert_says(&output, NO, &["Blocked: 0 pods evicted", "1 pod cannot move"]);
}

#[tokio::test]
async fn budget_that_stays_deleted_releases_its_pods() {
    let ns = create_namespace_with_three_pods("deleted").await;
    ns.zdb("web", 1).await;
    ns.set_ready("web-1", false).await;
    let drain = Process::spawn(zonegate(&ns.admin, &format!("drain {}", ns.node("a", 0))));
    await_log(&drain, "Waiting: zdb/web: zone b is disrupted").await;
    ns.delete("zdb/web").await;
    assert!(drain.wait().await.success(), "{}", drain.log());
}
