use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use harness::manifests::statefulset;
use harness::{Authority, Stage, eventually, json, pod, scratch_dir};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use zonegate::webhook::MAX_BODY;

use crate::{BIN, assert_waits, grants, guarded, hold_zone_a, shared};

#[tokio::test]
async fn a_drain_that_skips_the_proxy_waits_and_then_finishes() {
    let ns = guarded(&shared().await.0, "direct", statefulset("web", 9), 2, &[]).await;
    let referee = ns.referee("app=web", 2).await;
    hold_zone_a(&ns).await;
    assert_waits(&ns.admin.evict(&ns.name, "web-1").await);

    let drain = ns.admin.spawn_kubectl(&["drain", &ns.node("b", 0)]);
    eventually("kubectl says why it waits", async || drain.log().contains("zdb/web: zone a is disrupted")).await;
    ns.release(Stage::Readiness);
    assert!(drain.wait().await.success(), "{}", drain.log());
    assert_eq!(referee.finish().await.turns, ["a", "b"]);
}

#[tokio::test]
async fn an_eviction_through_proxy_and_webhook_is_charged_once() {
    let (cluster, gate) = shared().await;
    let ns = guarded(cluster, "once", statefulset("web", 9), 1, &[]).await;
    ns.hold(Stage::Readiness);
    let counted = async || {
        let labels = [("decision", "allowed"), ("namespace", ns.name.as_str())];
        gate.metrics().await.sum("zonegate_evictions_total", &labels)
    };
    let before = counted().await;
    gate.admin().evict(&ns.name, "web-0").await.ok();
    assert_eq!((grants(&ns).await.len(), counted().await - before), (1, 1.0));
}

#[tokio::test]
async fn a_grant_names_the_caller_and_cannot_be_borrowed() {
    let (cluster, _) = shared().await;
    let ns = guarded(cluster, "caller", statefulset("web", 9), 1, &[]).await;
    ns.allow("alice", &["create"], &["pods/eviction"]).await;
    ns.hold(Stage::Readiness);
    cluster.client("alice").evict(&ns.name, "web-0").await.ok();
    let grant = grants(&ns).await.remove(0);
    assert_eq!(grant["by"], "alice");

    let metadata = json!({"name": "web-1", "annotations": {"zonegate.io/grant": grant["id"]}});
    assert_waits(&ns.admin.post(&ns.path("pods/web-1/eviction"), &json!({"metadata": metadata})).await);
}

#[tokio::test]
async fn what_evicts_nothing_spends_nothing() {
    let ns = guarded(&shared().await.0, "nothing", statefulset("web", 9), 3, &[]).await;
    ns.admin.kubectl(&["drain", "--dry-run=server", &ns.node("a", 0)]).await.ok();
    assert_eq!(ns.admin.evict(&ns.name, "absent").await.code, 404);
    let wrong_uid = json!({"preconditions": {"uid": "another"}});
    assert_eq!(ns.admin.try_evict(&ns.name, "web-1", wrong_uid).await.unwrap().code, 409);
    assert_eq!(grants(&ns).await.len(), 0);
    ns.admin.evict(&ns.name, "web-2").await.ok();
}

/// The webhook allows what it expects the apiserver to refuse, or to only pretend.
#[tokio::test]
async fn no_option_gets_an_eviction_out_of_a_closed_zone() {
    let ns = guarded(&shared().await.0, "options", statefulset("web", 9), 2, &[]).await;
    hold_zone_a(&ns).await;
    let before = ns.get("pods/web-1").await;
    let preconditions = ["", "0", "1", " ", "x"]
        .into_iter()
        .flat_map(|value| ["uid", "resourceVersion"].map(|field| json!({"preconditions": {field: value}})));
    let dry_runs = [json!([]), json!([""]), json!([null]), json!(["all"])].map(|list| json!({"dryRun": list}));
    for options in preconditions.chain(dry_runs) {
        let reply = ns.admin.try_evict(&ns.name, "web-1", options.clone()).await.unwrap();
        let after = ns.get("pods/web-1").await;
        assert!(pod::uid(&after) == pod::uid(&before) && pod::is_available(&after), "{options}: {reply}");
    }
}

#[tokio::test]
async fn only_a_caller_with_the_secret_and_a_certificate_is_heard() {
    let (cluster, _) = shared().await;
    let (secret, file) = ("0123456789abcdef0123", scratch_dir().join("secret"));
    std::fs::write(&file, secret).unwrap();
    let apiservers = Authority::new("apiservers");
    let launch = cluster.zonegate(BIN).webhook().args(["--controllers=none", "--log-level=trace"]);
    let launch = launch.env("ZONEGATE_WEBHOOK_SECRET_FILE", &file).env("ZONEGATE_WEBHOOK_CLIENT_CA", &apiservers.file);
    let gate = launch.start().await;

    let stranger = cluster.anonymous().at(gate.webhook_url().trim_end_matches("/admit"));
    let path = format!("/admit/{secret}");
    let request = json!({"uid": "7", "operation": "CREATE", "resource": {"resource": "configmaps"}});
    let review = json!({"request": request});
    for caller in [stranger.clone(), stranger.with_certificate(&cluster.authority.client("kubelet", None))] {
        assert!(caller.send("POST", &path, "application/json", review.to_string()).await.is_err());
    }

    let apiserver = stranger.with_certificate(&apiservers.client("apiserver", None));
    let response = &apiserver.post(&path, &review).await.ok()["response"];
    assert_eq!((&response["uid"], &response["allowed"]), (&json!("7"), &json!(true)));
    assert_eq!(apiserver.post("/admit", &review).await.code, 404);
    assert_eq!(apiserver.get(&path).await.code, 405);
    assert_eq!(apiserver.post(&path, &json!({"request": 1})).await.code, 400);
    let too_big = json!(" ".repeat(MAX_BODY));
    assert_eq!(apiserver.post(&path, &too_big).await.code, 413);
    assert!(!gate.log().contains(secret));
}

#[tokio::test]
async fn stalled_review_bodies_are_limited_in_total() {
    let (cluster, _) = shared().await;
    let gate = cluster.zonegate(BIN).webhook().args(["--controllers=none"]).start().await;
    let connector = TlsConnector::from(Arc::new(cluster.authority.client_config(None)));
    let head = format!("POST /admit?timeout=30s HTTP/1.1\r\nhost: gate\r\ncontent-length: {MAX_BODY}\r\n\r\n");
    let mut replies = FuturesUnordered::new();
    // Nine of these fit in 64 MiB.
    for _ in 0..10 {
        let socket = TcpStream::connect(("127.0.0.1", gate.webhook_port.unwrap())).await.unwrap();
        let mut stream = connector.connect("127.0.0.1".try_into().unwrap(), socket).await.unwrap();
        stream.write_all(head.as_bytes()).await.unwrap();
        replies.push(async move {
            let mut reply = Vec::with_capacity(4096);
            stream.read_buf(&mut reply).await.unwrap();
            String::from_utf8(reply).unwrap()
        });
    }
    let reply = replies.next().await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 429") && reply.contains("retry-after: 1"), "{reply}");
}

#[tokio::test]
async fn a_direct_eviction_is_refused_between_the_delete_and_the_create_of_a_budget() {
    let ns = guarded(&shared().await.0, "recreate", statefulset("web", 9), 1, &[]).await;
    hold_zone_a(&ns).await;
    let await_refusal = async |expected: &str| {
        eventually(expected, async || {
            let reply = ns.admin.evict(&ns.name, "web-1").await;
            assert_eq!(reply.code, 429, "{reply}");
            reply.message().contains(expected)
        })
        .await
    };
    ns.delete("zdb/web").await;
    await_refusal("zdb/web was just deleted").await;
    ns.zdb("web", 1).await;
    await_refusal("zone a is disrupted").await;
}
