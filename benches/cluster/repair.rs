//! Node repair among 5,000 nodes: what their status updates cost, and how promptly a repair starts.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use harness::{Cluster, Options, PATIENCE, Value, background, json, manifests};
use k8s_openapi::jiff::Timestamp;

use crate::{
    fleet::node,
    measure::{cpu, promptly, timed},
    row::{Row, Target},
    stages::Stages,
};

const NODES: usize = 5_000;
/// Kubelets report an unchanged status every five minutes, which would be 17 a second.
const UPDATES_PER_SECOND: u32 = 100;
const DURATION: Duration = Duration::from_secs(2);
const CHECK: &str = "/apis/remediation.medik8s.io/v1alpha1/nodehealthchecks/all";

fn conditions(ready: &str, since: Timestamp) -> Value {
    let all = [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", ready)];
    json!(all.map(|(kind, status)| json!({
        "type": kind, "status": status, "reason": "KubeletReports", "message": "the kubelet is posting its status",
        "lastTransitionTime": format!("{since:.0}"), "lastHeartbeatTime": format!("{:.0}", Timestamp::now()),
    })))
}

async fn add_node(cluster: &Cluster, index: usize) {
    let mut labels: Value = (0..14).map(|n| (format!("example.com/label-{n}"), "value")).collect();
    labels["kubernetes.io/hostname"] = json!(node(index));
    let image = |n| json!({"names": [format!("example.com/app-{n}@sha256:{n:064}")], "sizeBytes": 100_000_000});
    let status = json!({"conditions": conditions("True", Timestamp::UNIX_EPOCH), "images": (0..20).map(image).collect::<Value>()});
    let object = json!({"metadata": {"name": node(index), "labels": labels}, "status": status});
    cluster.admin().post("/api/v1/nodes", &object).await.ok();
}

async fn report(admin: &harness::Client, index: usize, ready: &str, since: Timestamp) {
    let patch = json!({"status": {"conditions": conditions(ready, since)}});
    admin.patch(&format!("/api/v1/nodes/{}/status", node(index)), &patch).await.ok();
}

pub async fn among_many_nodes(stages: &mut Stages) -> Vec<Row> {
    stages.clear();
    let cluster = Cluster::start(Options::default()).await;
    let admin = cluster.admin();
    cluster.install_crds(&stages.binary, &["--nhc"]).await;
    for kind in ["Reboot", "RebootTemplate"] {
        admin.apply(&manifests::open_crd("example.com", "v1", kind, "Namespaced")).await;
    }
    admin.apply(&manifests::object("example.com/v1", "RebootTemplate", "standard", json!({"template": {}}))).await;
    let spec = json!({
        "selector": {"matchLabels": {"example.com/label-0": "value"}},
        "unhealthyConditions": [{"type": "Ready", "status": "False", "duration": format!("{DURATION:?}")}],
        "remediationTemplate": {"apiVersion": "example.com/v1", "kind": "RebootTemplate", "namespace": "default", "name": "standard"},
    });
    admin.apply(&manifests::object("remediation.medik8s.io/v1alpha1", "NodeHealthCheck", "all", spec)).await;
    cluster.stop_all_but_etcd();
    cluster.restart_apiserver().await;
    stream::iter(0..NODES).for_each_concurrent(8, |index| add_node(&cluster, index)).await;
    let gate = cluster.zonegate(&stages.binary).args(["--controllers", "zdb,nhc"]).start().await;
    let healthy = async || admin.get(CHECK).await.ok()["status"]["healthyNodes"].clone();
    promptly("all nodes are counted", PATIENCE, async || healthy().await == NODES).await;

    let failures = 5;
    let (sent, updates) = tokio::sync::watch::channel(0);
    let kubelets = admin.clone();
    let _heartbeats = background(async move {
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / UPDATES_PER_SECOND);
        for index in (failures..NODES).cycle() {
            ticks.tick().await;
            report(&kubelets, index, "True", Timestamp::UNIX_EPOCH).await;
            sent.send_modify(|count| *count += 1);
        }
    });
    let before = cpu(&gate);
    let (window, ()) = timed(tokio::time::sleep(Duration::from_secs(10))).await;
    let used = (cpu(&gate) - before).div_f64(window.as_secs_f64());
    let rate = f64::from(*updates.borrow()) / window.as_secs_f64();

    let mut slowest = Duration::ZERO;
    for index in 0..failures {
        let since = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
        report(admin, index, "False", since).await;
        let path = format!("/apis/example.com/v1/namespaces/default/reboots/{}", node(index));
        promptly("the repair starts", PATIENCE, async || admin.get(&path).await.code == 200).await;
        let delay = Timestamp::now().duration_since(since + DURATION);
        slowest = slowest.max(delay.try_into().expect("no repair starts early"));
    }
    assert_eq!(healthy().await, NODES - failures);
    vec![
        Row::time(format!("Processor time each second, 5,000 nodes, {rate:.0} status updates a second"), used)
            .target(Target::AtMost(0.05)),
        Row::time(format!("From a condition's deadline to its remediation, 5,000 nodes, worst of {failures}"), slowest)
            .target(Target::AtMost(1.0)),
    ]
}
