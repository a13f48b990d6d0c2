//! Builds a big cluster in seconds: one app is made for real, and copies of its stored bytes are put into etcd.
//!
//! Each app is a StatefulSet of 30 Ready pods, 10 in each zone, under a ZDB of its own name. A namespace holds 10 apps.
//! Names and UIDs have a fixed length, so a copy is a substitution that leaves the protobuf valid.

use std::{path::Path, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use harness::{Client, Cluster, Options, Value, ZONE_LABEL, ZONES, eventually_within, json, manifests, pod};

use crate::stages::Stage;

pub const PODS_PER_APP: usize = 30;
const APPS_PER_NAMESPACE: usize = 10;
/// How long the apiserver may take to load a fleet.
pub const LOADING: Duration = Duration::from_secs(300);

pub struct Fleet {
    pub apps: usize,
    pub nodes: usize,
    /// For the apiserver.
    memory_limit: &'static str,
}

pub const LARGE: Fleet = Fleet { apps: 500, nodes: 500, memory_limit: "3GiB" };
pub const LARGEST: Fleet = Fleet { apps: 5_000, nodes: 5_000, memory_limit: "8GiB" };

/// The name of an app, of its StatefulSet and of its ZDB. Its pods are `APP-0` to `APP-29`.
pub fn app(app: usize) -> String {
    format!("workload-{app:05}")
}

pub fn namespace_of(app: usize) -> String {
    format!("team-{:04}", app / APPS_PER_NAMESPACE)
}

/// Nodes are in zones a, b and c in turn, as are an app's pods.
pub fn node(node: usize) -> String {
    format!("node-{node:05}")
}

/// A StatefulSet whose pods are 6.6 KB as JSON.
pub fn workload(name: &str, pods: u32) -> Value {
    let setting = |n| json!({"name": format!("SETTING_{n:02}"), "value": format!("{n:x<64}")});
    let mut workload = manifests::statefulset(name, pods);
    workload["spec"]["template"]["spec"]["containers"][0]["env"] = (0..21).map(setting).collect();
    workload
}

/// One object as etcd holds it.
struct Stored {
    key: String,
    value: Vec<u8>,
}

impl Stored {
    async fn read(etcd: &Client, key: String) -> Self {
        let reply = etcd.post("/v3/kv/range", &json!({"key": BASE64_STANDARD.encode(&key)})).await.ok();
        let value = reply["kvs"][0]["value"].as_str().unwrap_or_else(|| panic!("etcd has no {key}"));
        Self { value: BASE64_STANDARD.decode(value).unwrap(), key }
    }

    /// The operation that puts a copy of it, with each first string replaced by the second.
    fn copy(&self, changes: &[(&str, &str)]) -> String {
        let [key, value] = [self.key.as_bytes(), &self.value].map(|original| {
            let mut bytes = original.to_vec();
            for (from, to) in changes {
                let found = memchr::memmem::find_iter(original, from);
                found.for_each(|at| bytes[at..][..from.len()].copy_from_slice(to.as_bytes()));
            }
            BASE64_STANDARD.encode(bytes)
        });
        format!(r#"{{"requestPut":{{"key":"{key}","value":"{value}"}}}}"#)
    }
}

fn new_uid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

impl Fleet {
    pub fn pods(&self) -> usize {
        self.apps * PODS_PER_APP
    }

    /// The controller manager and the kubelets have stopped, and zonegate has just started.
    pub async fn build(&self, binary: &Path) -> Stage {
        let options = Options { apiserver_memory: Some(self.memory_limit), ..Options::default() };
        let stage = Stage::start(binary, options).await;
        self.fill(&stage).await;
        stage.cluster.restart_apiserver().await;
        self.loaded(&stage.cluster).await;
        stage.gate.restart().await;
        stage
    }

    /// Waits until the apiserver's cache holds the pods.
    pub async fn loaded(&self, cluster: &Cluster) {
        let last = self.apps - 1;
        let path =
            format!("/api/v1/namespaces/{}/pods?resourceVersion=0&labelSelector=app={}", namespace_of(last), app(last));
        eventually_within(LOADING, "the apiserver has loaded the pods", async || {
            cluster.admin().get(&path).await.json()["items"].as_array().map(Vec::len) == Some(PODS_PER_APP)
        })
        .await;
    }

    async fn fill(&self, Stage { cluster, gate, .. }: &Stage) {
        let (first_app, first_namespace) = (app(0), namespace_of(0));
        let ns = cluster.bare_namespace(&first_namespace).await;
        for (index, zone) in ZONES.iter().enumerate() {
            ns.add_node(&node(index), json!({ZONE_LABEL: zone})).await;
        }
        let owner = ns.run(workload(&first_app, PODS_PER_APP as u32)).await;
        ns.zdb(&first_app, 10).await;

        let etcd = cluster.anonymous().at(&cluster.etcd_url);
        let read = async |kind: &str, object: &Value| {
            let namespace = object["metadata"]["namespace"].as_str().map(|it| format!("{it}/")).unwrap_or_default();
            let stored = Stored::read(&etcd, format!("/registry/{kind}/{namespace}{}", pod::name(object))).await;
            (stored, pod::uid(object).to_owned())
        };
        let namespace = read("namespaces", &ns.admin.get(&format!("/api/v1/namespaces/{}", ns.name)).await.ok()).await;
        let budget =
            read("zonecontrol.k8s.aws/zonedisruptionbudgets", &ns.get(&format!("zdb/{first_app}")).await).await;
        let owner = read("statefulsets", &owner).await;
        let (mut nodes, mut pods) = (Vec::new(), Vec::new());
        for index in 0..ZONES.len() {
            nodes.push(read("minions", &ns.admin.get(&format!("/api/v1/nodes/{}", node(index))).await.ok()).await);
        }
        for ordinal in 0..PODS_PER_APP {
            pods.push(read("pods", &ns.get(&format!("pods/{first_app}-{ordinal}")).await).await);
        }
        gate.stop().await;
        cluster.stop_all_but_etcd();

        let copy_node = |index: usize| {
            let (stored, uid) = &nodes[index % ZONES.len()];
            vec![stored.copy(&[(&node(index % ZONES.len()), &node(index)), (uid, &new_uid())])]
        };
        let copy_app = |index: usize| {
            let (name, namespace_name, owner_uid) = (app(index), namespace_of(index), new_uid());
            let renames = [(&*first_app, &*name), (&*first_namespace, &*namespace_name), (&*owner.1, &*owner_uid)];
            let copy = |(stored, uid): &(Stored, String), moved: &[(&str, &str)]| {
                stored.copy(&[&[(uid.as_str(), new_uid().as_str())], &renames[..], moved].concat())
            };
            let pods = pods.iter().enumerate().map(|(ordinal, stored)| {
                let seat = (index * PODS_PER_APP + ordinal) % (self.nodes - self.nodes % ZONES.len());
                copy(stored, &[(&node(ordinal % ZONES.len()), &node(seat))])
            });
            pods.chain([&namespace, &owner, &budget].map(|stored| copy(stored, &[]))).collect::<Vec<_>>()
        };
        let put = async |operations: Vec<String>| {
            let transaction = format!(r#"{{"success":[{}]}}"#, operations.join(","));
            etcd.send("POST", "/v3/kv/txn", "application/json", transaction).await.unwrap().ok();
        };
        let copies = (0..self.nodes).map(copy_node).chain((0..self.apps).map(copy_app));
        stream::iter(copies).for_each_concurrent(4, put).await;
    }
}
