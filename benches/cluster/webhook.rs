//! What the webhook costs requests that go straight to the apiserver, installed as the chart installs it.

use harness::{Options, Stage::Termination, eventually, json, manifests};

use crate::{
    load::Load,
    measure::{in_turns, timed},
    refusals::spend,
    row::{Row, Target, Unit},
    stages::{Stage, Stages},
};

/// How often the apiserver has called zonegate's webhooks for this operation, by its own count.
async fn calls(stage: &Stage, operation: &str) -> f64 {
    let metrics = harness::Metrics { text: stage.cluster.admin().get("/metrics").await.text() };
    metrics.sum("apiserver_admission_webhook_request_total", &[("operation", operation)])
}

pub async fn costs(stages: &mut Stages) -> Vec<Row> {
    const DELETES: usize = 41;
    const UPDATES: usize = 301;
    stages.clear();
    let stage = &Stage::start(&stages.binary, Options::default()).await;
    let [_, caller] = stage.callers();
    let (guarded, plain) = (stage.namespace("guarded").await, stage.namespace("plain").await);
    let sides = [&guarded, &plain];
    for ns in sides {
        ns.run(manifests::statefulset("web", 3 * DELETES as u32)).await;
        ns.hold(Termination);
    }
    let protect = json!({"spec": {"protect": ["Delete", "InPlaceUpdate"]}});
    guarded.budget(manifests::merge(manifests::zdb("web", DELETES), protect)).await;
    spend(&guarded, "spent", 30, manifests::zdb).await;
    spend(&plain, "spent", 30, manifests::pdb).await;
    guarded.await_webhook().await;

    let loads = [
        Load::refusal(&caller, &guarded, "spent-1", "zdb/spent").await,
        Load::refusal(&caller, &plain, "spent-1", "budget spent").await,
    ];
    let [zdb, pdb] = in_turns(3, &loads, async |load| load.rate(2_000).await).await;
    let refusals =
        Row::new("Refusals a second through the webhook", Unit::PerSecond, zdb).against("the apiserver's PDB", pdb);

    let mut count = 0;
    let [with, without] = in_turns(UPDATES, &sides, async |ns| {
        count += 1;
        let patch = json!({"status": {"message": count.to_string()}});
        let (time, reply) = timed(caller.patch(&ns.path("pods/web-1/status"), &patch)).await;
        reply.ok();
        time
    })
    .await;
    let update = Row::time("A pod status update, median, webhook on", with).against("no webhook", without);
    let called =
        Row::new(format!("Webhook calls for {UPDATES} status updates"), Unit::Count, calls(stage, "UPDATE").await);

    let mut ordinals = (0..).step_by(3).flat_map(|ordinal| [ordinal; 2]);
    let [with, without] = in_turns(DELETES, &sides, async |ns| {
        let (time, reply) = timed(caller.delete(&ns.path(&format!("pods/web-{}", ordinals.next().unwrap())))).await;
        reply.ok();
        time
    })
    .await;
    let delete = Row::time("A pod delete that takes a grant, median", with).against("no webhook", without);
    assert_eq!(guarded.get("zdb/web").await["status"]["grants"].as_array().map(Vec::len), Some(DELETES));

    guarded.release(Termination);
    eventually("the grants close", async || guarded.get("zdb/web").await["status"]["grants"][0].is_null()).await;
    vec![refusals, delete, update, called.target(Target::AtMost(0.0))]
}
