//! One test's share of a cluster: a namespace, and nodes on which only its pods run.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::kubelets::Kubelets;
use crate::manifests::{self, merge};
use crate::process::tail;
use crate::{Behaviour, Client, Cluster, Referee, Stage, eventually, pod};

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const ZONES: [&str; 3] = ["a", "b", "c"];
pub(crate) const TENANT_LABEL: &str = "example.com/namespace";

/// If its test fails, it prints what zonegate logged about it.
pub struct Namespace {
    pub name: String,
    /// `admin`, straight at the apiserver.
    pub admin: Client,
    pub(crate) kubelets: Kubelets,
    zonegate_logs: Arc<Mutex<Vec<PathBuf>>>,
}

impl Cluster {
    /// A new namespace with two nodes in each of [`ZONES`].
    pub async fn namespace(&self, name: &str) -> Namespace {
        let namespace = self.bare_namespace(name).await;
        for zone in ZONES {
            for index in 0..2 {
                namespace.add_node(&namespace.node(zone, index), json!({ZONE_LABEL: zone})).await;
            }
        }
        namespace
    }

    /// A new namespace with no nodes. If the name is taken, a number is added to it.
    pub async fn bare_namespace(&self, name: &str) -> Namespace {
        let mut names = [name.to_owned()].into_iter().chain((2..).map(|n| format!("{name}-{n}")));
        let name = names.find(|name| self.namespaces.lock().unwrap().insert(name.clone())).unwrap();
        self.admin().post("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await.ok();
        Namespace {
            name,
            admin: self.admin().clone(),
            kubelets: self.kubelets.clone(),
            zonegate_logs: self.zonegate_logs.clone(),
        }
    }
}

impl Namespace {
    /// The name of one of its nodes, such as `shop-a0`.
    pub fn node(&self, zone: &str, index: usize) -> String {
        format!("{}-{zone}{index}", self.name)
    }

    /// A label selector for all of its nodes.
    pub fn node_selector(&self) -> String {
        format!("{TENANT_LABEL}={}", self.name)
    }

    /// Adds a Ready node, for this namespace's pods only.
    pub async fn add_node(&self, name: &str, labels: Value) {
        let labels = merge(json!({TENANT_LABEL: self.name, "kubernetes.io/hostname": name}), labels);
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let status = json!({"conditions": [ready], "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]});
        let node = json!({"metadata": {"name": name, "labels": labels}, "status": status});
        self.await_node(self.admin.post("/api/v1/nodes", &node).await.ok()).await;
    }

    pub async fn cordon(&self, node: &str, cordoned: bool) {
        let patch = json!({"spec": {"unschedulable": cordoned}});
        self.await_node(self.admin.patch(&format!("/api/v1/nodes/{node}"), &patch).await.ok()).await;
    }

    async fn await_node(&self, node: Value) {
        eventually("the scheduler sees the node", async || self.kubelets.has_seen(&node)).await;
    }

    /// The path of something in it, such as `pods/web-0/status`, `statefulsets/web/scale` or `zdb/web`.
    pub fn path(&self, what: &str) -> String {
        let (resource, rest) = what.split_at(what.find(['/', '?']).unwrap_or(what.len()));
        let (root, resource) = match resource {
            "zdb" => ("apis/zonecontrol.k8s.aws/v1", "zonedisruptionbudgets"),
            "zau" => ("apis/zonecontrol.k8s.aws/v1", "zoneawareupdates"),
            "pdb" => ("apis/policy/v1", "poddisruptionbudgets"),
            "jobs" => ("apis/batch/v1", resource),
            "leases" => ("apis/coordination.k8s.io/v1", resource),
            "statefulsets" | "deployments" | "replicasets" | "daemonsets" | "controllerrevisions" => {
                ("apis/apps/v1", resource)
            }
            _ => ("api/v1", resource),
        };
        format!("/{root}/namespaces/{}/{resource}{rest}", self.name)
    }

    /// Reads a [`path`](Self::path) that must exist.
    pub async fn get(&self, what: &str) -> Value {
        self.admin.get(&self.path(what)).await.ok()
    }

    /// Sends a merge patch to a [`path`](Self::path).
    pub async fn patch(&self, what: &str, patch: Value) -> Value {
        self.admin.patch(&self.path(what), &patch).await.ok()
    }

    pub async fn delete(&self, what: &str) {
        self.admin.delete(&self.path(what)).await.ok();
    }

    /// Applies an object in this namespace, and returns it as stored.
    pub async fn apply(&self, mut object: Value) -> Value {
        object["metadata"]["namespace"] = json!(self.name);
        if object["kind"] == "DaemonSet" {
            object["spec"]["template"]["spec"]["nodeSelector"][TENANT_LABEL] = json!(self.name);
        }
        self.admin.apply(&object).await
    }

    pub async fn apply_yaml(&self, yaml: &str) {
        for object in manifests::parse(yaml) {
            self.apply(object).await;
        }
    }

    /// Applies a workload or a pod, and waits until its own status says that all of it is ready.
    pub async fn run(&self, workload: Value) -> Value {
        let path = self.admin.path_of(&self.apply(workload).await).await;
        eventually(&format!("{path} is ready"), async || {
            let it = self.admin.get(&path).await.ok();
            let (spec, status) = (&it["spec"], &it["status"]);
            let count = |value: &Value| value.as_u64().unwrap_or(0);
            let ready = match it["kind"].as_str() {
                Some("Pod") => pod::is_available(&it),
                Some("Job") => status["ready"] == spec["parallelism"],
                _ if status["observedGeneration"] != it["metadata"]["generation"] => false,
                Some("DaemonSet") => status["numberReady"] == status["desiredNumberScheduled"],
                _ => count(&status["readyReplicas"]) == count(&spec["replicas"]),
            };
            if ready { Ok(it) } else { Err(status.to_string()) }
        })
        .await
    }

    /// Applies a PDB or a ZDB, and waits until its controller has seen this generation.
    pub async fn budget(&self, budget: Value) -> Value {
        let path = self.admin.path_of(&self.apply(budget).await).await;
        eventually(&format!("{path} has a status"), async || {
            let it = self.admin.get(&path).await.ok();
            if it["status"]["observedGeneration"] == it["metadata"]["generation"] {
                Ok(it)
            } else {
                Err(it.to_string())
            }
        })
        .await
    }

    pub async fn zdb(&self, app: &str, max_unavailable: impl Into<Value>) -> Value {
        self.budget(manifests::zdb(app, max_unavailable)).await
    }

    pub async fn pdb(&self, app: &str, max_unavailable: impl Into<Value>) -> Value {
        self.budget(manifests::pdb(app, max_unavailable)).await
    }

    /// The pods labelled `app=APP`, in name order.
    pub async fn pods(&self, app: &str) -> Vec<Value> {
        pod::items(&self.get(&format!("pods?labelSelector=app={app}")).await["items"]).cloned().collect()
    }

    /// The names of an app's available pods in one zone.
    pub async fn pods_in(&self, app: &str, zone: &str) -> Vec<String> {
        let wanted = |it: &&Value| pod::is_available(it) && self.zone_of(it).is_some_and(|it| it == zone);
        self.pods(app).await.iter().filter(wanted).map(|it| pod::name(it).into()).collect()
    }

    pub fn zone_of(&self, pod: &Value) -> Option<String> {
        self.kubelets.zone_of(pod::node(pod)?)
    }

    /// Waits until exactly this many of an app's pods are available.
    pub async fn await_available(&self, app: &str, count: usize) {
        eventually(&format!("{count} pods of {}/{app} are available", self.name), async || {
            let available = self.pods(app).await.iter().filter(|it| pod::is_available(it)).count();
            if available == count { Ok(()) } else { Err(available) }
        })
        .await;
    }

    /// Makes a started pod ill or well. It stays so.
    pub async fn set_ready(&self, pod: &str, ready: bool) {
        self.set_status(pod, "Running", ready).await;
    }

    /// Sets a pod's phase and readiness. A Pending pod stays so only while [`Stage::Start`] is held.
    pub async fn set_status(&self, pod: &str, phase: &str, ready: bool) {
        let patch = pod::status_patch(&self.get(&format!("pods/{pod}")).await, phase, ready).to_string();
        let path = self.path(&format!("pods/{pod}/status"));
        self.admin.send("PATCH", &path, pod::STRATEGIC_MERGE, patch).await.unwrap().ok();
    }

    pub fn behave(&self, change: impl FnOnce(&mut Behaviour)) {
        self.kubelets.behave(&self.name, change);
    }

    pub fn hold(&self, stage: Stage) {
        self.behave(|it| _ = it.held.insert(stage));
    }

    pub fn release(&self, stage: Stage) {
        self.behave(|it| _ = it.held.remove(&stage));
    }

    /// Keeps controllers from creating pods, with a full quota, so that an evicted pod stays absent. Once that is
    /// lifted they try again at their own pace, which slows the longer they were refused.
    pub async fn forbid_new_pods(&self, forbidden: bool) {
        if forbidden {
            let none = json!({"pods": "0"});
            self.apply(manifests::object("v1", "ResourceQuota", "full", json!({"hard": none}))).await;
            self.patch("resourcequotas/full/status", json!({"status": {"hard": none, "used": none}})).await;
        } else {
            self.delete("resourcequotas/full").await;
        }
        self.await_admission("pods", &manifests::pod("probe", "probe"), forbidden).await;
    }

    async fn await_admission(&self, resource: &str, probe: &Value, refused: bool) {
        let path = self.path(&format!("{resource}?dryRun=All"));
        eventually("admission catches up", async || (self.admin.post(&path, probe).await.code != 201) == refused).await;
    }

    /// Gives a user rights here, on resources such as `pods/eviction`.
    pub async fn allow(&self, user: &str, verbs: &[&str], resources: &[&str]) {
        crate::cluster::allow(&self.admin, Some(&self.name), user, verbs, resources).await;
    }

    /// Starts to judge the pods that a label selector matches, which should all be available now.
    pub async fn referee(&self, selector: &str, max_unavailable: usize) -> Referee {
        Referee::start(self, selector, max_unavailable).await
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for file in self.zonegate_logs.lock().unwrap().iter() {
                let log = fs::read_to_string(file).unwrap_or_default();
                let relevant =
                    |line: &&str| [&self.name, "WARN", "ERROR", "panicked"].iter().any(|it| line.contains(it));
                eprintln!("--- zonegate on {} ---\n{}", self.name, tail(log.lines().filter(relevant)));
            }
        }
    }
}
