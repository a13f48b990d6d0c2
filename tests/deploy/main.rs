//! What is shipped beside the binary: the chart, the manifests, the dashboard and the generated references.

mod chart;
mod generated;
mod idle;
mod install;
mod monitoring;
mod release;
mod scope;
mod upgrade;

use std::path::{Path, PathBuf};
use std::process::Command;

use harness::manifests::statefulset;
use harness::{Client, Cluster, Namespace, Stage, command, eventually, program};

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");
const CHART: &str = "deploy/helm/zonegate";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn helm(args: &[&str]) -> Command {
    let mut helm = command(program("helm"));
    helm.current_dir(repository("")).args(args);
    helm
}

/// `helm template`, as for the oldest Kubernetes that is supported.
fn template(values: &str) -> Command {
    helm(&["template", "zonegate", CHART, "--namespace=zonegate", "--kube-version=1.30.0", "--set", values])
}

/// Shows that a drain by `caller` waits for another zone, and then finishes.
async fn assert_gates_a_drain(cluster: &Cluster, caller: &Client) -> Namespace {
    let ns = cluster.namespace("shop").await;
    ns.run(statefulset("web", 6)).await;
    ns.zdb("web", 0).await;
    eventually("the budget is guarded", async || caller.dry_evict(&ns.name, "web-0").await.code == 429).await;
    ns.zdb("web", 2).await;
    let referee = ns.referee("app=web", 2).await;
    ns.hold(Stage::Readiness);
    eventually("zone a goes", async || caller.evict(&ns.name, "web-0").await.code == 201).await;
    let refusal = caller.evict(&ns.name, "web-1").await;
    assert!(refusal.code == 429 && refusal.message().contains("zone a is disrupted"), "{refusal}");

    let drain = caller.spawn_kubectl(&["drain", &ns.node("b", 0)]);
    eventually("the drain has begun", async || drain.log().contains("evicting pod")).await;
    ns.release(Stage::Readiness);
    assert!(drain.wait().await.success(), "{}", drain.log());
    assert_eq!(referee.finish().await.turns, ["a", "b"]);
    ns.await_available("web", 6).await;
    ns
}
