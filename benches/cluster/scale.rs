//! What a cluster's size costs: memory, the time to start, and writes while nothing happens.

use std::time::Duration;

use bytes::Bytes;
use harness::{Client, Options, PATIENCE, eventually_within, manifests};
use prost::Message;

use crate::{
    fleet::{self, Fleet, LARGE, LARGEST, LOADING},
    measure::{cpu, in_turns, peak_memory, promptly, timed},
    passing::discard,
    row::{MIB, Row, Target, Unit},
    stages::{Stage, Stages},
};

/// The time that the controllers are given to list what they watch.
const CONTROLLERS_START: Duration = Duration::from_secs(5);

/// Waits until zonegate leads and judges the fleet's last pod, then scrapes its metrics as Prometheus would.
pub async fn use_fully(stage: &Stage, fleet: &Fleet) {
    // One that was killed holds the Lease for a while, and only a leader has the controllers' watches.
    let leads = |log: String| log.rsplit(" starting ").next().is_some_and(|run| run.contains(" leading "));
    eventually_within(LOADING, "zonegate leads", async || leads(stage.gate.log())).await;
    tokio::time::sleep(CONTROLLERS_START).await;
    let (namespace, pod) = (fleet::namespace_of(fleet.apps - 1), fleet::app(fleet.apps - 1) + "-29");
    eventually_within(LOADING, "zonegate judges the last pod", async || {
        let reply = stage.gate.admin().dry_evict(&namespace, &pod).await;
        if reply.code == 201 { Ok(()) } else { Err(reply) }
    })
    .await;
    eventually_within(LOADING, "every budget is counted", async || {
        stage.gate.metrics().await.sum("zdb_status_current_healthy", &[]) == fleet.pods() as f64
    })
    .await;
    for _ in 0..3 {
        stage.gate.metrics().await;
    }
}

async fn pod_size(stage: &Stage) -> String {
    let path = format!("/api/v1/namespaces/{}/pods/{}-0", fleet::namespace_of(0), fleet::app(0));
    format!("{:.1} KB", stage.cluster.admin().get(&path).await.body.len() as f64 / 1e3)
}

pub async fn memory(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.large().await;
    stage.gate.restart().await;
    use_fully(stage, &LARGE).await;
    let row = Row::new(
        format!("Peak memory, 15,000 pods of {}, 500 ZDBs", pod_size(stage).await),
        Unit::Bytes,
        peak_memory(&stage.gate),
    );
    vec![row.against("AWS's controller, recorded earlier", 388.0 * MIB).target(Target::AtMost(39.0 * MIB))]
}

/// Needs about 12 GiB, for the apiserver and etcd.
pub async fn largest(stages: &mut Stages) -> Vec<Row> {
    stages.clear();
    let stage = LARGEST.build(&stages.binary).await;
    use_fully(&stage, &LARGEST).await;
    let before = peak_memory(&stage.gate);
    let relists =
        || stage.gate.log().lines().filter(|line| line.contains("watching") && line.contains("\"pods\"")).count();
    let earlier = relists();
    stage.cluster.restart_apiserver().await;
    eventually_within(LOADING, "zonegate has listed the pods again", async || relists() > earlier).await;
    use_fully(&stage, &LARGEST).await;
    let work = "Peak memory, 150,000 pods, 5,000 nodes, 5,000 ZDBs, through a relist";
    let note = format!("pods of {}; {} before the relist", pod_size(&stage).await, Unit::Bytes.show(before));
    vec![Row::new(work, Unit::Bytes, peak_memory(&stage.gate)).note(note).target(Target::AtMost(128.0 * MIB))]
}

/// Reads all pods in pages of 500, and of each page only its token for the next.
async fn discard_pages(caller: &Client) {
    #[derive(Message)]
    struct Envelope {
        #[prost(message, required, tag = "2")]
        list: List,
    }
    #[derive(Message)]
    struct List {
        #[prost(message, required, tag = "1")]
        meta: Meta,
    }
    #[derive(Message)]
    struct Meta {
        #[prost(string, tag = "3")]
        next: String,
    }
    let mut next = String::new();
    loop {
        let page: Bytes = caller.get(&format!("/api/v1/pods?limit=500&continue={next}")).await.body;
        next = Envelope::decode(page.slice(b"k8s\0".len()..)).expect("a list").list.meta.next;
        if next.is_empty() {
            return;
        }
    }
}

pub async fn start(stages: &mut Stages) -> Vec<Row> {
    enum Reader {
        Zonegate,
        Paged,
        Whole,
    }
    let stage = stages.large().await;
    let caller = stage.cluster.admin().with_header("accept", "application/vnd.kubernetes.protobuf");
    let is_ready = async || stage.gate.probes.try_get("/readyz").await.is_ok_and(|reply| reply.code == 200);
    let [paged, whole, zonegate] = in_turns(7, &[Reader::Paged, Reader::Whole, Reader::Zonegate], async |reader| {
        stage.gate.kill();
        let read = async {
            match reader {
                Reader::Zonegate => {
                    stage.gate.respawn();
                    promptly("zonegate is ready", PATIENCE, is_ready).await;
                }
                Reader::Paged => discard_pages(&caller).await,
                Reader::Whole => assert!(discard(&caller, "/api/v1/pods").await > 1000 * LARGE.pods()),
            }
        };
        timed(read).await.0
    })
    .await;
    let note = format!("the list in one piece takes {}", Unit::Seconds.show(whole.as_secs_f64()));
    let row = Row::time("Start to ready, 15,000 pods", zonegate).note(note);
    vec![row.against("reading the same pages", paged).target(Target::Within(1.5))]
}

pub async fn idle(stages: &mut Stages) -> Vec<Row> {
    const IDLE: Duration = Duration::from_secs(25);
    stages.clear();
    let stage = Stage::start(&stages.binary, Options { audit: true, ..Options::default() }).await;
    let ns = stage.namespace("idle").await;
    ns.run(manifests::statefulset("web", 30)).await;
    ns.zdb("web", 10).await;
    ns.pdb("web", 10).await;
    tokio::time::sleep(Duration::from_secs(2)).await;

    let (seen, before) = (stage.cluster.audit_log().len(), cpu(&stage.gate));
    tokio::time::sleep(IDLE).await;
    let spent = cpu(&stage.gate) - before;
    let log = stage.cluster.audit_log();
    let own = log[seen..].iter().filter(|event| event["user"]["username"] == "zonegate");
    let writes = own.filter(|event| !["get", "list", "watch"].iter().any(|verb| event["verb"] == *verb));
    let (lease, others): (Vec<_>, Vec<_>) = writes.partition(|event| event["objectRef"]["resource"] == "leases");
    assert!(!lease.is_empty(), "the audit log misses zonegate's writes");
    vec![
        Row::new(format!("Writes in {IDLE:?} of idleness, but for the Lease"), Unit::Count, others.len() as f64)
            .target(Target::AtMost(0.0)),
        Row::time("CPU for each idle second", spent.div_f64(IDLE.as_secs_f64())),
    ]
}
