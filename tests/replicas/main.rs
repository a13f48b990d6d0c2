//! Real drains against several replicas: straight at the apiserver through the webhook, and behind HAProxy.

use std::time::Duration;

use harness::{
    Client, Cluster, Options, Process, Stage, ZONES, Zonegate, command, eventually, free_port, manifests, program,
};

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");

#[tokio::test]
async fn a_drain_straight_at_the_apiserver_waits_for_a_zone_that_another_replica_opened() {
    let cluster = Cluster::start(Options::default()).await;
    // The apiserver calls the first replica, and the proxy's client the second.
    let _first = cluster.zonegate(BIN).webhook().start().await;
    let proxy = cluster.zonegate(BIN).webhook().start().await;
    let ns = cluster.namespace("direct").await;
    ns.run(manifests::statefulset("web", 12)).await;
    ns.zdb("web", 2).await;
    ns.await_webhook().await;
    let referee = ns.referee("app=web", 2).await;

    ns.hold(Stage::Readiness);
    proxy.admin().kubectl(&["drain", &ns.node("a", 0)]).await.ok();
    let drain = cluster.admin().spawn_kubectl(&["drain", &ns.node("b", 0)]);
    eventually("kubectl says why it waits", async || {
        drain.assert_running();
        let log = drain.log();
        let says = |line: &str| ["will retry", "zdb/web", "zone a", "b must wait"].iter().all(|it| line.contains(it));
        if log.lines().any(says) { Ok(()) } else { Err(log) }
    })
    .await;
    assert_eq!(ns.pods_in("web", "b").await.len(), 4);

    ns.release(Stage::Readiness);
    assert!(drain.wait().await.success(), "{}", drain.log());
    let tally = referee.finish().await;
    assert_eq!((tally.losses, tally.turns), (4, vec!["a".into(), "b".into()]));
}

#[tokio::test]
#[ignore = "needs HAProxy: make test-haproxy"]
async fn a_rolling_restart_behind_haproxy_fails_no_drain_and_loses_no_lease() {
    let cluster = Cluster::start(Options::default()).await;
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(cluster.zonegate(BIN).webhook().args(["--shutdown-delay", "2s"]).start().await);
    }
    let (haproxy, client) = haproxy(&cluster, &replicas).await;
    let ns = cluster.namespace("rolling").await;
    ns.run(manifests::statefulset("web", 18)).await;
    ns.zdb("web", 2).await;
    ns.await_webhook().await;
    ns.behave(|pods| pods.start_delay = Duration::from_secs(1));
    let referee = ns.referee("app=web", 2).await;

    // client-go's own elector, as in cluster-autoscaler: it renews every 2 s, and exits after 10 s without.
    let mut elector = command(program("kube-controller-manager"));
    elector.arg("--kubeconfig").arg(client.kubeconfig()).args(["--secure-port=0", "--controllers=csrcleaner"]);
    elector.args(["--leader-elect-resource-name=client", "--leader-elect-resource-namespace", &ns.name]);
    let elector = Process::spawn(elector);
    let lease = async || ns.admin.get(&ns.path("leases/client")).await.json()["spec"].take();
    eventually("the client has its Lease", async || lease().await.is_object()).await;
    let acquired = lease().await;

    // Each replica stops while drains are under way, since they cannot end before pods may turn Ready.
    for (round, replica) in replicas.iter().enumerate() {
        let nodes = ZONES.map(|zone| ns.node(zone, round % 2));
        ns.hold(Stage::Readiness);
        let drains = nodes.each_ref().map(|node| client.spawn_kubectl(&["drain", node]));
        eventually("a zone is down", async || !referee.down().is_empty()).await;
        eventually("every drain has begun", async || drains.iter().all(|it| it.log().contains("evicting pod"))).await;
        drains.iter().for_each(Process::assert_running);
        replica.stop().await;
        ns.release(Stage::Readiness);
        replica.restart().await;
        for (drain, node) in drains.iter().zip(&nodes) {
            assert!(drain.wait().await.success(), "{}", drain.log());
            ns.cordon(node, false).await;
        }
        ns.await_available("web", 18).await;
        eventually("no zone is down", async || referee.down().is_empty()).await;
    }

    let before = lease().await;
    eventually("the Lease is renewed", async || lease().await["renewTime"] != before["renewTime"]).await;
    elector.assert_running();
    haproxy.assert_running();
    assert_eq!(lease().await["acquireTime"], acquired["acquireTime"]);
    assert_eq!(referee.finish().await.losses, 9 + 18 + 18);
}

/// Passes TCP to the proxies and the webhooks of the replicas that are ready. Returns a client of the proxies.
async fn haproxy(cluster: &Cluster, replicas: &[Zonegate]) -> (Process, Client) {
    let (port, webhook_port) = (free_port(), free_port());
    let section = |name: &str, port: u16, get_port: fn(&Zonegate) -> u16| {
        let servers = replicas.iter().map(|replica| {
            let (port, admin_port) = (get_port(replica), replica.admin_port);
            format!(" server s{port} 127.0.0.1:{port} check port {admin_port} inter 500ms fall 2 rise 1\n")
        });
        format!(
            "listen {name}\n mode tcp\n bind 127.0.0.1:{port}\n balance roundrobin\n \
             option httpchk GET /readyz\n option redispatch 1\n retries 3\n \
             timeout connect 5s\n timeout check 5s\n timeout client 1h\n timeout server 1h\n{}",
            servers.collect::<String>()
        )
    };
    let config = format!(
        "global\n maxconn 200\n{}{}",
        section("proxy", port, |replica| replica.port),
        section("webhook", webhook_port, |replica| replica.webhook_port.unwrap()),
    );
    let file = harness::scratch_dir().join("haproxy.cfg");
    std::fs::write(&file, config).unwrap();
    let mut haproxy = command(program("haproxy"));
    haproxy.arg("-db").arg("-f").arg(file);
    let (haproxy, client) = (Process::spawn(haproxy), replicas[0].admin().at(&format!("https://127.0.0.1:{port}")));
    eventually("HAProxy serves", async || {
        haproxy.assert_running();
        client.try_get("/version").await
    })
    .await;
    cluster.install_webhook(&format!("https://127.0.0.1:{webhook_port}"), None).await;
    (haproxy, client)
}
