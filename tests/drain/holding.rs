//! Held evictions. Each test has its own zonegate, so that it can tell how many are held.

use std::collections::HashSet;

use harness::background;
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// Long enough that no test passes by a hold running out.
const HOLD: [&str; 4] = ["--controllers", "none", "--hold", "600s"];

pub async fn holder(more: &[&str]) -> Zonegate {
    harness::shared(BIN).await.0.zonegate(BIN).args(HOLD).args(more).start().await
}

pub fn ask(gate: &Zonegate, ns: &Namespace, pod: &str, seconds: u32) -> AbortOnDropHandle<Reply> {
    let (client, ns, pod) =
        (gate.admin().with_header("prefer", &format!("wait={seconds}")), ns.name.clone(), pod.to_owned());
    background(async move { client.evict(&ns, &pod).await })
}

pub async fn await_held(gate: &Zonegate, held: usize) {
    let look = async || gate.metrics().await.sum("zonegate_held_requests", &[]) == held as f64;
    eventually(&format!("{held} requests are held"), look).await;
}

/// Zone a's one allowed pod is terminating, and stays so.
pub async fn blocked(test: &str, more: &[&str]) -> (Namespace, Zonegate) {
    let (ns, _) = nine(test, json!({ "maxUnavailable": 1 })).await;
    let gate = holder(more).await;
    ns.hold(Stage::Termination);
    await_eviction(&gate, &ns, "web-0").await;
    (ns, gate)
}

#[tokio::test]
async fn held_requests_are_admitted_in_order_of_arrival_and_hold_no_grant() {
    let (ns, gate) = blocked("fifo", &[]).await;
    let referee = ns.referee("app=web", 1).await;
    let mut held = Vec::new();
    for pod in ["web-2", "web-1", "web-3", "web-5", "web-4"] {
        held.push(ask(&gate, &ns, pod, 600));
        await_held(&gate, held.len()).await;
    }
    assert_eq!(ns.get("zdb/web").await["status"]["grants"].as_array().unwrap().len(), 1);
    ns.release(Stage::Termination);
    assert!(join_all(held).await.into_iter().all(|reply| reply.unwrap().code == 201));
    assert!(referee.finish().await.turns.join("").ends_with("cbacb"));
}

#[tokio::test]
async fn kubectl_is_held_under_a_pdb_and_retries_each_pod_once_at_most() {
    let (ns, _) = web("quiet", 18).await;
    ns.pdb("web", 1).await;
    let gate = holder(&[]).await;
    let output = gate.admin().kubectl(&["drain", &ns.node("a", 0)]).await;
    assert!(output.status.success(), "{output}");
    let attempts: Vec<_> = output.stdout.lines().filter(|line| line.starts_with("evicting pod")).collect();
    assert_eq!(attempts.iter().collect::<HashSet<_>>().len(), 3, "{output}");
    assert!(attempts.iter().all(|pod| attempts.iter().filter(|other| *other == pod).count() <= 2), "{output}");
}

#[tokio::test]
async fn a_held_request_never_lands_on_the_replacement() {
    let (ns, gate) = blocked("tied", &[]).await;
    let held = ask(&gate, &ns, "web-1", 600);
    await_held(&gate, 1).await;
    gate.pause();
    let old = ns.get("pods/web-1").await;
    ns.delete("pods/web-1").await;
    ns.release(Stage::Termination);
    ns.await_available("web", 9).await;
    let new = ns.get("pods/web-1").await;
    gate.resume();
    let reply = held.await.unwrap();
    assert!(reply.code == 429 && reply.message().contains("was replaced"), "{reply}");
    assert_ne!(harness::pod::uid(&old), harness::pod::uid(&new));
    assert_eq!(ns.get("pods/web-1").await, new);
}

#[tokio::test]
async fn a_hold_ends_when_its_time_is_up_its_caller_leaves_or_the_server_stops() {
    let (ns, gate) = blocked("ends", &["--max-held", "1"]).await;
    assert!(ask(&gate, &ns, "web-1", 1).await.unwrap().message().contains("b must wait"));

    let leaves = ask(&gate, &ns, "web-1", 600);
    await_held(&gate, 1).await;
    assert_eq!(ask(&gate, &ns, "web-2", 600).await.unwrap().code, 429, "one too many");
    drop(leaves);
    await_held(&gate, 0).await;

    let stays = ask(&gate, &ns, "web-1", 600);
    await_held(&gate, 1).await;
    gate.stop().await;
    assert_eq!(stays.await.unwrap().code, 429);
}

#[tokio::test]
async fn a_refusal_that_needs_a_person_is_not_held() {
    let (ns, _) = nine("person", json!({ "maxUnavailable": 0 })).await;
    let gate = holder(&[]).await;
    let reply = ask(&gate, &ns, "web-0", 600).await.unwrap();
    assert!(reply.message().ends_with("Waiting will not help: raise spec.maxUnavailable."), "{reply}");
}
