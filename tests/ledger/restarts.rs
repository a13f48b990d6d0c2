use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn a_killed_gates_successor_keeps_the_other_zones_closed_and_the_settle_clock_running() {
    let cluster = Cluster::start(Options::default()).await;
    let gate = cluster.zonegate(BIN).start().await;
    let ns = cluster.namespace("killed").await;
    ns.run(manifests::statefulset("web", 9)).await;
    ns.zdb("web", 2).await;
    ns.forbid_new_pods(true).await;
    await_reply(&gate, &ns, "web-0", 201, "").await;
    eventually("the pod is gone", async || ns.pods("web").await.len() == 8).await;

    gate.restart().await;
    let refusal = gate.admin().evict(&ns.name, "web-1").await;
    assert!(refusal.message().contains("zone a is disrupted (web-0 not yet replaced"), "{refusal}");
    assert_eq!(gate.admin().dry_evict(&ns.name, "web-3").await.code, 201);

    ns.forbid_new_pods(false).await;
    eventually("the grant closes", async || grants(&ns).await == 0).await;
    ns.patch("zdb/web", json!({ "spec": { "settleTime": "100s" } })).await;
    let left = async || {
        // Zone a, unless c's pods turned Ready within the same second.
        let refusal = eventually("a zone settles", async || {
            Some(gate.admin().dry_evict(&ns.name, "web-1").await.message()).filter(|why| why.contains("is settling"))
        });
        refusal.await.split("another ").nth(1).unwrap().split('s').next().unwrap().parse::<u32>().unwrap()
    };
    eventually("three seconds pass", async || left().await <= 97).await;
    gate.restart().await;
    assert!(left().await <= 97);
    ns.patch("zdb/web", json!({ "spec": { "settleTime": "1s" } })).await;
    await_reply(&gate, &ns, "web-1", 201, "").await;
}

#[tokio::test]
async fn replicas_that_are_asked_at_the_same_instant_open_one_zone_and_share_its_allowance() {
    let cluster = Cluster::start(Options::default()).await;
    let mut gates = Vec::new();
    for threads in ["1", "1", "4"] {
        gates.push(cluster.zonegate(BIN).args(["--request-threads", threads]).start().await);
    }
    let ns = cluster.namespace("replicas").await;
    ns.run(manifests::statefulset("web", 18)).await;
    ns.zdb("web", 4).await;
    let referee = ns.referee("app=web", 4).await;
    for round in 0..15 {
        for (gate, pod) in gates.iter().flat_map(|gate| ["web-0", "web-1"].map(|pod| (gate, pod))) {
            eventually("every zone is open", async || gate.admin().dry_evict(&ns.name, pod).await.code == 201).await;
        }
        ns.hold(Stage::Termination);
        // Each replica is asked for one zone in even rounds, and all of them for zone a in odd ones.
        let pods = if round % 2 == 0 { [0, 1, 2, 3, 4, 5] } else { [0, 3, 6, 9, 12, 15] };
        let evict =
            async |(gate, n): (&Zonegate, u32)| (n % 3, gate.admin().evict(&ns.name, &format!("web-{n}")).await.code);
        let mut replies = join_all(gates.iter().cycle().zip(pods).map(evict)).await;
        replies.retain(|(_, code)| *code != 429);
        assert_eq!(replies, vec![(replies[0].0, 201); if round % 2 == 0 { 2 } else { 4 }], "round {round}");
        ns.release(Stage::Termination);
        eventually("the grants close", async || grants(&ns).await == 0).await;
    }
    referee.finish().await;
}

/// Also: unprotected pods pass, refusals read nothing, and an idle cluster is not written to.
#[tokio::test]
async fn a_mass_drain_costs_the_apiserver_no_reads_for_refusals() {
    let cluster = Cluster::start(Options { audit: true, ..<_>::default() }).await;
    let gate = cluster.zonegate(BIN).start().await;
    let ns = cluster.namespace("mass").await;
    ns.run(manifests::statefulset("web", 9)).await;
    ns.run(manifests::statefulset("free", 200)).await;
    ns.zdb("web", 1).await;
    ns.hold(Stage::Termination);
    await_reply(&gate, &ns, "web-0", 201, "").await;

    let own = |verbs: &[&str], resource: &str| {
        let log = cluster.audit_log();
        let mine = log
            .iter()
            .filter(|event| event["user"]["username"] == "zonegate" && event["objectRef"]["resource"] == resource);
        mine.filter(|event| verbs.iter().any(|verb| event["verb"] == *verb)).count()
    };
    let reads = own(&["get", "list"], "pods");
    let client = gate.admin().with_http2();
    // Each unprotected pod is really evicted once, and asked about in dry runs otherwise.
    let evict = async |n: u32| match n % 10 {
        0 => (429, client.evict(&ns.name, &format!("web-{}", n / 10 % 8 + 1)).await),
        1 => (201, client.evict(&ns.name, &format!("free-{}", n / 10)).await),
        _ => (201, client.dry_evict(&ns.name, &format!("free-{}", n / 10)).await),
    };
    let leave_at_once = (0..200).filter(|n| n % 10 != 1).map(evict);
    tokio::time::timeout(std::time::Duration::from_millis(20), join_all(leave_at_once)).await.ok();
    for (expected, reply) in join_all((0..2000).map(evict)).await {
        assert_eq!(reply.code, expected, "{reply}");
    }
    assert_eq!(
        own(&["get", "list"], "pods"),
        reads + 200,
        "only each real eviction reads its pod, to confirm its labels"
    );

    ns.release(Stage::Termination);
    eventually("the budget is at rest", async || {
        let status = ns.get("zdb/web").await["status"].take();
        status["waiting"].is_null() && status["disruptionsAllowed"] == json!({ "a": 1, "b": 1, "c": 1 })
    })
    .await;
    let (writes, renewals) = (own(&["update", "patch"], "zonedisruptionbudgets"), own(&["update", "patch"], "leases"));
    eventually("the Lease is renewed twice", async || own(&["update", "patch"], "leases") >= renewals + 2).await;
    assert_eq!(own(&["update", "patch"], "zonedisruptionbudgets"), writes);
}

/// `stored.yaml` is a status as format 1 has it. It must open whole in every release.
#[tokio::test]
async fn a_stored_status_opens_whole() {
    let cluster = Cluster::start(Options::default()).await;
    cluster.install_crds(BIN, &[]).await;
    let ns = cluster.namespace("stored").await;
    let owner = ns.run(manifests::statefulset("web", 9)).await;
    let pod = ns.get("pods/web-0").await;
    let stored = include_str!("stored.yaml").replace("POD-UID", harness::pod::uid(&pod));
    let stored = manifests::parse(&stored.replace("OWNER-UID", harness::pod::uid(&owner))).remove(0);
    assert_eq!(ns.apply(stored.clone()).await["spec"], stored["spec"]);
    assert_eq!(ns.patch("zdb/web/status", json!({ "status": stored["status"] })).await["status"], stored["status"]);

    let gate = cluster.zonegate(BIN).start().await;
    await_reply(&gate, &ns, "web-1", 429, "zone a is disrupted (web-0 being evicted").await;
    eventually("status is rewritten", async || ns.get("zdb/web").await["status"]["conditions"].is_array()).await;
    assert_eq!(ns.get("zdb/web").await["status"]["grants"], stored["status"]["grants"]);
}
