//! Past a stated limit an eviction is refused quickly, and others are not held up.

use harness::{eventually, json};

use crate::{Wire, another, is_evicted, shared, with_pods};

const MAX_BODY: usize = 3 << 20;

fn padded(length: usize) -> String {
    let body = json!({"metadata": {"name": "p"}}).to_string();
    " ".repeat(length - body.len()) + &body
}

#[tokio::test]
async fn the_largest_body_is_the_apiservers() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "large", ["p"]).await;
    let path = ns.path("pods/p/eviction");
    for server in [cluster.admin(), gate.admin()] {
        server.send("POST", &format!("{path}?dryRun=All"), "", padded(MAX_BODY)).await.unwrap().ok();
        let mut wire = Wire::to(cluster, server).await;
        let chunk = format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}", MAX_BODY + 1, padded(MAX_BODY + 1));
        wire.send(&format!("POST {path}"), &format!("{chunk}\r\n0\r\n\r\n")).await;
        assert_eq!(wire.code().await, 413);
    }
    // A length that is declared is refused before a byte of the body has come.
    let mut wire = Wire::to(cluster, gate.admin()).await;
    wire.send(&format!("POST {path}"), "Content-Length: 1000000000\r\n\r\n").await;
    assert_eq!(wire.code().await, 413);
    assert!(!is_evicted(&ns, "p").await);
}

#[tokio::test]
async fn slow_large_bodies_share_a_fixed_buffer_and_are_cut_off() {
    let (cluster, _) = shared().await;
    let ns = with_pods(cluster, "slow", ["p"]).await;
    let gate = another(cluster).start().await;
    let path = ns.path("pods/p/eviction?dryRun=All");
    let mut wires = Vec::new();
    for _ in 0..6 {
        wires.push(Wire::to(cluster, gate.admin()).await);
    }
    for wire in &mut wires {
        wire.send(&format!("POST {path}"), &format!("Content-Length: {MAX_BODY}\r\n\r\n{{")).await;
    }
    gate.admin().dry_evict(&ns.name, "p").await.ok();

    let mut codes = futures_util::future::join_all(wires.iter_mut().map(Wire::code)).await;
    codes.sort_unstable();
    assert_eq!(codes, [408, 408, 408, 408, 429, 429]);
    let large = async || gate.admin().send("POST", &path, "", padded(MAX_BODY)).await.unwrap();
    eventually("the buffer is free again", async || large().await.code == 201).await;
}

#[tokio::test]
async fn yaml_past_the_limits_is_refused_with_its_cause() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "deep", ["p"]).await;
    let deep = format!("metadata: {{name: p}}\nx: {}{}\n", "[".repeat(100), "]".repeat(100));
    let merged = "metadata: {name: p}\ndeleteOptions: {dryRun: [], <<: {dryRun: [All]}}\n".into();
    for (body, cause) in [(deep, "depth"), (merged, "merge")] {
        let reply = gate.admin().send("POST", &ns.path("pods/p/eviction"), "application/yaml", body).await.unwrap();
        assert_eq!(reply.code, 400, "{reply}");
        assert!(reply.message().to_lowercase().contains(cause), "{reply}");
    }
    assert!(!is_evicted(&ns, "p").await);
}
