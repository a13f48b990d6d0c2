//! Each input to "allow", changed behind a frozen watch.

use std::time::Duration;

use fastrand::Rng;
use harness::{Cluster, Namespace, Options, Reply, Stage, ZONE_LABEL, Zonegate, eventually, json, manifests, pod};

use crate::link::{Link, Trouble};

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");

/// Three pods, one in each zone, and a replica whose watches can be frozen.
struct Fixture {
    ns: Namespace,
    zonegate: Zonegate,
    link: Link,
    _cluster: Cluster,
}

impl Fixture {
    async fn start() -> Self {
        let cluster = Cluster::start(Options::default()).await;
        cluster.install_crds(BIN, &["--nhc"]).await;
        let link = Link::start(&cluster, Rng::with_seed(1)).await;
        let client = link.relay.client.with_token(&harness::token("zonegate"));
        let ns = cluster.namespace("stale").await;
        ns.run(manifests::statefulset("web", 3)).await;
        let zonegate = cluster.zonegate(BIN).kubeconfig(client.kubeconfig()).start().await;
        Self { ns, zonegate, link, _cluster: cluster }
    }

    fn freeze(&self, resource: &'static str) {
        self.link.suffer(Trouble::Freeze, resource, Duration::from_secs(600));
    }

    async fn evict(&self, pod: &str) -> Reply {
        self.zonegate.admin().evict(&self.ns.name, pod).await
    }

    /// Waits until the replica's view gives `code` for `pod`.
    async fn await_dry_run(&self, pod: &str, code: u16) {
        let has_code = async || self.zonegate.admin().dry_evict(&self.ns.name, pod).await.code == code;
        eventually(&format!("a dry run for {pod} gets {code}"), has_code).await;
    }

    async fn get_node(&self, name: &str) -> String {
        pod::node(&self.ns.get(&format!("pods/{name}")).await).unwrap().into()
    }

    /// Reports that the node of `pod`, or no node, is under repair.
    async fn set_repair(&self, pod: Option<&str>) {
        let template = json!({"apiVersion": "example.com/v1", "kind": "RebootTemplate", "namespace": "x", "name": "x"});
        let spec = json!({"selector": manifests::selector("none"), "remediationTemplate": template});
        let check = manifests::object("remediation.medik8s.io/v1alpha1", "NodeHealthCheck", "check", spec);
        let admin = &self.ns.admin;
        admin.apply(&check).await;
        let in_flight = match pod {
            Some(pod) => json!({self.get_node(pod).await: "2020-01-01T00:00:00Z"}),
            None => json!(null),
        };
        let status = json!({"status": {"inFlightRemediations": in_flight}});
        admin.patch(&(admin.path_of(&check).await + "/status"), &status).await.ok();
    }
}

#[track_caller]
fn assert_refused(reply: &Reply, expected: &str) {
    assert!(reply.code == 429 && reply.message().contains(expected), "{reply}");
}

#[tokio::test]
async fn a_repair_that_has_begun_unseen_closes_the_other_zones() {
    let fixture = Fixture::start().await;
    fixture.ns.zdb("web", 1).await;
    fixture.freeze("/nodehealthchecks");
    fixture.set_repair(Some("web-0")).await;
    assert_refused(&fixture.evict("web-1").await, "which is under repair");
}

#[tokio::test]
async fn a_repair_that_has_ended_unseen_does_not_let_a_ready_pod_pass_free() {
    let fixture = Fixture::start().await;
    fixture.ns.zdb("web", 1).await;
    fixture.set_repair(Some("web-0")).await;
    fixture.await_dry_run("web-1", 429).await;
    fixture.freeze("/nodehealthchecks");
    fixture.set_repair(None).await;
    fixture.ns.set_ready("web-1", false).await;
    assert_refused(&fixture.evict("web-0").await, "zdb/web: zone");
    assert!(pod::is_available(&fixture.ns.get("pods/web-0").await));
}

#[tokio::test]
async fn a_node_that_was_deleted_unseen_closes_the_other_zones() {
    let fixture = Fixture::start().await;
    fixture.ns.zdb("web", 1).await;
    fixture.freeze("/nodes");
    fixture.ns.admin.delete(&format!("/api/v1/nodes/{}", fixture.get_node("web-0").await)).await.ok();
    assert_refused(&fixture.evict("web-1").await, "which no longer exists");
}

#[tokio::test]
async fn a_ready_pod_on_a_node_that_is_still_unseen_does_not_pass_free() {
    let fixture = Fixture::start().await;
    let ns = &fixture.ns;
    ns.zdb("web", 1).await;
    fixture.freeze("/nodes");
    ns.add_node("new", json!({ZONE_LABEL: "b"})).await;
    ns.run(manifests::merge(manifests::pod("extra", "web"), json!({"spec": {"nodeName": "new"}}))).await;
    ns.set_ready("web-0", false).await;
    fixture.await_dry_run("web-1", 429).await;
    assert_refused(&fixture.evict("extra").await, "zone a is disrupted");
}

#[tokio::test]
async fn a_budget_that_was_created_unseen_is_not_taken_for_absent() {
    let fixture = Fixture::start().await;
    fixture.freeze("/zonedisruptionbudgets");
    fixture.ns.apply(manifests::zdb("web", 0)).await;
    assert_refused(&fixture.evict("web-0").await, "zdb/web");
}

#[tokio::test]
async fn a_budget_whose_dry_run_has_ended_unseen_lets_nothing_through() {
    let fixture = Fixture::start().await;
    fixture.ns.budget(manifests::merge(manifests::zdb("web", 0), json!({"spec": {"dryRun": true}}))).await;
    fixture.freeze("/zonedisruptionbudgets");
    fixture.ns.patch("zdb/web", json!({"spec": {"dryRun": false}})).await;
    assert_refused(&fixture.evict("web-0").await, "zdb/web");
}

#[tokio::test]
async fn a_pod_that_was_labelled_unseen_is_covered() {
    let fixture = Fixture::start().await;
    fixture.ns.run(manifests::pod("extra", "other")).await;
    fixture.ns.zdb("web", 1).await;
    fixture.ns.hold(Stage::Readiness);
    fixture.ns.set_ready("web-0", false).await;
    fixture.ns.set_ready("web-1", false).await;
    fixture.await_dry_run("web-2", 429).await;
    fixture.freeze("/pods");
    fixture.ns.patch("pods/extra", json!({"metadata": {"labels": {"app": "web"}}})).await;
    assert_refused(&fixture.evict("extra").await, "is disrupted");
}
