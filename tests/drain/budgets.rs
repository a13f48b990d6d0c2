//! ZDBs under real drains and races.

use super::*;

#[tokio::test]
async fn three_drains_at_once_take_one_zone_at_a_time() {
    let (ns, gate) = web("drains", 30).await;
    ns.zdb("web", 10).await;
    ns.behave(|pods| pods.start_delay = std::time::Duration::from_millis(300));
    let referee = ns.referee("app=web", 10).await;
    let drain = async |zone| gate.admin().kubectl(&["drain", &ns.node(zone, 0)]).await.ok();
    join_all(harness::ZONES.map(drain)).await;
    ns.await_available("web", 30).await;
    let tally = referee.finish().await;
    assert!(tally.losses >= 12 && tally.most_down > 1, "{tally:?}");
    await_status(&ns, "grants", Value::Null).await;
}

#[tokio::test]
async fn of_three_zones_asked_at_the_same_instant_exactly_one_gets_through() {
    let rounds = async |_| {
        let (ns, gate) = nine("race", json!({})).await;
        let referee = ns.referee("app=web", 2).await;
        for round in 0..50 {
            ns.hold(Stage::Termination);
            let codes = evict_all(gate, &ns, (0..3).map(|n| (n + round) % 9)).await;
            assert_eq!((count(&codes, 201), count(&codes, 429)), (1, 2), "round {round}: {codes:?}");
            ns.release(Stage::Termination);
            let other = format!("web-{}", (codes.iter().position(|code| *code == 429).unwrap() as u32 + round) % 9);
            eventually("the zones reopen", async || gate.admin().dry_evict(&ns.name, &other).await.code == 201).await;
        }
        assert_eq!(referee.finish().await.losses, 50);
    };
    join_all((0..4).map(rounds)).await;
}

#[tokio::test]
async fn a_refusal_is_a_429_that_says_what_is_in_the_way() {
    let (ns, gate) = nine("refusal", json!({})).await;
    ns.hold(Stage::Start);
    await_eviction(gate, &ns, "web-3").await;
    await_refusal(gate, &ns, "web-1", "web-3 Pending").await;
    let reply = gate.admin().evict(&ns.name, "web-1").await;
    let (status, message) = (reply.json(), reply.message());
    assert!(message.starts_with(&format!("{REFUSAL} zdb/web: zone a is disrupted (web-3 Pending for ")), "{message}");
    assert!(message.ends_with("s); b must wait."), "{message}");
    assert_eq!((reply.code, reply.header("retry-after")), (429, None));
    assert_eq!(
        (&status["reason"], &status["details"]["causes"][0]["reason"]),
        (&json!("TooManyRequests"), &json!("DisruptionBudget"))
    );

    let grant = ns.get("zdb/web").await["status"]["grants"][0].take();
    assert_eq!(["pod", "zone", "by"].map(|field| grant[field].as_str().unwrap()), ["web-3", "a", "admin"]);
    let logged = |line: &str| ["granted", &ns.name, "web-3", "admin"].iter().all(|word| line.contains(word));
    assert_eq!(gate.log().lines().filter(|line| logged(line)).count(), 1);
    for kind in ["Pod", "ZoneDisruptionBudget"] {
        assert!(await_event(&ns, kind, "DisruptionRefused").await.contains("b must wait"));
        assert!(await_event(&ns, kind, "DisruptionGranted").await.contains("admin"));
    }
}

#[tokio::test]
async fn a_whole_allowance_goes_together_and_a_leftover_pdb_is_named() {
    let (ns, gate) = web("mass", 420).await;
    ns.zdb("web", 50).await;
    await_allowed(&ns, [50, 50, 50]).await;
    ns.hold(Stage::Termination);
    let codes = evict_all(gate, &ns, (0..420).step_by(3)).await;
    assert_eq!((count(&codes, 201), count(&codes, 429)), (50, 90));
    await_refusal(gate, &ns, "web-1", "and 47 more); b must wait").await;

    ns.pdb("web", 1).await;
    let staying = ns.pods_in("web", "a").await.remove(0);
    await_refusal(gate, &ns, &staying, "pdb/web: it needs 419 of 420 pods healthy and has 370").await;
}

#[tokio::test]
async fn a_pod_under_two_zdbs_needs_both_or_spends_neither() {
    let (ns, gate) = nine("both", json!({})).await;
    ns.budget(manifests::merge(manifests::zdb("web", 1), json!({ "metadata": { "name": "zz" } }))).await;
    ns.hold(Stage::Termination);
    let codes = evict_all(gate, &ns, [0, 3, 6]).await;
    assert_eq!((count(&codes, 201), count(&codes, 429)), (1, 2));
    for zdb in ["zdb/web", "zdb/zz"] {
        assert_eq!(ns.get(zdb).await["status"]["grants"].as_array().unwrap().len(), 1, "{zdb}");
    }
}

#[tokio::test]
async fn an_eviction_that_the_apiserver_refuses_reopens_the_zones_at_once() {
    let (ns, gate) = nine("refund", json!({})).await;
    let reply = gate.admin().try_evict(&ns.name, "web-0", json!({ "propagationPolicy": "Sideways" })).await.unwrap();
    assert_eq!(reply.code, 422, "{reply}");
    assert_eq!(ns.get("zdb/web").await["status"]["grants"], Value::Null);
    assert_eq!(gate.admin().evict(&ns.name, "web-1").await.code, 201);
}

#[tokio::test]
async fn an_absent_pod_or_a_wrong_uid_gets_the_apiservers_answer_and_spends_nothing() {
    let (ns, gate) = nine("absent", json!({})).await;
    assert_eq!(gate.admin().evict(&ns.name, "web-9").await.code, 404);
    let reply = gate.admin().try_evict(&ns.name, "web-0", json!({ "preconditions": { "uid": "old" } })).await.unwrap();
    assert_eq!(reply.code, 409, "{reply}");
    assert_eq!(ns.get("zdb/web").await["status"]["turn"], Value::Null);
}

#[tokio::test]
async fn a_dry_run_budget_warns_and_refuses_nothing() {
    let (ns, gate) = nine("trial", json!({ "dryRun": true })).await;
    ns.set_ready("web-0", false).await;
    await_allowed(&ns, [1, 0, 0]).await;
    let reply = gate.admin().evict(&ns.name, "web-1").await;
    assert_eq!(reply.code, 201);
    assert!(reply.header("warning").unwrap().contains("zone a is disrupted"), "{:?}", reply.headers);
    assert_eq!(ns.get("zdb/web").await["status"]["grants"], Value::Null);
    let labels = [("namespace", &*ns.name), ("reason", "zdb_would_refuse")];
    assert_eq!(gate.metrics().await.sum("zonegate_evictions_total", &labels), 1.0);
}

#[tokio::test]
async fn a_broken_budget_refuses_only_its_own_pods_and_its_series_go_with_it() {
    let (ns, gate) = nine("broken", json!({ "maxUnavailable": "many" })).await;
    ns.run(manifests::pod("other", "other")).await;
    await_refusal(gate, &ns, "web-0", "cannot be evaluated: spec.maxUnavailable \"many\"").await;
    await_eviction(gate, &ns, "other").await;
    let label = format!("namespace=\"{}\"", ns.name);
    assert!(gate.metrics().await.text.contains(&label));
    ns.delete("zdb/web").await;
    eventually("its series go", async || !gate.metrics().await.text.contains(&label)).await;
    await_eviction(gate, &ns, "web-0").await;
}

#[tokio::test]
async fn the_crd_refuses_bad_values_in_the_fields_that_it_adds() {
    let (ns, _) = web("schema", 1).await;
    let until = "2030-01-01T00:00:00Z";
    for spec in [
        json!({ "settleTime": "soon" }),
        json!({ "protect": ["Drain"] }),
        json!({ "waivers": [{ "pod": "web-0", "until": until }] }),
        json!({ "waivers": [{ "reason": "no subject", "until": until }] }),
    ] {
        let zdb =
            manifests::merge(manifests::zdb("web", 1), json!({ "metadata": { "namespace": ns.name }, "spec": spec }));
        assert_eq!(ns.admin.try_apply(&zdb).await.code, 422, "{spec}");
    }
}
