//! PodDisruptionBudgets, against the apiserver's own answers.

use harness::{Cluster, Options};

use super::*;

/// All that a caller can act on.
fn verdict(reply: &Reply) -> (u16, String) {
    match reply.code {
        // The apiserver's 403s for a PDB would end a drain, so they are 429s with the same words as their cause.
        403 => (429, reply.message()),
        429 => (429, reply.json()["details"]["causes"][0]["message"].as_str().unwrap().into()),
        code => (code, reply.message()),
    }
}

/// With the disruption controller paused, so that status stays as it is written here.
#[tokio::test]
async fn generated_states_get_the_apiservers_own_verdict_from_the_cache() {
    let cluster = Cluster::start(Options::default()).await;
    let gate = cluster.zonegate(BIN).start().await;
    let ns = cluster.namespace("differential").await;
    cluster.controller_manager.signal("STOP");
    ns.behave(|pods| pods.held.extend([Stage::Start, Stage::Termination]));
    let mut random = fastrand::Rng::with_seed(7);
    let cases: Vec<_> = (0..150).map(|case| format!("p{case}")).collect();
    for name in &cases {
        ns.apply(manifests::merge(manifests::pod(name, name), json!({ "spec": { "nodeName": ns.node("a", 0) } })))
            .await;
        let phase = random.choice(
            ["Pending", "Succeeded", "Failed", "Unknown"].into_iter().chain(["Running"; 12]).collect::<Vec<_>>(),
        );
        ns.set_status(name, phase.unwrap(), random.bool()).await;
        if random.u8(..12) == 0 {
            ns.delete(&format!("pods/{name}")).await;
        }
        for copy in 0..random.choice([0, 1, 1, 1, 1, 1, 1, 2]).unwrap() {
            let policy = random.choice([None, Some("IfHealthyBudget"), Some("AlwaysAllow")]).unwrap();
            let pdb = json!({ "metadata": { "name": format!("{name}-{copy}") }, "spec": { "unhealthyPodEvictionPolicy": policy } });
            ns.apply(manifests::merge(manifests::pdb(name, 1), pdb)).await;
            let backlog = (0..if random.u8(..15) == 0 { 2001 } else { 0 })
                .map(|n| (format!("x{n}"), json!("2030-01-01T00:00:00Z")));
            let status = json!({
                "observedGeneration": random.u8(..5).min(1), "disruptionsAllowed": random.u8(..2), "expectedPods": 3,
                "currentHealthy": random.u8(..4), "desiredHealthy": random.u8(..4), "disruptedPods": Value::from_iter(backlog),
            });
            ns.patch(&format!("pdb/{name}-{copy}/status"), json!({ "status": status })).await;
        }
    }

    let mut refused = 0;
    let mut kinds = std::collections::BTreeSet::new();
    for name in cases.iter().rev() {
        let direct = verdict(&ns.admin.dry_evict(&ns.name, name).await);
        eventually(&format!("{name} gets {direct:?}"), async || {
            let reply = gate.admin().dry_evict(&ns.name, name).await;
            let local = reply.code != 429 || reply.message().contains("pdb/");
            if verdict(&reply) == direct && local && reply.header("retry-after").is_none() {
                Ok(())
            } else {
                Err(reply)
            }
        })
        .await;
        refused += usize::from(direct.0 != 201);
        kinds.insert(["needs", "processed", "too big", "more than one"].map(|kind| direct.1.contains(kind)));
    }
    assert!(kinds.len() == 5 && (30..120).contains(&refused), "{refused} refused, of kinds {kinds:?}");
}

#[tokio::test]
async fn a_burst_under_one_pdb_admits_its_whole_allowance_and_no_conflict_shows() {
    let (ns, gate) = web("burst", 100).await;
    ns.pdb("web", 50).await;
    eventually("the PDB is open", async || gate.admin().dry_evict(&ns.name, "web-0").await.code == 201).await;
    ns.hold(Stage::Termination);
    let codes = evict_all(gate, &ns, 0..100).await;
    assert_eq!((count(&codes, 201), count(&codes, 429)), (50, 50), "{codes:?}");
}

#[tokio::test]
async fn racing_evictions_never_exceed_a_budget() {
    for kind in [manifests::pdb("web", 2), manifests::zdb("web", 2)] {
        let (cluster, gate) = harness::shared(BIN).await;
        let ns = cluster.namespace("exceed").await;
        ns.behave(|pods| pods.placement = harness::Placement::Zone("a".into()));
        ns.run(manifests::statefulset("web", 3)).await;
        ns.budget(kind).await;
        eventually("the budget is open", async || gate.admin().dry_evict(&ns.name, "web-0").await.code == 201).await;
        ns.hold(Stage::Scheduling);
        let codes = evict_all(gate, &ns, 0..3).await;
        assert_eq!((count(&codes, 201), count(&codes, 429)), (2, 1), "{codes:?}");
    }
}

#[tokio::test]
async fn two_pdbs_on_one_pod_keep_the_apiservers_500_and_are_named() {
    let (ns, gate) = nine("overlap", json!({})).await;
    for name in ["x", "y"] {
        ns.budget(manifests::merge(manifests::pdb("web", 1), json!({ "metadata": { "name": name } }))).await;
    }
    let direct = ns.admin.evict(&ns.name, "web-0").await;
    let named =
        async || Some(gate.admin().dry_evict(&ns.name, "web-0").await).filter(|r| r.text().contains("pdb/x and pdb/y"));
    let reply = eventually("both are named", named).await;
    assert_eq!((reply.code, reply.message()), (500, direct.message()));
}

#[tokio::test]
async fn crashlooping_pods_wait_for_a_person_unless_the_pdb_lets_them_go() {
    let (ns, gate) = web("crashloop", 3).await;
    ns.pdb("web", "25%").await;
    join_all(["web-0", "web-1", "web-2"].map(|pod| ns.set_ready(pod, false))).await;
    await_refusal(gate, &ns, "web-0", "Waiting will not help: fix the unready pods").await;
    ns.patch("pdb/web", json!({ "spec": { "unhealthyPodEvictionPolicy": "AlwaysAllow" } })).await;
    await_eviction(gate, &ns, "web-0").await;
}

/// As after a StatefulSet's pod was replaced before the disruption controller saw it go.
#[tokio::test]
async fn a_pdb_that_has_missed_a_replacement_says_so() {
    let (ns, gate) = web("missed", 3).await;
    ns.pdb("web", 1).await;
    ns.patch("pdb/web/status", json!({ "status": { "disruptedPods": { "web-0": "2099-01-01T00:00:00Z" } } })).await;
    await_refusal(gate, &ns, "web-1", "healthy and has 2, besides 1 that it still counts as being evicted.").await;
}

#[tokio::test]
async fn percentages_round_up_as_they_do_upstream() {
    for (replicas, percent, allowed) in [(3, "40%", 2), (1, "30%", 1)] {
        let (ns, gate) = web("rounding", replicas).await;
        ns.pdb("web", percent).await;
        eventually("the PDB is open", async || gate.admin().dry_evict(&ns.name, "web-0").await.code == 201).await;
        ns.hold(Stage::Termination);
        assert_eq!(count(&evict_all(gate, &ns, 0..replicas).await, 201), allowed);
    }
}

#[tokio::test]
async fn a_pdbs_refusal_opens_no_zone_and_says_whether_waiting_helps() {
    let (ns, gate) = nine("first", json!({})).await;
    ns.pdb("web", 0).await;
    await_refusal(gate, &ns, "web-0", "it needs 9 of 9 pods healthy and has 9. Waiting will not help").await;
    assert_eq!(evict_all(gate, &ns, [0]).await, [429]);
    assert_eq!(ns.get("zdb/web").await["status"]["turn"], Value::Null);

    ns.pdb("web", 1).await;
    ns.hold(Stage::Termination);
    await_eviction(gate, &ns, "web-0").await;
    let refusal = await_refusal(gate, &ns, "web-3", "it needs 8 of 9 pods healthy and has 8").await;
    assert!(!refusal.message().contains("Waiting"), "{refusal}");
}
