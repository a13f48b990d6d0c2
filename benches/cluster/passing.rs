//! What passing through zonegate costs a request that is no eviction.

use std::time::{Duration, Instant};

use bytes::Bytes;
use harness::{Client, json};
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::{
    fleet,
    load::Load,
    measure::{cpu, in_turns, median, peak_memory, reset_peak_memory, timed},
    nginx,
    row::{MIB, Row, Target, Unit},
    scale::use_fully,
    stages::Stages,
};

pub async fn get(stages: &mut Stages) -> Vec<Row> {
    const REQUESTS: u32 = 5_000;
    let stage = stages.small().await;
    let ns = stage.namespace("get").await;
    ns.run(fleet::workload("web", 1)).await;
    let (nginx, nginx_url) = nginx::start(stage).await;
    let proxies = [(&*stage.gate, &stage.gate.admin().url), (&nginx, &nginx_url)];
    let [zonegate, nginx] = in_turns(15, &proxies, async |(proxy, url)| {
        let before = cpu(proxy);
        Load::get(url, &ns.path("pods/web-0")).rate(REQUESTS).await;
        (cpu(proxy) - before) / REQUESTS
    })
    .await;
    vec![
        Row::time("CPU for each `GET pod` passed through", zonegate)
            .against("nginx", nginx)
            .target(Target::Within(1.0)),
    ]
}

async fn open(caller: &Client, path: &str) -> Incoming {
    let reply = caller.open(Request::get(path).body(Bytes::new()).unwrap()).await.unwrap();
    assert_eq!(reply.status(), 200);
    reply.into_body()
}

/// Reads a reply and keeps only its length.
pub async fn discard(caller: &Client, path: &str) -> usize {
    let (mut body, mut length) = (open(caller, path).await, 0);
    while let Some(frame) = body.frame().await {
        length += frame.unwrap().data_ref().map_or(0, Bytes::len);
    }
    length
}

pub async fn list(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.large().await;
    // Or the memory that a start takes would count as the list's.
    use_fully(stage, &fleet::LARGE).await;
    let callers = [stage.gate.admin(), stage.cluster.admin()].map(Client::with_http2);
    let (before, mut length) = (reset_peak_memory(&stage.gate), 0);
    let [through, direct] = in_turns(5, &callers, async |caller| {
        let time;
        (time, length) = timed(discard(caller, "/api/v1/pods")).await;
        time
    })
    .await;
    let list = format!("A {} MB list passed through", length / 1_000_000);
    vec![
        Row::time(list, through).against("direct", direct).target(Target::Within(1.1)),
        Row::new("Memory that this list adds", Unit::Bytes, peak_memory(&stage.gate) - before)
            .target(Target::AtMost(5.0 * MIB)),
    ]
}

/// Two watches see the same writes. A delay runs from the sending of a write to the end of its event.
pub async fn watch(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.small().await;
    let ns = stage.namespace("watch").await;
    let first = ns.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tick"}})).await;
    let version = first["metadata"]["resourceVersion"].as_str().unwrap();
    let path = ns.path(&format!("configmaps?watch=true&resourceVersion={version}"));
    let mut through = open(&stage.gate.admin().with_http2(), &path).await;
    let mut direct = open(&stage.cluster.admin().with_http2(), &path).await;

    let mut delays = (Vec::new(), Vec::new());
    for tick in 0..500 {
        let sent = Instant::now();
        let arrival = async |watch: &mut Incoming| -> Duration {
            while !watch.frame().await.expect("an event").unwrap().into_data().unwrap().ends_with(b"\n") {}
            sent.elapsed()
        };
        let write = ns.patch("configmaps/tick", json!({"data": {"tick": tick.to_string()}}));
        let (_, through, direct) = tokio::join!(write, arrival(&mut through), arrival(&mut direct));
        delays.extend([(through, direct)]);
    }
    let row = Row::time("A watch event's delay, median", median(delays.0));
    vec![row.against("direct", median(delays.1)).target(Target::AddsAtMost(1e-3))]
}
