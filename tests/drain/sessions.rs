//! What the proxy remembers of one `kubectl drain` between its attempts.

use harness::pod;

use super::holding::blocked;
use super::*;

async fn get_node(ns: &Namespace, name: &str) -> String {
    pod::node(&ns.get(&format!("pods/{name}")).await).unwrap().into()
}

/// Deletes `web-1` past the gate, and returns its successor once all nine pods are available.
async fn replace_pod(ns: &Namespace) -> Value {
    ns.delete("pods/web-1").await;
    ns.release(Stage::Termination);
    ns.await_available("web", 9).await;
    await_allowed(ns, [1, 1, 1]).await;
    ns.get("pods/web-1").await
}

#[tokio::test]
async fn a_drain_with_a_short_timeout_ends_and_shows_the_reason() {
    let (ns, gate) = blocked("timeout", &[]).await;
    let output = gate.admin().kubectl(&["drain", &get_node(&ns, "web-1").await, "--timeout=3s"]).await;
    assert!(!output.status.success() && output.stderr.contains("global timeout reached"), "{output}");
    assert!(output.stderr.contains("zone a is disrupted"), "{output}");
}

#[tokio::test]
async fn a_drain_does_not_evict_a_successor_on_another_node() {
    let (ns, _) = blocked("moved", &[]).await;
    let gate = harness::shared(BIN).await.0.zonegate(BIN).args(["--controllers=none", "--hold=0s"]).start().await;
    let only_web_1 = "--pod-selector=statefulset.kubernetes.io/pod-name=web-1";
    let drain = gate.admin().spawn_kubectl(&["drain", &get_node(&ns, "web-1").await, only_web_1]);
    eventually("the drain is refused", async || drain.log().contains("will retry")).await;
    drain.signal("STOP");
    let successor = replace_pod(&ns).await;
    drain.signal("CONT");
    assert!(drain.wait().await.success(), "{}", drain.log());
    assert_eq!(ns.get("pods/web-1").await, successor);
}

#[tokio::test]
async fn a_successor_is_not_found_only_for_the_refused_session_and_off_cordoned_nodes() {
    let (ns, gate) = blocked("successor", &[]).await;
    ns.allow("alice", &["create"], &["pods/eviction"]).await;
    let session = gate.admin().with_header("kubectl-session", "1");
    assert_eq!(session.evict(&ns.name, "web-1").await.code, 429);
    let successor = replace_pod(&ns).await;

    let reply = session.evict(&ns.name, "web-1").await;
    assert_eq!((reply.code, reply.json()["reason"].take()), (404, json!("NotFound")), "{reply}");
    let other_session = gate.admin().with_header("kubectl-session", "2");
    let other_user = gate.client("alice").with_header("kubectl-session", "1");
    for caller in [other_session, other_user] {
        assert_ne!(caller.dry_evict(&ns.name, "web-1").await.code, 404);
    }

    ns.cordon(pod::node(&successor).unwrap(), true).await;
    eventually("the successor is evicted", async || {
        let reply = session.evict(&ns.name, "web-1").await;
        assert_ne!(reply.code, 404, "{reply}");
        reply.code == 201
    })
    .await;
}
