//! The clusters of these tests, and one test's nodes, check and remediator.

use std::ops::Deref;

use harness::{Cluster, Namespace, Options, Value, Zonegate, eventually, json, manifests, pod};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::BIN;

pub const CHECKS: &str = "/apis/remediation.medik8s.io/v1alpha1/nodehealthchecks";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/medik8s-leases/leases";
pub const LONG_AGO: &str = "2020-01-01T00:00:00Z";
pub const GROUP: &str = "repair.example.com";

/// A cluster whose zonegate runs the controller.
pub async fn shared() -> (&'static Cluster, &'static Zonegate) {
    static GATE: OnceCell<Zonegate> = OnceCell::const_new();
    let cluster = Cluster::shared().await;
    let start = async || {
        cluster.install_crds(BIN, &["--nhc"]).await;
        install_remediators(cluster).await;
        cluster.zonegate(BIN).webhook().args(["--controllers", "zdb,nhc"]).start().await
    };
    (cluster, GATE.get_or_init(start).await)
}

/// A cluster for one test at a time, with no NodeHealthCheck CRD, whose zonegate does not run the controller.
pub async fn exclusive() -> (&'static Cluster, &'static Zonegate, MutexGuard<'static, ()>) {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    static GATE: OnceCell<Zonegate> = OnceCell::const_new();
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let cluster = CLUSTER.get_or_init(|| Cluster::start(Options::default())).await;
    let start = async || {
        install_remediators(cluster).await;
        cluster.zonegate(BIN).start().await
    };
    let gate = GATE.get_or_init(start).await;
    uninstall(cluster, "nodehealthchecks.remediation.medik8s.io").await;
    (cluster, gate, turn)
}

pub async fn uninstall(cluster: &Cluster, crd: &str) {
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}");
    eventually(&format!("{crd} is gone"), async || cluster.admin().delete(&path).await.code == 404).await;
}

/// A cluster of the test's own, with an audit log, the CRDs and no zonegate.
pub async fn start_cluster() -> Cluster {
    let cluster = Cluster::start(Options { audit: true, ..Options::default() }).await;
    cluster.install_crds(BIN, &["--nhc"]).await;
    install_remediators(&cluster).await;
    cluster
}

/// Replaces the schema of the NodeHealthCheck CRD with one that stores anything, as a later medik8s CRD stores fields
/// that zonegate's does not describe.
pub async fn open_check_schema(cluster: &Cluster) {
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodehealthchecks.remediation.medik8s.io";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    cluster.admin().patch(path, &json!({"spec": {"versions": [version]}})).await.ok();
    let probe = manifests::object("remediation.medik8s.io/v1alpha1", "NodeHealthCheck", "probe", json!({}));
    let dry_run = format!("{CHECKS}?dryRun=All");
    eventually("the schema takes effect", async || cluster.admin().post(&dry_run, &probe).await.code == 201).await;
}

async fn install_remediators(cluster: &Cluster) {
    for kind in ["Reboot", "RebootTemplate", "Replace", "ReplaceTemplate"] {
        cluster.admin().apply(&manifests::open_crd(GROUP, "v1", kind, "Namespaced")).await;
    }
}

/// A namespace with six nodes, a template of each kind, and a check named after it.
pub struct Site(Namespace);

impl Deref for Site {
    type Target = Namespace;
    fn deref(&self) -> &Namespace {
        &self.0
    }
}

impl Site {
    pub async fn new(cluster: &Cluster, name: &str) -> Self {
        let site = Self(cluster.namespace(name).await);
        for kind in ["Reboot", "Replace"] {
            let template = json!({"metadata": {"labels": {"not": "copied"}}, "spec": {"size": "foo"}});
            site.add_template(kind, "standard", json!({"template": template})).await;
        }
        site
    }

    pub async fn add_template(&self, kind: &str, name: &str, spec: Value) {
        self.apply(manifests::object(&format!("{GROUP}/v1"), &format!("{kind}Template"), name, spec)).await;
    }

    pub fn template(&self, kind: &str) -> Value {
        json!({"apiVersion": format!("{GROUP}/v1"), "kind": format!("{kind}Template"), "namespace": self.name, "name": "standard"})
    }

    /// Reboot, then Replace.
    pub fn escalating(&self) -> Value {
        json!({"remediationTemplate": null, "escalatingRemediations": [
            {"order": 2, "timeout": "2h", "remediationTemplate": self.template("Replace")},
            {"order": 1, "timeout": "1h", "remediationTemplate": self.template("Reboot")},
        ]})
    }

    /// A check that reboots its nodes, with these changes to its spec.
    pub fn check(&self, changes: Value) -> Value {
        let selector = self.node_selector();
        let (key, value) = selector.split_once('=').unwrap();
        let spec = json!({"selector": {"matchLabels": {key: value}}, "remediationTemplate": self.template("Reboot")});
        manifests::object(
            "remediation.medik8s.io/v1alpha1",
            "NodeHealthCheck",
            &self.name,
            manifests::merge(spec, changes),
        )
    }

    pub fn check_path(&self) -> String {
        format!("{CHECKS}/{}", self.name)
    }

    pub async fn status(&self) -> Value {
        self.admin.get(&self.check_path()).await.ok()["status"].take()
    }

    pub async fn await_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || {
            let status = self.status().await;
            if holds(&status) { Ok(status) } else { Err(status.to_string()) }
        })
        .await
    }

    /// Waits until all is well, and no lease is left.
    pub async fn await_rest(&self, nodes: usize) {
        self.await_status("all nodes are healthy", |it| it["healthyNodes"] == nodes && it["observedNodes"] == nodes)
            .await;
        let status = self.status().await;
        assert!(status["unhealthyNodes"].is_null() && status["inFlightRemediations"].is_null(), "{status}");
        let ours = format!("\"NodeHealthCheck-{}\"", self.name);
        eventually("the leases are released", async || !self.admin.get(LEASES).await.text().contains(&ours)).await;
    }

    pub async fn set_node(&self, node: &str, ready: &str, since: &str) {
        let condition = json!({"type": "Ready", "status": ready, "lastTransitionTime": since});
        self.admin
            .patch(&format!("/api/v1/nodes/{node}/status"), &json!({"status": {"conditions": [condition]}}))
            .await
            .ok();
    }

    pub async fn fail(&self, node: &str) {
        self.set_node(node, "Unknown", LONG_AGO).await;
    }

    pub async fn recover(&self, node: &str) {
        self.set_node(node, "True", &now()).await;
    }

    pub fn remedy_path(&self, kind: &str, node: &str) -> String {
        format!("/apis/{GROUP}/v1/namespaces/{}/{}s/{node}", self.name, kind.to_lowercase())
    }

    pub async fn remedy(&self, kind: &str, node: &str) -> Option<Value> {
        let reply = self.admin.get(&self.remedy_path(kind, node)).await;
        (reply.code != 404).then(|| reply.ok())
    }

    pub async fn count_reboots(&self) -> usize {
        let list = self.admin.get(&format!("/apis/{GROUP}/v1/namespaces/{}/reboots", self.name)).await.ok();
        pod::items(&list["items"]).count()
    }

    pub async fn await_remedy(&self, kind: &str, node: &str) -> Value {
        eventually(&format!("{node} has a {kind}"), || self.remedy(kind, node)).await
    }

    /// As the remediator, keeps an object from going, or lets it go.
    pub async fn finalize(&self, kind: &str, node: &str, hold: bool) {
        let finalizers = if hold { json!(["example.com/busy"]) } else { json!([]) };
        self.admin.patch(&self.remedy_path(kind, node), &json!({"metadata": {"finalizers": finalizers}})).await.ok();
    }

    /// As the remediator, sets the condition `Succeeded`.
    pub async fn report(&self, kind: &str, node: &str, succeeded: &str) {
        let status = json!({"status": {"conditions": [{"type": "Succeeded", "status": succeeded}]}});
        self.admin.patch(&self.remedy_path(kind, node), &status).await.ok();
    }

    pub async fn await_event(&self, reason: &str, text: &str) {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name={},reason={reason}", self.name);
        eventually(&format!("an Event {reason} says {text}"), async || {
            let events = self.admin.get(&path).await.text();
            if events.contains(text) { Ok(()) } else { Err(events) }
        })
        .await;
    }
}

pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
