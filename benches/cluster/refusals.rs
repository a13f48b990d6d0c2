//! Saying no: how often, how soon, and to callers never seen before.

use futures_util::{StreamExt, stream};
use harness::{Client, Namespace, json, manifests};
use http::Request;
use http_body_util::BodyExt;

use crate::{
    load::{Load, eviction},
    measure::{cpu, in_turns, timed},
    row::{Row, Target, Unit},
    stages::Stages,
};

/// Runs an app under `budget`, which its first pod, in zone a, uses up by being ill. Its second pod is in zone b.
pub async fn spend(ns: &Namespace, app: &str, pods: u32, budget: fn(&str, u32) -> harness::Value) {
    ns.run(manifests::statefulset(app, pods)).await;
    ns.set_ready(&format!("{app}-0"), false).await;
    ns.budget(budget(app, 1)).await;
}

pub async fn by_budgets(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.small().await;
    let ns = stage.namespace("refusals").await;
    spend(&ns, "plain", 300, manifests::pdb).await;
    spend(&ns, "zoned", 300, manifests::zdb).await;
    let [through, direct] = stage.callers();
    let loads = [
        (Load::refusal(&through, &ns, "plain-1", "pdb/plain").await, 100_000),
        (Load::refusal(&through, &ns, "zoned-1", "zdb/zoned").await, 100_000),
        (Load::refusal(&direct, &ns, "plain-1", "budget plain").await, 3_000),
    ];

    let (before, rounds) = (cpu(&stage.gate), 5);
    let [pdb, zdb, apiserver] = in_turns(rounds, &loads, async |(load, requests)| load.rate(*requests).await).await;
    let refused = stage
        .gate
        .metrics()
        .await
        .sum("zonegate_evictions_total", &[("namespace", &ns.name), ("decision", "rejected")]);
    assert!(refused >= 200_000.0 * rounds as f64, "only {refused} of the replies were a budget's refusals");
    let each = (cpu(&stage.gate) - before).div_f64(refused);
    let rate = |kind, rate| {
        Row::new(format!("Refusals a second, 300-pod {kind}"), Unit::PerSecond, rate)
            .against("the apiserver's PDB", apiserver)
            .target(Target::Better(30.0))
    };
    let mut rows = vec![rate("PDB", pdb), rate("ZDB", zdb), Row::time("CPU for one refusal", each)];

    let [pdb, zdb, apiserver] = in_turns(5, &loads, async |(load, requests)| load.latency(requests / 20).await).await;
    rows.extend([("PDB", pdb), ("ZDB", zdb)].map(|(kind, time)| {
        Row::time(format!("One refusal, median, {kind}"), time)
            .against("the apiserver's PDB", apiserver)
            .target(Target::Better(10.0))
    }));
    rows
}

/// Each request has a service account token that nobody has seen, so zonegate must ask for its rights.
pub async fn of_new_callers(stages: &mut Stages) -> Vec<Row> {
    const CALLERS: usize = 500;
    let stage = stages.small().await;
    let ns = stage.namespace("callers").await;
    spend(&ns, "web", 30, manifests::pdb).await;
    ns.admin.post(&ns.path("serviceaccounts"), &json!({"metadata": {"name": "drainer"}})).await.ok();
    ns.allow(&format!("system:serviceaccount:{}:drainer", ns.name), &["create"], &["pods/eviction"]).await;
    Load::refusal(&stage.gate.client("alice"), &ns, "web-1", "pdb/web").await;

    let mint = async |_| {
        let request = ns.admin.post(&ns.path("serviceaccounts/drainer/token"), &json!({"spec": {}})).await.ok();
        format!("Bearer {}", request["status"]["token"].as_str().unwrap())
    };
    let servers = [stage.gate.anonymous().with_http2(), stage.cluster.anonymous().with_http2()];
    let [through, direct] = in_turns(3, &servers, async |server: &Client| {
        let tokens: Vec<_> = stream::iter(0..CALLERS).map(mint).buffer_unordered(16).collect().await;
        let ask = async |token| {
            let request = Request::post(ns.path("pods/web-1/eviction")).header("content-type", "application/json");
            let request = request.header("authorization", token).body(eviction(&ns, "web-1").into());
            let reply = server.open(request.unwrap()).await.unwrap().collect().await.unwrap().to_bytes();
            assert!(String::from_utf8_lossy(&reply).contains("disruption budget"), "{reply:?}");
        };
        timed(stream::iter(tokens).for_each_concurrent(32, ask)).await.0
    })
    .await;
    vec![Row::time(format!("First refusals of {CALLERS} new callers, 32 at a time"), through).against("direct", direct)]
}
