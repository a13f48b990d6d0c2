//! Disruptions that go straight to the apiserver, which asks zonegate's webhook.

mod evictions;
mod outage;
mod protect;
mod rollouts;

use harness::WEBHOOK_CONFIGURATION as CONFIGURATION;
use harness::{Cluster, Namespace, Options, Reply, Stage, Value, Zonegate, eventually, json, manifests};
use tokio::sync::OnceCell;

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");

/// A cluster whose controllers have their own identities, as in production, with the webhook installed.
async fn start() -> (Cluster, Zonegate) {
    let flags = vec!["--use-service-account-credentials".into()];
    let cluster = Cluster::start(Options { controller_manager_flags: flags, ..Options::default() }).await;
    let gate = cluster.zonegate(BIN).webhook().start().await;
    (cluster, gate)
}

async fn shared() -> &'static (Cluster, Zonegate) {
    static SHARED: OnceCell<(Cluster, Zonegate)> = OnceCell::const_new();
    SHARED.get_or_init(start).await
}

/// Runs a workload named `web` under a budget, and waits until the apiserver asks the webhook about it.
async fn guarded(cluster: &Cluster, name: &str, workload: Value, max_unavailable: u32, protect: &[&str]) -> Namespace {
    let ns = cluster.namespace(name).await;
    ns.run(workload).await;
    guard(&ns, max_unavailable, protect).await;
    ns
}

async fn guard(ns: &Namespace, max_unavailable: u32, protect: &[&str]) {
    let zdb = |max| manifests::merge(manifests::zdb("web", max), json!({"spec": {"protect": protect}}));
    // Only the webhook can refuse here, so a refusal shows that zonegate has counted the pods under this budget.
    ns.budget(zdb(0)).await;
    ns.await_webhook().await;
    let pod = ns.pods_in("web", "a").await.remove(0);
    let answers = async |code| ns.admin.dry_evict(&ns.name, &pod).await.code == code;
    eventually("the webhook guards the namespace", async || answers(429).await).await;
    ns.budget(zdb(max_unavailable)).await;
    eventually("the budget opens", async || answers(201).await).await;
}

/// Takes a pod of zone a down until [`Stage::Readiness`] is released.
async fn hold_zone_a(ns: &Namespace) {
    ns.hold(Stage::Readiness);
    let reply = ns.admin.evict(&ns.name, &ns.pods_in("web", "a").await[0]).await;
    assert_eq!(reply.code, 201, "{reply}");
}

async fn grants(ns: &Namespace) -> Vec<Value> {
    ns.get("zdb/web").await["status"]["grants"].as_array().cloned().unwrap_or_default()
}

#[track_caller]
fn assert_waits(reply: &Reply) {
    assert_eq!((reply.code, reply.header("retry-after")), (429, None), "{reply}");
    assert!(reply.message().contains("disruption budget. zdb/web: "), "{reply}");
    assert_eq!(reply.json()["reason"], "TooManyRequests");
    assert_eq!(reply.json()["details"]["causes"][0]["reason"], "DisruptionBudget");
}
