//! The real controllers' rolling updates, beside evictions in other zones.

use std::time::Duration;

use harness::manifests::{daemonset, deployment, merge, statefulset};
use harness::{Namespace, Stage, Value, eventually, json, pod};

use crate::{guarded, hold_zone_a, shared};

const NEW: &str = "example.com/app:2";

/// Starts a rollout while zone a is down, with a drain in zone b and an eviction in zone c beside it.
async fn roll_beside_a_drain(kind: &str, workload: Value, replicas: usize) {
    let (cluster, gate) = shared().await;
    let ns = guarded(cluster, kind, workload, 2, &["Delete"]).await;
    let referee = ns.referee("app=web", 2).await;
    // While its old pods may not go, a Deployment has more than it should, whatever its maxSurge.
    referee.set_replicas(replicas);
    ns.behave(|pods| pods.start_delay = Duration::from_millis(200));
    // No new pod may start there: the webhook cannot keep one from turning Ready just as it is evicted.
    let node = ns.node("b", 0);
    ns.cordon(&node, true).await;
    hold_zone_a(&ns).await;
    let containers = json!([{"name": "app", "image": NEW}]);
    ns.patch(&format!("{kind}/web"), json!({"spec": {"template": {"spec": {"containers": containers}}}})).await;

    let evicted = ns.pods_in("web", "c").await.remove(0);
    let evict = eventually("zone c has its turn", async || {
        matches!(gate.admin().evict(&ns.name, &evicted).await.code, 201 | 404)
    });
    let drain = ns.admin.spawn_kubectl(&["drain", "--ignore-daemonsets", &node]);
    if kind != "daemonsets" {
        eventually("the drain waits", async || drain.log().contains("zdb/web")).await;
    }
    ns.release(Stage::Readiness);
    evict.await;
    assert!(drain.wait().await.success(), "{}", drain.log());
    await_rollout(&ns, replicas).await;
    assert_eq!(referee.finish().await.turns[0], "a");
}

async fn await_rollout(ns: &Namespace, replicas: usize) {
    eventually("every pod is new and available", async || {
        let pods = ns.pods("web").await;
        let done = |it: &&Value| pod::is_available(it) && it["spec"]["containers"][0]["image"] == NEW;
        let counts = (pods.len(), pods.iter().filter(done).count());
        if counts == (replicas, replicas) { Ok(()) } else { Err(counts) }
    })
    .await;
}

#[tokio::test]
async fn a_statefulset_rolls_one_zone_at_a_time() {
    roll_beside_a_drain("statefulsets", statefulset("web", 6), 6).await;
}

#[tokio::test]
async fn a_deployment_rolls_one_zone_at_a_time() {
    let hasty = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 3}}}});
    roll_beside_a_drain("deployments", merge(deployment("web", 6), hasty), 6).await;
}

#[tokio::test]
async fn a_daemonset_rolls_one_zone_at_a_time() {
    let hasty = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 4}}}});
    roll_beside_a_drain("daemonsets", merge(daemonset("web"), hasty), 6).await;
}
