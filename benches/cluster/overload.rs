//! Memory and evictions while clients open thousands of watches and read none of them.

use std::{cell::Cell, time::Duration};

use futures_util::future::join_all;
use harness::{Namespace, Options, Stage::Termination, eventually, json, manifests, token};
use tokio::time::sleep;

use crate::{
    measure::{peak_memory, timed},
    row::{MIB, Row, Target, Unit},
    stages::{Stage, Stages},
    stalled_client::StalledClient,
};

const WATCHES_PER_CLIENT: usize = 1_000;
const CLIENT_COUNT: usize = 10;
const PODS_PER_ZONE: usize = 60;

/// Starts one client for each of `tokens`, all at once.
async fn start_clients(stage: &Stage, ns: &Namespace, tokens: &[String]) -> Vec<StalledClient> {
    let version = ns.get("configmaps").await["metadata"]["resourceVersion"].take();
    let path = ns.path(&format!("configmaps?watch=true&resourceVersion={}", version.as_str().unwrap()));
    let start_client = async |token: &String| {
        StalledClient::open_watches(&stage.cluster, stage.gate.port, token, &path, WATCHES_PER_CLIENT).await
    };
    join_all(tokens.iter().map(start_client)).await
}

/// Sends 1 MB of events to every watch, and returns zonegate's peak memory once that has stopped growing.
async fn measure_memory_under_events(stage: &Stage, ns: &Namespace) -> f64 {
    for _ in 0..50 {
        let config_map = json!({"metadata": {"generateName": "event-"}, "data": {"key": "v".repeat(20_000)}});
        ns.admin.post(&ns.path("configmaps"), &config_map).await.ok();
    }
    eventually("the peak memory is stable", async || {
        let before = peak_memory(&stage.gate);
        sleep(Duration::from_secs(3)).await;
        (peak_memory(&stage.gate) == before).then_some(before)
    })
    .await
}

/// Returns the token of a new service account, which may watch the ConfigMaps of `ns`.
async fn create_service_account(ns: &Namespace, name: &str) -> String {
    ns.admin.post(&ns.path("serviceaccounts"), &json!({"metadata": {"name": name}})).await.ok();
    ns.allow(&format!("system:serviceaccount:{}:{name}", ns.name), &["watch"], &["configmaps"]).await;
    let request = ns.admin.post(&ns.path(&format!("serviceaccounts/{name}/token")), &json!({"spec": {}})).await.ok();
    request["status"]["token"].as_str().unwrap().into()
}

/// Until `is_done`, evicts pods of zones a and b in turn, through the proxy and through the webhook.
async fn evict_until(is_done: &Cell<bool>, stage: &Stage, ns: &Namespace) -> [Row; 4] {
    let (mut latencies, mut server_errors, mut undecided) = ([Vec::new(), Vec::new()], 0, 0);
    let mut ordinals = (0..PODS_PER_ZONE).map(|index| 3 * index).cycle();
    while !is_done.get() {
        // New connections, as a drain that starts now would make.
        for (caller, latencies) in stage.callers().iter().zip(&mut latencies) {
            let ordinal = ordinals.next().unwrap();
            for (pod, is_allowed) in [(format!("web-{ordinal}"), true), (format!("web-{}", ordinal + 1), false)] {
                let (latency, reply) = timed(caller.evict(&ns.name, &pod)).await;
                assert!(is_allowed || reply.code != 201, "{pod} was evicted while zone a is down");
                let is_decided = if is_allowed { reply.code == 201 } else { reply.message().contains("zdb/web") };
                if !is_decided {
                    eprintln!("overload: evicting {pod} at {}: {reply}", caller.url);
                }
                latencies.push(latency);
                server_errors += u32::from(reply.code >= 500);
                undecided += u32::from(!is_decided);
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
    let note = format!("of {}, half through the webhook", 2 * latencies[0].len());
    let [proxy, webhook] = latencies.map(|latencies| latencies.into_iter().max().unwrap());
    [
        Row::new("Evictions that get a 5xx meanwhile", Unit::Count, f64::from(server_errors))
            .note(note)
            .target(Target::AtMost(0.0)),
        Row::new("Evictions that get anything but the budget's decision meanwhile", Unit::Count, f64::from(undecided)),
        Row::time("The slowest of those evictions through the proxy", proxy),
        Row::time("The slowest of those evictions through the webhook", webhook),
    ]
}

pub async fn measure_stalled_watches(stages: &mut Stages) -> Vec<Row> {
    stages.clear();
    let stage = Stage::start(&stages.binary, Options::default()).await;
    let ns = stage.namespace("overload").await;
    ns.run(manifests::statefulset("web", 3 * PODS_PER_ZONE as u32)).await;
    ns.zdb("web", PODS_PER_ZONE).await;
    ns.await_webhook().await;
    ns.hold(Termination);
    ns.admin.evict(&ns.name, "web-0").await.ok();

    let clients = start_clients(&stage, &ns, &[token("admin")]).await;
    assert_eq!(clients[0].watches.len(), WATCHES_PER_CLIENT, "one client can hold all its watches");
    let memory = measure_memory_under_events(&stage, &ns).await;
    let one_client = Row::new("Peak memory, 1,000 stalled watches of one client", Unit::Bytes, memory);
    drop(clients);
    stage.gate.restart().await;

    let mut tokens = Vec::new();
    for index in 0..CLIENT_COUNT {
        tokens.push(create_service_account(&ns, &format!("client-{index}")).await);
    }
    let is_done = Cell::new(false);
    let load = async {
        let clients = start_clients(&stage, &ns, &tokens).await;
        let admitted: usize = clients.iter().map(|client| client.watches.len()).sum();
        let memory = measure_memory_under_events(&stage, &ns).await;
        is_done.set(true);
        Row::new("Peak memory, ten clients that each open 1,000 watches and stall", Unit::Bytes, memory)
            .note(format!("{admitted} admitted, the rest get 429"))
    };
    let (ten_clients, evictions) = tokio::join!(load, evict_until(&is_done, &stage, &ns));
    let memory = [one_client.target(Target::AtMost(192.0 * MIB)), ten_clients.target(Target::AtMost(512.0 * MIB))];
    memory.into_iter().chain(evictions).collect()
}
