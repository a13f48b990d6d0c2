//! Passes over a small simulated cluster, with time supplied.

mod course;
mod healthy_delay;
mod starting;
mod threshold;

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::LeaseSpec;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::nhc::NhcSpec,
    controllers::nhc::records::{Node, NodeCondition},
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

struct World {
    spec: Value,
    status: NhcStatus,
    openshift: OpenShift,
    nodes: Nodes,
    remedies: Vec<Remedy>,
    leases: BTreeMap<String, Lease>,
    elsewhere: BTreeSet<String>,
    now: Timestamp,
    /// Deleted remediations linger.
    finalizers: bool,
    /// `KIND/NODE` of each remediation ever made.
    created: Vec<String>,
    notices: BTreeSet<Notice>,
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_000_000 + seconds).unwrap()
}

fn template(kind: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": format!("{kind}Template"), "namespace": "default", "name": "t"})
}

impl World {
    /// At time 0, `bad-N` have been unready for long, and `ok-N` are ready.
    fn new(bad: usize, ok: usize) -> Self {
        let mut world = Self {
            spec: json!({"selector": {"matchLabels": {"pool": "a"}}, "remediationTemplate": template("Reboot")}),
            status: NhcStatus::default(),
            openshift: OpenShift::default(),
            nodes: Nodes::new(),
            remedies: Vec::new(),
            leases: BTreeMap::new(),
            elsewhere: BTreeSet::new(),
            now: at(-1000),
            finalizers: false,
            created: Vec::new(),
            notices: BTreeSet::new(),
        };
        (0..bad).for_each(|n| world.ready(&format!("bad-{n}"), "False"));
        (0..ok).for_each(|n| world.ready(&format!("ok-{n}"), "True"));
        world.now = at(0);
        world
    }

    fn escalating(mut self) -> Self {
        self.spec["remediationTemplate"] = Value::Null;
        self.spec["escalatingRemediations"] = json!([
            {"order": 2, "timeout": "30m", "remediationTemplate": template("Replace")},
            {"order": 1, "timeout": "300s", "remediationTemplate": template("Reboot")},
        ]);
        self
    }

    fn node(&mut self, name: &str) -> &mut Node {
        let new = Node {
            uid: name.into(),
            labels: [("pool", "a")].into_iter().collect(),
            conditions: Vec::new(),
            is_confirmed_healthy: false,
        };
        Arc::make_mut(self.nodes.entry(name.into()).or_insert(Arc::new(new)))
    }

    fn ready(&mut self, name: &str, status: &str) {
        let since = Some(self.now);
        self.node(name).conditions = vec![NodeCondition { kind: "Ready".into(), status: status.into(), since }];
    }

    fn label(&mut self, name: &str, key: &str, value: &str) {
        self.node(name).labels = BTreeMap::from([("pool", "a"), (key, value)]).into_iter().collect();
    }

    fn policy(&self) -> Result<Policy, Disabled> {
        Policy::new(&serde_json::from_value(self.spec.clone()).unwrap())
    }

    fn plan(&self) -> Plan {
        let spec: NhcSpec = serde_json::from_value(self.spec.clone()).unwrap();
        decide(&Input {
            name: "workers",
            status: &self.status,
            pause_requests: &spec.pause_requests,
            policy: self.policy().as_ref(),
            openshift: self.openshift,
            nodes: &self.nodes,
            remedies: &self.remedies,
            leases: &self.leases,
            elsewhere: &self.elsewhere,
            now: self.now,
        })
    }

    /// One pass, which crashes after `writes` writes. True if it had anything to do.
    fn pass(&mut self, writes: usize) -> bool {
        let plan = self.plan();
        let busy = plan.status != self.status || !plan.actions.is_empty();
        if writes > 0 {
            self.status = plan.status;
            self.notices.extend(plan.notices);
        }
        let actions = plan.actions.iter().flat_map(|(node, actions)| actions.iter().map(move |action| (node, action)));
        actions.take(writes.saturating_sub(1)).for_each(|(node, action)| self.apply(node, action));
        busy
    }

    fn apply(&mut self, node: &str, action: &Action) {
        let index = |of: &Remedy| self.remedies.iter().position(|remedy| remedy.uid == of.uid).unwrap();
        match action {
            Action::Hold(lease) => drop(self.leases.insert(node.into(), (**lease).clone())),
            Action::Release(_) => drop(self.leases.remove(node).unwrap()),
            Action::Create(step) => {
                let kind = self.policy().unwrap().steps[*step].kind.clone();
                assert!(self.status.in_flight_remediations.contains_key(node), "the status names the node first");
                assert_eq!(self.lease(node).holder_identity.as_deref(), Some("NodeHealthCheck-workers"));
                assert!(!self.remedies.iter().any(|remedy| remedy.node == node && remedy.kind == kind));
                self.created.push(format!("{kind}/{node}"));
                self.remedies.push(Remedy {
                    kind,
                    node: node.into(),
                    uid: self.created.len().to_string(),
                    created: self.now,
                    owned: true,
                    control_plane: self.nodes[node].is_control_plane(),
                    ..Remedy::default()
                });
            }
            Action::RemoveConfirmation => self.node(node).is_confirmed_healthy = false,
            Action::TimeOut(of) | Action::FlagOld(of) | Action::SetDelayStart(of, _) | Action::Delete(of) => {
                let index = index(of);
                match action {
                    Action::TimeOut(_) => self.remedies[index].timed_out = Some(self.now),
                    Action::FlagOld(_) => self.remedies[index].flagged_old = true,
                    Action::SetDelayStart(_, start) => self.remedies[index].healthy_delay_start = *start,
                    _ if self.finalizers => self.remedies[index].deleting = true,
                    _ => drop(self.remedies.remove(index)),
                }
            }
        }
    }

    fn settle(&mut self) {
        assert!((0..10).any(|_| !self.pass(usize::MAX)), "the passes never come to rest");
    }

    /// Runs until then, waking only when a plan asks to.
    fn run_to(&mut self, seconds: i64) {
        self.settle();
        while let Some(wake) = self.plan().wake.filter(|wake| *wake < at(seconds)) {
            assert!(wake >= self.now);
            self.now = after(wake, SignedDuration::from_secs(1));
            self.settle();
        }
        self.now = at(seconds);
    }

    fn lease(&self, node: &str) -> &LeaseSpec {
        self.leases[node].spec.as_ref().unwrap()
    }

    /// Phase, then observed, healthy, listed and in-flight nodes.
    fn summary(&self) -> (&str, i64, i64, usize, usize) {
        let status = &self.status;
        let (observed, healthy) = (status.observed_nodes.unwrap(), status.healthy_nodes.unwrap());
        let phase = status.phase.as_deref().unwrap();
        (phase, observed, healthy, status.unhealthy_nodes.len(), status.in_flight_remediations.len())
    }

    fn noticed(&self, reason: &str, text: &str) -> bool {
        self.notices.iter().any(|notice| notice.reason == reason && notice.message.contains(text))
    }
}
