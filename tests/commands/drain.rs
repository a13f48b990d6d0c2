use harness::{Placement, Stage, ZONES, manifests::merge};

use super::*;

fn first_nodes(ns: &Namespace) -> String {
    ZONES.map(|zone| ns.node(zone, 0)).join(" ")
}

#[tokio::test]
async fn it_goes_zone_by_zone_at_full_width_with_or_without_a_gate() {
    let (cluster, gate) = shared().await;
    for caller in [gate.admin(), cluster.admin()] {
        let ns = cluster.namespace("width").await;
        run_on_first_nodes(&ns, manifests::statefulset("web", 18)).await;
        ns.zdb("web", 4).await;
        ns.behave(|it| it.start_delay = std::time::Duration::from_secs(2));
        let referee = ns.referee("app=web", 4).await;
        let output = run(caller, &format!("drain {}", first_nodes(&ns))).await;
        assert_says(&output, 0, &["Evicted 4 pods in zone a", "Drained 3 nodes: 18 pods evicted."]);
        let tally = referee.finish().await;
        assert_eq!((tally.turns, tally.most_down, tally.losses), (ZONES.map(String::from).to_vec(), 4, 18));
        assert!(is_cordoned(&ns, &ns.node("c", 0)).await);
    }
}

/// With no gate in the way, nothing records that zone a lost the pod whose replacement now starts in b.
#[tokio::test]
async fn a_second_run_does_not_take_the_zone_that_a_replacement_moved_to() {
    let ns = shared().await.0.namespace("again").await;
    run_on_first_nodes(&ns, manifests::deployment("web", 3)).await;
    ns.zdb("web", 2).await;
    let referee = ns.referee("app=web", 2).await;
    ns.behave(|it| it.placement = Placement::Zone("b".into()));
    ns.hold(Stage::Readiness);

    let line = format!("drain {} -n {}", first_nodes(&ns), ns.name);
    let first = Process::spawn(zonegate(&ns.admin, &line));
    await_log(&first, "Waiting: zdb/web: zone a is disrupted").await;
    first.signal("INT");
    assert_eq!(first.wait().await.code(), Some(NO));
    assert!(first.log().contains("Interrupted: 1 pod evicted, 2 still there"), "{}", first.log());

    let second = Process::spawn(zonegate(&ns.admin, &line));
    await_log(&second, "Waiting:").await;
    assert_eq!(referee.tally().losses, 1);
    ns.release(Stage::Readiness);
    assert!(second.wait().await.success(), "{}", second.log());
    assert_eq!(referee.finish().await.turns, ZONES);
}

/// As after a StatefulSet's pod was replaced before the disruption controller saw it go.
#[tokio::test]
async fn between_zones_it_names_the_budget_that_has_not_recovered() {
    let ns = shared().await.0.namespace("lagging").await;
    for app in ["db", "web"] {
        run_on_first_nodes(&ns, manifests::statefulset(app, 3)).await;
    }
    ns.zdb("db", 0).await;
    ns.pdb("web", 3).await;
    let entry = |time: Value| json!({"status": {"disruptedPods": {"web-2": time}}});
    ns.patch("pdb/web/status", entry(json!("2099-01-01T00:00:00Z"))).await;

    let line = format!("drain {} {} -n {}", ns.node("a", 0), ns.node("b", 0), ns.name);
    let drain = Process::spawn(zonegate(&ns.admin, &line));
    await_log(&drain, "Waiting: pdb/web: it has a pod that it still counts as being evicted").await;
    assert!(!drain.log().contains("in zone b"), "{}", drain.log());
    ns.patch("pdb/web/status", entry(Value::Null)).await;
    assert_eq!(drain.wait().await.code(), Some(NO));
    assert!(drain.log().contains("Blocked: 2 pods evicted, 2 still there"), "{}", drain.log());
}

#[tokio::test]
async fn it_keeps_to_kubectls_rules() {
    let ns = shared().await.0.namespace("rules").await;
    let node = ns.node("a", 0);
    let here = json!({"nodeName": node});
    let scratch =
        json!({"nodeSelector": {"kubernetes.io/hostname": node}, "volumes": [{"name": "tmp", "emptyDir": {}}]});
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}, "spec": here});
    ns.run(manifests::daemonset("agent")).await;
    ns.run(merge(manifests::statefulset("cache", 1), json!({"spec": {"template": {"spec": scratch}}}))).await;
    ns.run(merge(manifests::pod("static", "static"), mirror)).await;
    for name in ["bare", "done"] {
        ns.run(merge(manifests::pod(name, name), json!({"spec": here}))).await;
    }
    ns.set_status("done", "Succeeded", false).await;

    let flags = ["--ignore-daemonsets", "--delete-emptydir-data", "--force"];
    for command in ["plan", "drain"] {
        let output = run_in(&ns, &format!("{command} {node}")).await;
        assert_says(&output, NO, &[&flags[..], &["rules/agent-", "rules/cache-0", "rules/bare"]].concat());
    }
    assert!(!is_cordoned(&ns, &node).await);

    let report = json_in(&ns, &format!("drain node/{node} {}", flags.join(" "))).await;
    let mut evicted: Vec<_> = items(&report["evicted"]).map(|it| it["pod"].as_str().unwrap()).collect();
    evicted.sort();
    assert_eq!((&report["result"], evicted), (&json!("Drained"), vec!["bare", "cache-0", "done"]));
    let left = ns.get(&format!("pods?fieldSelector=spec.nodeName={node}")).await;
    assert_eq!(items(&left["items"]).map(|it| &pod::name(it)[..5]).collect::<Vec<_>>(), ["agent", "stati"]);
    assert_eq!(items(&report["left"]["pods"]).map(|it| &it["reason"]).collect::<Vec<_>>(), ["DaemonSet", "Mirror"]);
}

#[tokio::test]
async fn it_times_out_on_a_pod_that_does_not_stop() {
    let ns = shared().await.0.namespace("slow").await;
    run_on_first_nodes(&ns, manifests::statefulset("web", 1)).await;
    ns.hold(Stage::Termination);
    let node = ns.node("a", 0);
    let output = await_says(&ns, &format!("drain {node} --timeout 5s --grace-period 77"), "Waiting: stopping").await;
    assert_says(&output, NO, &["Timed out:", "1 still there", "1 pod left (terminating): slow/web-0"]);
    assert_eq!(ns.get("pods/web-0").await["metadata"]["deletionGracePeriodSeconds"], 77);
}

#[tokio::test]
async fn it_takes_a_place_in_the_gates_queue_while_another_zone_is_open() {
    let (cluster, gate) = shared().await;
    let ns = cluster.namespace("queue").await;
    run_on_first_nodes(&ns, manifests::statefulset("web", 3)).await;
    ns.zdb("web", 1).await;
    let referee = ns.referee("app=web", 1).await;
    ns.hold(Stage::Readiness);
    eventually("zone a opens", async || gate.admin().evict(&ns.name, "web-0").await.code == 201).await;

    let drain = |caller, zone| Process::spawn(zonegate(caller, &format!("drain {}", ns.node(zone, 0))));
    let ungated = drain(cluster.admin(), "c");
    await_log(&ungated, "Waiting: zdb/web: zone a is disrupted").await;
    ungated.kill();
    let gated = drain(gate.admin(), "b");
    eventually("b is queued", async || ns.get("zdb/web").await["status"]["waiting"][0]["zone"] == "b").await;
    assert_says(&run_in(&ns, "status").await, 0, &["b █ 1 0 0 0 waits"]);
    ns.release(Stage::Readiness);
    assert!(gated.wait().await.success(), "{}", gated.log());
    assert_eq!(referee.finish().await.turns, ["a", "b"]);
}

#[tokio::test]
async fn a_missing_right_stops_it_before_the_cordon() {
    let (cluster, ns) = (shared().await.0, web("unfit").await);
    cluster.allow("carol", &["get", "list", "watch"], &["*"]).await;
    let output = run(&cluster.client("carol"), &format!("drain {}", ns.node("a", 0))).await;
    assert_says(&output, 1, &["patch nodes in the whole cluster", "create pods/eviction in namespace unfit"]);
    assert!(!is_cordoned(&ns, &ns.node("a", 0)).await);
}
