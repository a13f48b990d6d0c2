//! Turns and waivers.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::*;

#[tokio::test]
async fn a_zone_that_keeps_draining_yields_to_one_that_has_waited() {
    let (ns, gate) = nine("turns", json!({ "maxUnavailable": 3, "turnTime": "8s" })).await;
    let referee = ns.referee("app=web", 3).await;
    ns.hold(Stage::Readiness);
    assert_eq!(evict_all(gate, &ns, [0]).await, [201]);
    assert_eq!(evict_all(gate, &ns, [1]).await, [429]);
    await_refusal(gate, &ns, "web-3", "zone b has waited").await;
    assert_eq!(evict_all(gate, &ns, [3]).await, [429]);
    assert!(gate.metrics().await.sum("zonegate_oldest_waiter_age_seconds", &[("namespace", &ns.name)]) >= 8.0);

    ns.release(Stage::Readiness);
    await_allowed(&ns, [0, 3, 0]).await;
    assert_eq!(evict_all(gate, &ns, [2, 3, 1]).await, [429, 429, 201]);
    assert_eq!(referee.finish().await.turns, ["a", "b"]);
}

#[tokio::test]
async fn a_caller_that_gives_up_loses_its_place_and_is_never_evicted_for() {
    let (ns, gate) = nine("lapse", json!({ "maxUnavailable": 1, "turnTime": "1s" })).await;
    let before = ns.get("pods/web-1").await;
    ns.hold(Stage::Termination);
    assert_eq!(evict_all(gate, &ns, [0]).await, [201]);
    assert_eq!(evict_all(gate, &ns, [1]).await, [429]);
    eventually("zone b is queued", async || ns.get("zdb/web").await["status"]["waiting"][0]["zone"] == "b").await;
    ns.release(Stage::Termination);
    await_status(&ns, "waiting", Value::Null).await;
    await_allowed(&ns, [1, 1, 1]).await;
    assert_eq!(ns.get("pods/web-1").await, before);
}

#[tokio::test]
async fn a_zone_that_cannot_recover_goes_on_draining() {
    let (ns, gate) = nine("stuck", json!({ "maxUnavailable": 3, "turnTime": "1s" })).await;
    ns.set_ready("web-0", false).await;
    await_allowed(&ns, [2, 0, 0]).await;
    eventually("zone b is overdue", async || {
        assert_eq!(evict_all(gate, &ns, [1]).await, [429]);
        gate.metrics().await.sum("zonegate_oldest_waiter_age_seconds", &[("namespace", &ns.name)]) > 4.0
    })
    .await;
    assert_eq!(evict_all(gate, &ns, [3]).await, [201]);
}

#[tokio::test]
async fn a_waiver_unblocks_a_drain_held_by_a_long_dead_pod_until_it_ends() {
    let (ns, gate) = nine("waiver", json!({ "unhealthyPodEvictionPolicy": "IfHealthyBudget" })).await;
    let died = Timestamp::now() - SignedDuration::from_hours(73);
    let unready = json!([{ "type": "Ready", "status": "False", "lastTransitionTime": format!("{died:.0}") }]);
    ns.patch("pods/web-0/status", json!({ "status": { "conditions": unready } })).await;
    let refusal = await_refusal(gate, &ns, "web-1", "web-0 not Ready for 3d").await;
    assert!(refusal.message().contains("Waiting will not help"), "{refusal}");

    let waive = async |seconds| {
        let until = Timestamp::now() + SignedDuration::from_secs(seconds);
        let waiver = json!({ "pod": "web-0", "reason": "disk on order", "until": until.to_string() });
        ns.patch("zdb/web", json!({ "spec": { "waivers": [waiver] } })).await
    };
    waive(3600).await;
    await_eviction(gate, &ns, "web-1").await;
    assert!(await_event(&ns, "ZoneDisruptionBudget", "WaiverStarted").await.contains("disk on order"));
    assert_eq!(ns.get("zdb/web").await["status"]["waivers"][0]["pod"], "web-0");
    assert_eq!(gate.metrics().await.sum("zonegate_waivers", &[("namespace", &ns.name)]), 1.0);
    await_allowed(&ns, [2, 2, 2]).await;

    waive(2).await;
    await_allowed(&ns, [1, 0, 0]).await;
    await_event(&ns, "ZoneDisruptionBudget", "WaiverEnded").await;

    ns.set_ready("web-2", false).await;
    await_refusal(gate, &ns, "web-2", "zone a is disrupted").await;
    ns.patch("zdb/web", json!({ "spec": { "unhealthyPodEvictionPolicy": "AlwaysAllow" } })).await;
    await_eviction(gate, &ns, "web-2").await;
    await_eviction(gate, &ns, "web-0").await;
}
