//! What the tests share: a cluster, one zonegate that can reach moto and Prometheus, and a set named `web`.

use std::{
    ops::Deref,
    sync::{Arc, Mutex},
};

use harness::{
    Change, Cluster, Namespace, Value, Zonegate, background, eventually, follow, free_port, json, manifests, pod,
};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use crate::alarms::Moto;

pub const BIN: &str = env!("CARGO_BIN_EXE_zonegate");
pub const V1: &str = "example.com/app:1";
pub const V2: &str = "example.com/app:2";

pub struct Stage {
    pub cluster: &'static Cluster,
    pub gate: Zonegate,
    pub moto: Moto,
    /// Where zonegate expects Prometheus. The test that needs one starts it.
    pub prometheus_port: u16,
}

pub async fn stage() -> &'static Stage {
    static STAGE: OnceCell<Stage> = OnceCell::const_new();
    let start = async || {
        let cluster = Cluster::shared().await;
        let (moto, prometheus_port) = (Moto::start(cluster).await, free_port());
        let launch = cluster.zonegate(BIN).args([format!("--prometheus-url=http://127.0.0.1:{prometheus_port}")]);
        let gate = moto.configure(launch).webhook().start().await;
        Stage { cluster, gate, moto, prometheus_port }
    };
    STAGE.get_or_init(start).await
}

pub fn on_delete(replicas: u32) -> Value {
    manifests::on_delete("web", replicas)
}

pub fn zau(name: &str, spec: Value) -> Value {
    manifests::zau(name, manifests::merge(json!({"statefulset": "web", "maxUnavailable": 2}), spec))
}

/// A namespace with the set `web`, and the pods that have been deleted in it.
pub struct Web {
    ns: Namespace,
    deleted: Arc<Mutex<Vec<Value>>>,
    _following: AbortOnDropHandle<()>,
}

impl Deref for Web {
    type Target = Namespace;
    fn deref(&self) -> &Namespace {
        &self.ns
    }
}

impl Web {
    /// Nine pods on the shared stage, a = {0, 3, 6}, b = {1, 4, 7}, c = {2, 5, 8}, under a ZoneAwareUpdate.
    pub async fn nine(name: &str, spec: Value) -> Self {
        let web = Self::new(stage().await.cluster, name).await;
        web.start(on_delete(9), spec).await;
        web
    }

    pub async fn new(cluster: &Cluster, name: &str) -> Self {
        let ns = cluster.namespace(name).await;
        let deleted = Arc::new(Mutex::new(Vec::new()));
        let log = deleted.clone();
        let following = background(follow(ns.admin.clone(), ns.path("pods"), move |change| {
            if let Change::Deleted(it) = change {
                log.lock().unwrap().push(it);
            }
        }));
        Self { ns, deleted, _following: following }
    }

    pub async fn start(&self, set: Value, spec: Value) {
        self.run(set).await;
        self.apply(zau("web", spec)).await;
        self.state("UpToDate", "").await;
    }

    /// Changes the image, and returns the revision that this makes.
    pub async fn release_image(&self, image: &str) -> Value {
        let containers = json!([{"name": "app", "image": image}]);
        self.patch("statefulsets/web", json!({"spec": {"template": {"spec": {"containers": containers}}}})).await;
        eventually("the set has a new revision", async || {
            let set = self.get("statefulsets/web").await;
            (set["status"]["observedGeneration"] == set["metadata"]["generation"])
                .then(|| set["status"]["updateRevision"].clone())
        })
        .await
    }

    pub async fn configure(&self, spec: Value) {
        self.patch("zau/web", json!({"spec": spec})).await;
    }

    /// Waits until the rollout is in this state, with `words` in its message, and returns its status.
    pub async fn state(&self, state: &str, words: &str) -> Value {
        self.status(&format!("{state}: {words}"), |status| {
            let complete = &status["conditions"][1];
            complete["reason"] == state && complete["message"].as_str().unwrap().contains(words)
        })
        .await
    }

    pub async fn status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{}: {what}", self.name), async || {
            let zau = self.get("zau/web").await;
            let status = zau["status"].clone();
            let current = status["observedGeneration"] == zau["metadata"]["generation"];
            if current && holds(&status) { Ok(status) } else { Err(status.to_string()) }
        })
        .await
    }

    /// Waits until the rollout says that it has reached `revision`, and checks that this is true.
    pub async fn finished(&self, revision: &Value) -> Value {
        let done =
            |status: &Value| status["updateRevision"] == *revision && status["conditions"][1]["status"] == "True";
        let status = self.status("the rollout ends", done).await;
        for it in self.pods("web").await.iter().filter(|it| !pod::is_terminating(it)) {
            assert_eq!(it["metadata"]["labels"]["controller-revision-hash"], *revision, "{}", pod::name(it));
        }
        status
    }

    /// The ordinals of the pods that have gone, in order, once there are at least `count`.
    pub async fn deleted(&self, count: usize) -> Vec<u32> {
        eventually(&format!("{count} pods are deleted"), async || {
            let deleted: Vec<_> = self.deleted.lock().unwrap().iter().map(|it| ordinal(pod::name(it))).collect();
            if deleted.len() >= count { Ok(deleted) } else { Err(deleted) }
        })
        .await
    }

    pub async fn await_event(&self, reason: &str, words: &str) {
        eventually(&format!("there is an Event {reason}: {words}"), async || {
            let events =
                self.get(&format!("events?fieldSelector=involvedObject.kind=ZoneAwareUpdate,reason={reason}")).await;
            events["items"].as_array().unwrap().iter().any(|it| it["message"].as_str().unwrap().contains(words))
        })
        .await;
    }
}

pub fn ordinal(pod: &str) -> u32 {
    pod["web-".len()..].parse().unwrap()
}

pub fn sorted(ordinals: &[u32]) -> Vec<u32> {
    let mut ordinals = ordinals.to_vec();
    ordinals.sort();
    ordinals
}
