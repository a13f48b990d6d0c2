//! The ledger across restarts, replicas and other controllers. Each test has a control plane to itself.

mod aws;
mod restarts;

use harness::{Cluster, Namespace, Options, Reply, Stage, Value, Zonegate, eventually, json, manifests};

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");

async fn await_reply(gate: &Zonegate, ns: &Namespace, pod: &str, code: u16, words: &str) -> Reply {
    eventually(&format!("evicting {pod} gets {code} {words:?}"), async || {
        let reply = gate.admin().evict(&ns.name, pod).await;
        if reply.code == code && reply.message().contains(words) { Ok(reply) } else { Err(reply) }
    })
    .await
}

async fn grants(ns: &Namespace) -> usize {
    ns.get("zdb/web").await["status"]["grants"].as_array().map_or(0, Vec::len)
}
