//! When either end goes away, watches end cleanly, followed logs fail, and evictions are told "not now".

use harness::{Cluster, Options, eventually, json};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::{
    BIN, another, in_time, is_evicted,
    kubelet::{FIRST_LINE, Kubelet},
    shared, streams, with_pods,
};

/// Takes the result of [`streams`].
async fn assert_watches_end_and_logs_fail(streams: Vec<Incoming>) {
    for (index, stream) in streams.into_iter().enumerate() {
        let (is_watch, result) = (index % 2 == 0, in_time(stream.collect()).await);
        assert_eq!(result.is_ok(), is_watch, "stream {index}: {result:?}");
    }
}

#[tokio::test]
async fn shutdown_ends_watches_cleanly_and_fails_followed_logs() {
    let (cluster, _) = shared().await;
    let ns = with_pods(cluster, "shutdown", ["p"]).await;
    let _kubelet = Kubelet::start(cluster, &ns, "p").await;
    let gate = another(cluster).start().await;
    let streams = streams(gate.admin(), &ns).await;
    let kubectl = gate.admin().spawn_kubectl(&["-n", &ns.name, "logs", "-f", "p"]);
    eventually("kubectl follows the log", async || kubectl.log() == FIRST_LINE).await;
    tokio::join!(gate.stop(), assert_watches_end_and_logs_fail(streams));
    assert!(!kubectl.wait().await.success(), "{}", kubectl.log());
}

#[tokio::test]
async fn apiserver_outage_ends_watches_fails_followed_logs_and_defers_evictions() {
    let cluster = Cluster::start(Options::default()).await;
    let gate = cluster.zonegate(BIN).webhook().start().await;
    let ns = with_pods(&cluster, "outage", ["p"]).await;
    let _kubelet = Kubelet::start(&cluster, &ns, "p").await;
    let streams = streams(gate.admin(), &ns).await;
    gate.admin().dry_evict(&ns.name, "p").await.ok();

    cluster.apiserver.kill();
    assert_watches_end_and_logs_fail(streams).await;
    // One caller's rights are remembered, and the other's cannot be asked for.
    for user in ["admin", "alice"] {
        let reply = gate.client(user).evict(&ns.name, "p").await;
        assert_eq!((reply.code, &reply.json()["reason"]), (429, &json!("TooManyRequests")), "{reply}");
        assert_ne!(reply.json()["details"]["causes"][0]["reason"], "DisruptionBudget");
    }
    for (what, code) in [("pods", 503), ("pods?watch=true", 429)] {
        let reply = gate.admin().get(&ns.path(what)).await;
        assert_eq!((reply.code, reply.header("retry-after")), (code, Some("1")), "{reply}");
        assert!(reply.message().contains("cannot reach the apiserver"), "{reply}");
    }

    cluster.restart_apiserver().await;
    eventually("evictions go through again", async || gate.admin().evict(&ns.name, "p").await.code == 201).await;
    assert!(is_evicted(&ns, "p").await);

    // A webhook that fails closed makes the apiserver answer 500.
    let ns = with_pods(&cluster, "hooked", ["p"]).await;
    cluster.install_webhook(&format!("https://127.0.0.1:{}", harness::free_port()), None).await;
    ns.zdb("other", 1).await;
    ns.await_webhook().await;
    assert_eq!(cluster.admin().evict(&ns.name, "p").await.code, 500);
    let reply = gate.admin().evict(&ns.name, "p").await;
    assert_eq!((reply.code, &reply.json()["details"]["causes"][0]["reason"]), (429, &json!("ApiserverError")));
    assert!(reply.message().contains("failed calling webhook"), "{reply}");
}
