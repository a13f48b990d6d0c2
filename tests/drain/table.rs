//! What each state of nine pods allows, as status reports it and as the proxy answers.

use harness::Placement;

use super::*;

/// Checks status, and that a dry run in each zone agrees with it.
async fn assert_allowed(gate: &Zonegate, ns: &Namespace, allowed: [u32; 3]) {
    await_allowed(ns, allowed).await;
    for (zone, allowed) in harness::ZONES.into_iter().zip(allowed) {
        let pod = ns.pods_in("web", zone).await.remove(0);
        let reply = gate.admin().dry_evict(&ns.name, &pod).await;
        assert_eq!(reply.code, if allowed > 0 { 201 } else { 429 }, "{pod}: {reply}");
    }
}

#[tokio::test]
async fn all_available_opens_every_zone_and_status_has_all_of_awss_fields() {
    let (ns, gate) = nine("whole", json!({})).await;
    assert_allowed(gate, &ns, [2, 2, 2]).await;
    let status = ns.get("zdb/web").await["status"].take();
    let each = |n| json!({ "a": n, "b": n, "c": n });
    let fields = ["currentUnhealthy", "desiredHealthy", "expectedPods", "observedGeneration", "grants"];
    assert_eq!(fields.map(|field| status[field].clone()), [each(0), each(1), each(3), json!(1), Value::Null]);
    ns.admin.kubectl(&["wait", "-n", &ns.name, "zdb/web", "--for=condition=Healthy"]).await.ok();
    assert!(ns.admin.kubectl(&["get", "zdb", "-n", &ns.name]).await.ok().contains("AllAvailable"));
}

#[tokio::test]
async fn crashing_surge_pods_block_nothing() {
    let (cluster, gate) = harness::shared(BIN).await;
    let ns = cluster.namespace("surge").await;
    let strategy = json!({ "spec": { "strategy": { "rollingUpdate": { "maxSurge": 3, "maxUnavailable": 0 } } } });
    let mut deployment = manifests::merge(manifests::deployment("web", 9), strategy);
    ns.run(deployment.clone()).await;
    deployment["spec"]["template"]["spec"]["containers"][0]["image"] = manifests::BROKEN_IMAGE.into();
    ns.apply(deployment).await;
    let running = async || ns.pods("web").await.iter().filter(|pod| pod["status"]["phase"] == "Running").count();
    eventually("three surge pods run", async || running().await == 12).await;
    ns.zdb("web", 2).await;
    assert_allowed(gate, &ns, [2, 2, 2]).await;
}

#[tokio::test]
async fn unready_pods_close_the_other_zones_and_pass_free() {
    let (ns, gate) = nine("unready", json!({})).await;
    ns.set_ready("web-0", false).await;
    assert_allowed(gate, &ns, [1, 0, 0]).await;
    ns.set_ready("web-1", false).await;
    assert_allowed(gate, &ns, [0, 0, 0]).await;
    assert_eq!(evict_all(gate, &ns, [0, 1]).await, [201, 201]);
    assert_allowed(gate, &ns, [2, 2, 2]).await;
}

#[tokio::test]
async fn a_direct_delete_closes_the_other_zones_and_is_reported() {
    let (ns, gate) = nine("terminating", json!({})).await;
    ns.hold(Stage::Termination);
    ns.delete("pods/web-0").await;
    assert_allowed(gate, &ns, [1, 0, 0]).await;
    assert!(await_event(&ns, "ZoneDisruptionBudget", "GateBypassed").await.contains("web-0"));
    assert_eq!(gate.metrics().await.sum("zonegate_ungated_disruptions_total", &[("namespace", &ns.name)]), 1.0);
}

#[tokio::test]
async fn a_pod_that_is_relabelled_and_then_deleted_is_reported() {
    let (ns, gate) = nine("relabelled", json!({ "protect": ["Delete"] })).await;
    let trial = json!({ "spec": { "dryRun": true, "selector": { "matchLabels": null } } });
    ns.budget(manifests::merge(manifests::zdb("trial", 1), trial)).await;
    ns.hold(Stage::Termination);
    ns.patch("pods/web-1", json!({ "metadata": { "labels": { "app": null } } })).await;
    await_status(&ns, "missingPods", json!(1)).await;
    ns.delete("pods/web-1").await;
    assert!(await_event(&ns, "ZoneDisruptionBudget", "GateBypassed").await.contains("web-1"));
    assert_eq!(gate.metrics().await.sum("zonegate_ungated_disruptions_total", &[("namespace", &ns.name)]), 1.0);
}

#[tokio::test]
async fn an_evicted_pod_holds_its_own_zone_wherever_its_replacement_is() {
    let (cluster, gate) = harness::shared(BIN).await;
    for workload in [manifests::statefulset("web", 9), manifests::deployment("web", 9)] {
        let ns = cluster.namespace("replaced").await;
        ns.run(workload).await;
        ns.zdb("web", 2).await;
        await_allowed(&ns, [2, 2, 2]).await;
        ns.forbid_new_pods(true).await;
        ns.behave(|pods| {
            pods.held.extend([Stage::Termination, Stage::Scheduling, Stage::Readiness]);
            pods.placement = Placement::Zone("b".into());
        });
        let pod = ns.pods_in("web", "a").await.remove(0);
        assert_eq!(gate.admin().evict(&ns.name, &pod).await.code, 201);
        assert_allowed(gate, &ns, [1, 0, 0]).await;

        ns.release(Stage::Termination);
        eventually("the pod is gone", async || ns.pods("web").await.len() == 8).await;
        assert_allowed(gate, &ns, [1, 0, 0]).await;
        ns.forbid_new_pods(false).await;
        eventually("the replacement exists", async || ns.pods("web").await.len() == 9).await;
        assert_allowed(gate, &ns, [1, 0, 0]).await;
        ns.release(Stage::Scheduling);
        eventually("it runs", async || ns.pods("web").await.iter().all(|pod| pod["status"]["phase"] == "Running"))
            .await;
        assert_allowed(gate, &ns, [1, 0, 0]).await;
        ns.release(Stage::Readiness);
        assert_allowed(gate, &ns, [2, 2, 2]).await;
        assert_eq!(gate.metrics().await.sum("zonegate_ungated_disruptions_total", &[("namespace", &ns.name)]), 0.0);
    }
}

#[tokio::test]
async fn a_new_replica_closes_every_zone_until_it_has_one() {
    let (ns, gate) = nine("scaled", json!({})).await;
    ns.behave(|pods| pods.held.extend([Stage::Scheduling, Stage::Readiness]));
    ns.patch("statefulsets/web/scale", json!({ "spec": { "replicas": 10 } })).await;
    assert_allowed(gate, &ns, [0, 0, 0]).await;
    await_refusal(gate, &ns, "web-1", "1 pod is down in no known zone (web-9 unscheduled").await;
    ns.release(Stage::Scheduling);
    assert_allowed(gate, &ns, [1, 0, 0]).await;
}

#[tokio::test]
async fn a_percentage_is_of_all_zones_and_rounds_up() {
    let (ns, gate) = nine("percent", json!({})).await;
    for (percent, pods) in [("33%", 3), ("34%", 4)] {
        let conditions = ns.zdb("web", percent).await["status"]["conditions"].to_string();
        assert!(conditions.contains(&format!("maxUnavailable is {pods} of 9 pods")), "{conditions}");
        assert_allowed(gate, &ns, [3, 3, 3]).await;
    }
}
