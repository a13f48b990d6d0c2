//! Stands in for the scheduler and the kubelets: binds pods, starts them, makes them Ready and removes them.
//!
//! It moves a pod forward only, so a status that a test gives to a started pod stays.

mod schedule;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore};

use crate::manifests::BROKEN_IMAGE;
use crate::{Change, Client, ZONE_LABEL, follow, pod};

/// A step in a pod's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// While held, new pods have no node.
    Scheduling,
    /// While held, new pods stay Pending on their node.
    Start,
    /// While held, new pods are Running and not Ready.
    Readiness,
    /// While held, deleted pods stay, terminating.
    Termination,
}

#[derive(Clone, Debug, Default)]
pub enum Placement {
    /// A StatefulSet's pod keeps its zone, as with a volume: at first, its ordinal modulo the zones. Others spread.
    #[default]
    Sticky,
    /// Each pod goes to the zone that has the fewest of its owner's pods.
    Spread,
    /// Each pod goes to this zone.
    Zone(String),
}

/// How one namespace's pods are treated. By default, every step is taken at once.
#[derive(Clone, Debug, Default)]
pub struct Behaviour {
    pub held: BTreeSet<Stage>,
    pub placement: Placement,
    /// From a pod's binding until it runs.
    pub start_delay: Duration,
    /// From a pod's deletion until it is gone.
    pub stop_delay: Duration,
}

#[derive(Clone, Default)]
pub(crate) struct Kubelets {
    state: Arc<Mutex<State>>,
    changed: Arc<Notify>,
}

#[derive(Default)]
struct State {
    nodes: BTreeMap<String, Value>,
    /// Outlives the nodes.
    node_zones: HashMap<String, String>,
    namespaces: HashMap<String, Tenant>,
}

#[derive(Default)]
struct Tenant {
    behaviour: Behaviour,
    /// By UID, as is `work`.
    seats: HashMap<String, Seat>,
    work: BTreeMap<String, Work>,
    /// The zone in which a StatefulSet's pod of this name last was.
    homes: HashMap<String, String>,
}

struct Seat {
    owner: Value,
    node: String,
}

/// A pod that has a step to take.
struct Work {
    pod: Value,
    stage: Stage,
    since: Instant,
    sent: bool,
}

struct Call {
    namespace: String,
    uid: String,
    stage: Stage,
    method: &'static str,
    path: String,
    body: Value,
    /// The pod's name, if this removes it and its replacement will have the same.
    reused_name: Option<String>,
}

impl Kubelets {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_one();
    }

    pub fn behave(&self, namespace: &str, change: impl FnOnce(&mut Behaviour)) {
        self.update(|state| change(&mut state.namespaces.entry(namespace.into()).or_default().behaviour));
    }

    pub fn zone_of(&self, node: &str) -> Option<String> {
        self.state().node_zones.get(node).cloned()
    }

    /// Whether this very version of a node has been seen.
    pub fn has_seen(&self, node: &Value) -> bool {
        let version = |node: &Value| node["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
        self.state().nodes.get(pod::name(node)).is_some_and(|seen| version(seen) >= version(node))
    }

    pub async fn run(self, client: Client) {
        let nodes = follow(client.clone(), "/api/v1/nodes".into(), |it| self.update(|state| state.on_node(it)));
        let pods = follow(client.clone(), "/api/v1/pods".into(), |it| self.update(|state| state.on_pod(it)));
        let work = async {
            let in_flight = Arc::new(Semaphore::new(16));
            loop {
                let calls = self.state().due();
                for call in calls {
                    let permit = in_flight.clone().acquire_owned().await;
                    let (kubelets, client) = (self.clone(), client.clone());
                    tokio::spawn(async move {
                        kubelets.make(&client, call).await;
                        drop(permit);
                    });
                }
                let _ = tokio::time::timeout(Duration::from_millis(50), self.changed.notified()).await;
            }
        };
        tokio::join!(nodes, pods, work);
    }

    async fn make(&self, client: &Client, call: Call) {
        if call.send(client).await.is_none() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            self.update(|state| {
                let work = state.namespaces.get_mut(&call.namespace).and_then(|it| it.work.get_mut(&call.uid));
                if let Some(work) = work.filter(|work| work.stage == call.stage) {
                    work.sent = false;
                }
            });
        }
    }
}

impl Call {
    /// `None` if it must be made again.
    async fn send(&self, client: &Client) -> Option<()> {
        // A real pod takes time to stop. One that is replaced before the disruption controller has seen it go
        // stays in its PDB's `disruptedPods`, and counts as down, for two minutes.
        if let Some(name) = &self.reused_name {
            let path = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", self.namespace);
            let pdbs = client.try_get(&path).await.ok()?.json();
            if pdbs["items"].as_array()?.iter().any(|pdb| pdb["status"]["disruptedPods"].get(name).is_some()) {
                return None;
            }
        }
        let content_type = if self.method == "PATCH" { pod::STRATEGIC_MERGE } else { "application/json" };
        let reply = client.send(self.method, &self.path, content_type, self.body.to_string()).await;
        (reply.ok()?.code < 300).then_some(())
    }
}

impl State {
    fn on_node(&mut self, change: Change) {
        match change {
            Change::Listed(nodes) => {
                self.nodes.clear();
                nodes.into_iter().for_each(|node| self.on_node(Change::Applied(node)));
            }
            Change::Applied(node) => {
                if let Some(zone) = node["metadata"]["labels"][ZONE_LABEL].as_str() {
                    self.node_zones.insert(pod::name(&node).into(), zone.into());
                }
                self.nodes.insert(pod::name(&node).into(), node);
            }
            Change::Deleted(node) => _ = self.nodes.remove(pod::name(&node)),
        }
    }

    fn on_pod(&mut self, change: Change) {
        match change {
            Change::Listed(pods) => {
                let uids: BTreeSet<_> = pods.iter().map(pod::uid).collect();
                for tenant in self.namespaces.values_mut() {
                    tenant.seats.clear();
                    tenant.work.retain(|uid, _| uids.contains(uid.as_str()));
                }
                pods.into_iter().for_each(|pod| self.on_pod(Change::Applied(pod)));
            }
            Change::Applied(pod) => self.tenant(&pod).observe(pod),
            Change::Deleted(pod) => {
                let tenant = self.tenant(&pod);
                tenant.seats.remove(pod::uid(&pod));
                tenant.work.remove(pod::uid(&pod));
            }
        }
    }

    fn tenant(&mut self, pod: &Value) -> &mut Tenant {
        self.namespaces.entry(pod["metadata"]["namespace"].as_str().unwrap_or_default().into()).or_default()
    }

    fn due(&mut self) -> Vec<Call> {
        let mut calls = Vec::new();
        for (namespace, tenant) in &mut self.namespaces {
            let mut work = std::mem::take(&mut tenant.work);
            for (uid, work) in work.iter_mut().filter(|(_, work)| !work.sent) {
                let Some((method, subresource, body)) = tenant.step(namespace, work, &self.nodes) else { continue };
                work.sent = true;
                let path = format!("/api/v1/namespaces/{namespace}/pods/{}{subresource}", pod::name(&work.pod));
                let is_reused = work.stage == Stage::Termination && pod::owner(&work.pod)["kind"] == "StatefulSet";
                calls.push(Call {
                    reused_name: is_reused.then(|| pod::name(&work.pod).into()),
                    namespace: namespace.clone(),
                    uid: uid.clone(),
                    stage: work.stage,
                    method,
                    path,
                    body,
                });
            }
            tenant.work = work;
        }
        calls
    }
}

impl Tenant {
    fn observe(&mut self, pod: Value) {
        let uid = pod::uid(&pod).to_owned();
        if pod::is_terminating(&pod) {
            self.seats.remove(&uid);
        } else if let Some(node) = pod::node(&pod) {
            self.seats.insert(uid.clone(), Seat { owner: pod::owner(&pod)["uid"].clone(), node: node.into() });
        }
        let before = self.work.remove(&uid);
        let starting =
            before.as_ref().is_some_and(|it| it.stage == Stage::Readiness || it.stage == Stage::Start && it.sent);
        let stage = match pod["status"]["phase"].as_str() {
            _ if pod::is_terminating(&pod) => Stage::Termination,
            Some("Pending") if pod::node(&pod).is_none() => Stage::Scheduling,
            Some("Pending") => Stage::Start,
            Some("Running") if starting && !pod::is_ready(&pod) => Stage::Readiness,
            _ => return,
        };
        let (since, sent) =
            before.filter(|it| it.stage == stage).map_or((Instant::now(), false), |it| (it.since, it.sent));
        self.work.insert(uid, Work { pod, stage, since, sent });
    }

    /// The request that moves a pod on, if it is time.
    fn step(
        &mut self,
        namespace: &str,
        Work { pod, stage, since, .. }: &Work,
        nodes: &BTreeMap<String, Value>,
    ) -> Option<(&'static str, &'static str, Value)> {
        let Behaviour { held, start_delay, stop_delay, .. } = &self.behaviour;
        let broken = pod::items(&pod["spec"]["containers"]).any(|container| container["image"] == BROKEN_IMAGE);
        let ready = !broken && !held.contains(&Stage::Readiness);
        match stage {
            _ if held.contains(stage) => None,
            Stage::Scheduling => {
                let node = self.schedule(namespace, pod, nodes)?;
                let metadata = json!({"name": pod::name(pod), "uid": pod::uid(pod)});
                Some(("POST", "/binding", json!({"metadata": metadata, "target": {"kind": "Node", "name": node}})))
            }
            Stage::Start => (since.elapsed() >= *start_delay)
                .then(|| ("PATCH", "/status", pod::status_patch(pod, "Running", ready))),
            Stage::Readiness => ready.then(|| ("PATCH", "/status", pod::status_patch(pod, "Running", true))),
            Stage::Termination => (since.elapsed() >= *stop_delay)
                .then(|| ("DELETE", "", json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod::uid(pod)}}))),
        }
    }
}
