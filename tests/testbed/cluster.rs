use harness::{Cluster, Stage, eventually, manifests, pod};

#[tokio::test]
async fn every_kind_of_workload_runs_evenly_in_three_zones() {
    let ns = Cluster::shared().await.namespace("kinds").await;
    for workload in [
        manifests::statefulset("set", 6),
        manifests::deployment("deployment", 6),
        manifests::replicaset("replicaset", 6),
        manifests::replication_controller("controller", 6),
        manifests::daemonset("daemon"),
        manifests::job("job", 6),
    ] {
        let app = pod::name(&ns.run(workload).await).to_owned();
        for zone in harness::ZONES {
            assert_eq!(ns.pods_in(&app, zone).await.len(), 2, "{app} in {zone}");
        }
    }
    assert_eq!(ns.pods_in("set", "b").await, ["set-1", "set-4"]);
}

#[tokio::test]
async fn a_drained_pod_returns_to_its_zone_on_another_node() {
    let ns = Cluster::shared().await.namespace("drain").await;
    ns.run(manifests::statefulset("web", 6)).await;
    ns.pdb("web", 1).await;
    let referee = ns.referee("app=web", 1).await;
    ns.admin.kubectl(&["drain", &ns.node("b", 0)]).await.ok();
    ns.await_available("web", 6).await;
    for name in ["web-1", "web-4"] {
        assert_eq!(pod::node(&ns.get(&format!("pods/{name}")).await), Some(&*ns.node("b", 1)));
    }
    assert_eq!(referee.finish().await.turns, ["b"]);
}

#[tokio::test]
async fn a_pod_keeps_its_name_until_its_pdb_has_seen_it_go() {
    let cluster = Cluster::start(<_>::default()).await;
    let ns = cluster.namespace("names").await;
    ns.run(manifests::statefulset("web", 3)).await;
    ns.pdb("web", 1).await;
    eventually("the PDB is open", async || ns.admin.dry_evict(&ns.name, "web-0").await.code == 201).await;
    cluster.controller_manager.signal("STOP");
    ns.admin.evict(&ns.name, "web-0").await.ok();
    ns.delete("pods/web-1").await;
    eventually("the pod that was not evicted is gone", async || ns.pods("web").await.len() < 3).await;
    assert!(pod::is_terminating(&ns.get("pods/web-0").await));
    cluster.controller_manager.signal("CONT");
    eventually("the PDB recovers", async || ns.get("pdb/web").await["status"]["currentHealthy"] == 3).await;
    ns.await_available("web", 3).await;
}

#[tokio::test]
async fn a_pod_waits_at_each_stage_that_is_held() {
    let ns = Cluster::shared().await.namespace("stages").await;
    [Stage::Scheduling, Stage::Start, Stage::Readiness, Stage::Termination].into_iter().for_each(|it| ns.hold(it));
    ns.apply(manifests::pod("solo", "solo")).await;
    let solo = async || ns.get("pods/solo").await;
    ns.release(Stage::Scheduling);
    eventually("it has a node", async || pod::node(&solo().await).is_some()).await;
    assert_eq!(solo().await["status"]["phase"], "Pending");
    ns.release(Stage::Start);
    eventually("it runs", async || solo().await["status"]["phase"] == "Running").await;
    assert!(!pod::is_ready(&solo().await));
    ns.release(Stage::Readiness);
    ns.await_available("solo", 1).await;
    ns.set_ready("solo", false).await;
    ns.delete("pods/solo").await;
    assert!(pod::is_terminating(&solo().await) && !pod::is_ready(&solo().await));
    ns.release(Stage::Termination);
    eventually("it is gone", async || ns.pods("solo").await.is_empty()).await;
}

#[tokio::test]
async fn the_referee_objects_to_too_many_pods_and_to_two_zones() {
    let cluster = Cluster::shared().await;
    for workload in [manifests::statefulset("web", 6), manifests::deployment("web", 6)] {
        let ns = cluster.namespace("fouls").await;
        ns.run(workload).await;
        let referee = ns.referee("app=web", 1).await;
        let (a, b) = (ns.pods_in("web", "a").await, ns.pods_in("web", "b").await);
        ns.hold(Stage::Termination);
        ns.forbid_new_pods(true).await;
        for (pod, foul) in [(&a[0], None), (&a[1], Some("more than 1 down")), (&b[0], Some("two zones down"))] {
            ns.admin.evict(&ns.name, pod).await.ok();
            let fouls = referee.take_fouls().await;
            assert_eq!(fouls.first().and_then(|it| it.split(" at ").next()), foul);
        }
        ns.forbid_new_pods(false).await;
        ns.release(Stage::Termination);
        eventually("the losses are made good", async || referee.down().is_empty()).await;
    }
}

#[tokio::test]
async fn users_have_only_the_rights_that_they_are_given() {
    let cluster = Cluster::shared().await;
    let ns = cluster.bare_namespace("rights").await;
    let by_certificate = cluster.anonymous().with_certificate(&cluster.authority.client("alice", None)).with_http2();
    assert_eq!(by_certificate.get(&ns.path("pods")).await.code, 403);
    ns.allow("alice", &["list"], &["pods"]).await;
    assert_eq!(by_certificate.get(&ns.path("pods")).await.code, 200);
    assert_eq!(cluster.client("alice").get(&ns.path("pods")).await.code, 200);
    assert_eq!(cluster.client("bob").get(&ns.path("pods")).await.code, 403);
}
