//! The commands, run as a user would run them, against a real control plane.

mod check;
mod credentials;
mod drain;
mod drain_inputs;
mod drain_leftovers;
mod generated;
mod http_server;
mod kubeconfigs;
mod plan;
mod proxies;
mod reading;
mod usage;

use std::process::Command;

use harness::{
    Client, Cluster, Namespace, Output, Process, Value, Zonegate, command, eventually, json, manifests, pod,
};

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");

/// The exit code of a command whose answer is no.
const NO: i32 = 3;

async fn shared() -> (&'static Cluster, &'static Zonegate) {
    harness::shared(BIN).await
}

/// A namespace with nine pods of `web` under a ZDB of 2. `web-0`, `web-3` and `web-6` are in zone a.
async fn web(name: &str) -> Namespace {
    let ns = shared().await.0.namespace(name).await;
    ns.run(manifests::statefulset("web", 9)).await;
    ns.zdb("web", 2).await;
    ns
}

/// Runs a workload on the first node of each zone alone.
async fn run_on_first_nodes(ns: &Namespace, workload: Value) {
    for cordoned in [true, false] {
        for zone in harness::ZONES {
            ns.cordon(&ns.node(zone, 1), cordoned).await;
        }
        ns.run(workload.clone()).await;
    }
}

/// `line` is split at its spaces.
fn zonegate(caller: &Client, line: &str) -> Command {
    let mut zonegate = command(BIN);
    zonegate.args(line.split(' ')).arg("--kubeconfig").arg(caller.kubeconfig());
    zonegate
}

async fn run(caller: &Client, line: &str) -> Output {
    harness::run(zonegate(caller, line)).await
}

/// As `admin`, in one namespace.
async fn run_in(ns: &Namespace, line: &str) -> Output {
    run(&ns.admin, &format!("{line} -n {}", ns.name)).await
}

async fn json_in(ns: &Namespace, line: &str) -> Value {
    let output = run_in(ns, &format!("{line} -o json")).await;
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

/// Both outputs, with each run of white space as one space.
fn words(output: &Output) -> String {
    [&*output.stdout, &output.stderr].join(" ").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(output: &Output, code: i32, phrases: &[&str]) {
    let missing: Vec<_> = phrases.iter().filter(|phrase| !words(output).contains(**phrase)).collect();
    let Output { status, stdout, stderr } = output;
    assert!(status.code() == Some(code) && missing.is_empty(), "{status}, lacking {missing:?}:\n{stdout}{stderr}");
}

/// For what a controller has yet to catch up with.
async fn await_says(ns: &Namespace, line: &str, phrase: &str) -> Output {
    eventually(&format!("`{line}` says {phrase:?}"), async || {
        let output = run_in(ns, line).await;
        if words(&output).contains(phrase) { Ok(output) } else { Err(output) }
    })
    .await
}

async fn await_log(process: &Process, phrase: &str) {
    eventually(phrase, async || if process.log().contains(phrase) { Ok(()) } else { Err(process.log()) }).await;
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn named(mut object: Value, name: &str) -> Value {
    object["metadata"]["name"] = json!(name);
    object
}

/// Makes a pod unready since long ago.
async fn break_long_ago(ns: &Namespace, pod: &str) {
    let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    ns.patch(&format!("pods/{pod}/status"), json!({"status": {"conditions": [condition]}})).await;
}

async fn is_cordoned(ns: &Namespace, node: &str) -> bool {
    ns.admin.get(&format!("/api/v1/nodes/{node}")).await.ok()["spec"]["unschedulable"] == true
}
