//! After real drains, an idle zonegate writes nothing but its Lease, by the apiserver's audit log.

use std::time::Duration;

use futures_util::future::join_all;
use harness::manifests::{self, merge, statefulset};
use harness::{Cluster, Namespace, Options, Value, ZONES, background, eventually, free_port, json};
use tokio::time::sleep;

use crate::release::{ACCOUNT, Container, Release, WEBHOOKS, items, make_protecting_budget, wait_until_guarded};
use crate::scope::{add_foreign_term, has_foreign_term};

const IDLE_WINDOW: Duration = Duration::from_secs(30);
/// Status and Events follow the last disruption asynchronously. The window starts after this long without a write.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

async fn start_audited_cluster() -> Cluster {
    Cluster::start(Options { audit: true, ..Options::default() }).await
}

/// The verb and URI of each write that zonegate attempts in the next `window`, and the count of its Lease writes.
async fn record_writes(cluster: &Cluster, window: Duration) -> (Vec<String>, usize) {
    let start_index = cluster.audit_log().len();
    sleep(window).await;
    let events = cluster.audit_log().split_off(start_index);
    let is_read = |event: &Value| ["get", "list", "watch"].iter().any(|verb| event["verb"] == *verb);
    let is_lease =
        |event: &&Value| event["objectRef"]["resource"] == "leases" && event["objectRef"]["namespace"] == "zonegate";
    let writes = events.iter().filter(|event| event["user"]["username"] == ACCOUNT && !is_read(event));
    let (lease_writes, others): (Vec<_>, Vec<_>) = writes.partition(is_lease);
    (others.iter().map(|event| format!("{} {}", event["verb"], event["requestURI"])).collect(), lease_writes.len())
}

async fn assert_idle(cluster: &Cluster, scenario: &str) {
    eventually(&format!("zonegate stops writing {scenario}"), async || {
        let (writes, _) = record_writes(cluster, QUIET_PERIOD).await;
        writes.first().map_or(Ok(()), |first| Err(format!("{} writes, such as {first}", writes.len())))
    })
    .await;
    let (writes, lease_write_count) = record_writes(cluster, IDLE_WINDOW).await;
    assert!(writes.is_empty(), "idle writes {scenario}: {writes:#?}");
    assert!(lease_write_count > 0, "no replica leads {scenario}");
}

/// Drains one node in each zone at once, straight at the apiserver.
async fn assert_drains_take_turns(cluster: &Cluster) -> Namespace {
    let ns = cluster.namespace("shop").await;
    ns.run(statefulset("web", 12)).await;
    ns.zdb("web", 0).await;
    wait_until_guarded(&ns).await;
    ns.zdb("web", 2).await;
    let referee = ns.referee("app=web", 2).await;
    let drains = ZONES.map(|zone| ns.admin.spawn_kubectl(&["drain", &ns.node(zone, 0)]));
    join_all(drains.iter().map(async |drain| assert!(drain.wait().await.success(), "{}", drain.log()))).await;
    ns.await_available("web", 12).await;
    let tally = referee.finish().await;
    assert_eq!(tally.losses, 6);
    assert!(ZONES.iter().all(|zone| tally.turns.iter().any(|turn| turn == zone)), "{tally:?}");
    eventually("the grants close", async || ns.get("zdb/web").await["status"]["grants"][0].is_null()).await;
    ns
}

/// Adds one workload with a budget of each kind, in the namespace `kinds`.
async fn create_budget_of_each_kind(cluster: &Cluster) {
    let ns = cluster.namespace("kinds").await;
    let with_spec = |app, spec| merge(manifests::zdb(app, 1), json!({"spec": spec}));
    let waivers = json!([{"pod": "waived-0", "until": "2099-01-01T00:00:00Z", "reason": "lost disk"}]);
    for budget in [
        manifests::zdb("percent", "50%"),
        manifests::zdb("closed", 0),
        manifests::zdb("invalid", "many"),
        manifests::zdb("degraded", 1),
        make_protecting_budget("protected", 1),
        with_spec("dry-run", json!({"dryRun": true})),
        with_spec("settling", json!({"settleTime": "1h"})),
        with_spec("waived", json!({"waivers": waivers})),
        with_spec("no-zone", json!({"topologyKey": "example.com/rack"})),
        manifests::pdb("pdb-only", 1),
    ] {
        ns.run(statefulset(harness::pod::name(&budget), 3)).await;
        ns.budget(budget).await;
    }
    ns.pdb("percent", 1).await;
    ns.zdb("no-pods", 1).await;
    ns.run(manifests::deployment("deployment", 3)).await;
    ns.zdb("deployment", 1).await;
    for pod in ["degraded-0", "waived-0"] {
        ns.set_ready(pod, false).await;
    }
}

#[tokio::test]
async fn default_install_is_idle_without_budgets_and_with_every_kind() {
    let cluster = start_audited_cluster().await;
    let release = Release::new(&cluster).await;
    release.upgrade(&[]).await;
    let _leader = release.start_leader().await;
    let _followers = join_all([free_port(), free_port()].map(|port| Container::start(&cluster, port))).await;
    assert_idle(&cluster, "with no budget").await;

    create_budget_of_each_kind(&cluster).await;
    assert_drains_take_turns(&cluster).await;
    assert_idle(&cluster, "with every kind of budget").await;
}

/// Adds a finished rollout, and a NodeHealthCheck whose nodes are healthy.
async fn create_rollout_and_health_check(ns: &Namespace) {
    ns.run(manifests::on_delete("db", 3)).await;
    ns.apply(manifests::zau("db", json!({"maxUnavailable": 1}))).await;
    ns.patch("statefulsets/db", json!({"spec": {"template": {"metadata": {"labels": {"release": "2"}}}}})).await;
    eventually("the rollout finishes", async || {
        let status = ns.get("statefulsets/db").await["status"].take();
        status["observedGeneration"] == 2 && status["currentRevision"] == status["updateRevision"]
    })
    .await;

    let (group, checks) = ("repair.example.com", "remediation.medik8s.io/v1alpha1");
    for kind in ["Reboot", "RebootTemplate"] {
        ns.admin.apply(&manifests::open_crd(group, "v1", kind, "Namespaced")).await;
    }
    // No controller aggregates roles here, so this stands for the remediator's own.
    let rules = json!([{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]);
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/zonegate-remediators";
    ns.admin.patch(role, &json!({"rules": rules})).await.ok();
    let version = format!("{group}/v1");
    ns.apply(manifests::object(&version, "RebootTemplate", "standard", json!({"template": {"spec": {}}}))).await;
    let template = json!({"apiVersion": version, "kind": "RebootTemplate", "namespace": ns.name, "name": "standard"});
    let selector = json!({"matchExpressions": [{"key": harness::ZONE_LABEL, "operator": "Exists"}]});
    let spec = json!({"selector": selector, "remediationTemplate": template});
    ns.admin.apply(&manifests::object(checks, "NodeHealthCheck", "workers", spec)).await;
    eventually("the check is enabled", async || {
        let status = ns.admin.get(&format!("/apis/{checks}/nodehealthchecks/workers")).await.ok()["status"].take();
        if status["phase"] == "Enabled" && status["healthyNodes"] == 6 { Ok(()) } else { Err(status) }
    })
    .await;
}

#[tokio::test]
async fn every_controller_is_idle_also_beside_a_selector_editor() {
    let cluster = start_audited_cluster().await;
    let release = Release::new(&cluster).await;
    release.upgrade(&["--set=controllers={zdb,zau,nhc}"]).await;
    let _leader = release.start_leader().await;
    let ns = assert_drains_take_turns(&cluster).await;
    create_rollout_and_health_check(&ns).await;
    assert_idle(&cluster, "with every controller").await;

    let admin = release.admin.clone();
    let _editor = background(async move {
        loop {
            add_foreign_term(&admin).await;
            sleep(Duration::from_millis(100)).await;
        }
    });
    wait_until_guarded(&release.create_closed_namespace("bank").await).await;
    assert_idle(&cluster, "beside a controller that edits the selectors").await;
    assert!(items(&release.admin.get(WEBHOOKS).await.ok()["webhooks"]).all(has_foreign_term));
}
