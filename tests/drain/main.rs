//! Evictions through the proxy, on one shared control plane.

mod budgets;
mod holding;
mod pdbs;
mod releasing;
mod sessions;
mod table;
mod waiting;

use futures_util::future::join_all;
use harness::{Namespace, Reply, Stage, Value, Zonegate, eventually, json, manifests};

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");
const REFUSAL: &str = "Cannot evict pod as it would violate the pod's disruption budget.";

/// A StatefulSet `web`, whose pods are dealt out to zones a, b and c.
async fn web(test: &str, replicas: u32) -> (Namespace, &'static Zonegate) {
    let (cluster, gate) = harness::shared(BIN).await;
    let ns = cluster.namespace(test).await;
    ns.run(manifests::statefulset("web", replicas)).await;
    (ns, gate)
}

/// Nine pods under a ZDB with this spec, once zonegate counts all of them.
async fn nine(test: &str, spec: Value) -> (Namespace, &'static Zonegate) {
    let (ns, gate) = web(test, 9).await;
    ns.budget(manifests::merge(manifests::zdb("web", 2), json!({ "spec": spec }))).await;
    await_status(&ns, "currentHealthy", json!({ "a": 3, "b": 3, "c": 3 })).await;
    (ns, gate)
}

async fn await_status(ns: &Namespace, field: &str, expected: Value) {
    eventually(&format!("status.{field} is {expected}"), async || {
        let status = ns.get("zdb/web").await["status"].take();
        if status[field] == expected { Ok(()) } else { Err(status) }
    })
    .await;
}

async fn await_allowed(ns: &Namespace, [a, b, c]: [u32; 3]) {
    await_status(ns, "disruptionsAllowed", json!({ "a": a, "b": b, "c": c })).await;
}

/// Waits until a dry run is refused in these words.
async fn await_refusal(gate: &Zonegate, ns: &Namespace, pod: &str, words: &str) -> Reply {
    eventually(&format!("{pod} is refused with {words:?}"), async || {
        let reply = gate.admin().dry_evict(&ns.name, pod).await;
        if reply.code == 429 && reply.message().contains(words) { Ok(reply) } else { Err(reply) }
    })
    .await
}

async fn await_eviction(gate: &Zonegate, ns: &Namespace, pod: &str) {
    eventually(&format!("{pod} is evicted"), async || {
        let reply = gate.admin().evict(&ns.name, pod).await;
        if reply.code == 201 { Ok(()) } else { Err(reply) }
    })
    .await;
}

/// Evicts these pods of `web` at the same instant, and returns the status codes.
async fn evict_all(gate: &Zonegate, ns: &Namespace, ordinals: impl IntoIterator<Item = u32>) -> Vec<u16> {
    join_all(ordinals.into_iter().map(async |n| gate.admin().evict(&ns.name, &format!("web-{n}")).await.code)).await
}

fn count(codes: &[u16], code: u16) -> usize {
    codes.iter().filter(|each| **each == code).count()
}

/// Waits for an Event with this reason about an object of this kind, and returns its note.
async fn await_event(ns: &Namespace, kind: &str, reason: &str) -> String {
    let path =
        format!("/api/v1/namespaces/{}/events?fieldSelector=reason={reason},involvedObject.kind={kind}", ns.name);
    eventually(reason, async || ns.admin.get(&path).await.ok()["items"][0]["message"].as_str().map(String::from)).await
}
