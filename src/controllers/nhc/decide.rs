//! One pass over one check, as a pure function: records and a time in, a status and actions out.
//!
//! The status is written first and the actions follow, so it claims nothing that an action has yet to achieve, with
//! one exception: a node is in `inFlightRemediations` before its first remediation is created, which closes the other
//! zones before the node is touched. All else is recorded by the next pass, from the objects themselves. A crash at
//! any point therefore repeats nothing and loses nothing.

mod recovery;
mod repair;
#[cfg(test)]
mod tests;
mod threshold;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::{SignedDuration, Timestamp},
};

use super::{
    lease::NodeLease,
    policy::{Disabled, Health, Policy},
    records::{Nodes, Remedy, after},
};
use crate::api::nhc::{NhcStatus, Remediation, UnhealthyNode};

const RETRY_DISABLED: SignedDuration = SignedDuration::from_secs(15);
const RETRY_BLOCKED: SignedDuration = SignedDuration::from_mins(1);
const OLD: SignedDuration = SignedDuration::from_hours(48);

pub struct Input<'a> {
    pub name: &'a str,
    pub status: &'a NhcStatus,
    pub pause_requests: &'a [String],
    pub policy: Result<&'a Policy, &'a Disabled>,
    pub openshift: OpenShift,
    pub nodes: &'a Nodes,
    /// Every object of this check's remediation kinds, whoever owns it.
    pub remedies: &'a [Remedy],
    /// By node name.
    pub leases: &'a BTreeMap<String, Lease>,
    /// The nodes that other checks are repairing.
    pub elsewhere: &'a BTreeSet<String>,
    pub now: Timestamp,
}

/// All false on any other cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenShift {
    pub detected: bool,
    pub upgrading: bool,
    /// A MachineHealthCheck repairs nodes too.
    pub conflict: bool,
    /// The only MachineHealthCheck looks after nodes that have the condition `Terminating`, and no others.
    pub handles_terminating: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub status: NhcStatus,
    /// For each node, what to do in order, stopping at the first failure.
    pub actions: BTreeMap<String, Vec<Action>>,
    pub notices: BTreeSet<Notice>,
    /// Look again once this time has passed.
    pub wake: Option<Timestamp>,
}

impl Plan {
    pub fn starts_remediation(&self) -> bool {
        self.actions.values().flatten().any(|action| matches!(action, Action::Create(_)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Hold(Box<Lease>),
    Release(Box<Lease>),
    /// Make a remediation from the policy's step of this index.
    Create(usize),
    TimeOut(Remedy),
    FlagOld(Remedy),
    /// Record when `healthyDelay` began, or with `None` that it has not.
    SetDelayStart(Remedy, Option<Timestamp>),
    Delete(Remedy),
    /// Remove the annotation that confirms the node healthy, so that it does not apply to the next repair.
    RemoveConfirmation,
}

/// A state worth an Event when it begins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Notice {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

struct Pass<'a> {
    input: &'a Input<'a>,
    holder: String,
    remedies: BTreeMap<&'a str, Vec<&'a Remedy>>,
    entries: BTreeMap<String, UnhealthyNode>,
    plan: Plan,
}

pub fn decide(input: &Input) -> Plan {
    let mut pass = Pass::new(input);
    let conflict = input.openshift.conflict.then(|| Disabled {
        reason: "ConflictingMachineHealthCheckDetected",
        message: "A MachineHealthCheck exists, and would repair the same nodes".into(),
    });
    let policy = conflict.as_ref().map_or(input.policy, Err);
    let is_suspended = input.openshift.upgrading || !input.pause_requests.is_empty();
    if let Some(policy) = policy.ok().filter(|policy| is_suspended && policy.storm_cooldown.is_some()) {
        pass.track_storm(policy);
    }
    match policy {
        Err(_) => pass.wake_in(RETRY_DISABLED),
        Ok(_) if input.openshift.upgrading => {
            pass.skipped(false, "Repairs wait for the cluster's upgrade to end".into());
            pass.wake_in(RETRY_BLOCKED);
        }
        Ok(_) if !input.pause_requests.is_empty() => pass.skipped(false, "Repairs are paused by request".into()),
        Ok(policy) => pass.check(policy),
    }
    pass.finish(policy.err())
}

fn is_replacing(remedy: &Remedy) -> bool {
    remedy.deletes_node && remedy.succeeded != Some(true)
}

fn format_condition_status(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

impl<'a> Pass<'a> {
    fn new(input: &'a Input<'a>) -> Self {
        let mut remedies = BTreeMap::<_, Vec<_>>::new();
        for remedy in input.remedies {
            remedies.entry(remedy.node.as_str()).or_default().push(remedy);
        }
        let entries = input.status.unhealthy_nodes.iter().map(|entry| (entry.name.clone(), entry.clone())).collect();
        let status = NhcStatus { observed_nodes: Some(0), healthy_nodes: Some(0), ..input.status.clone() };
        let holder = format!("NodeHealthCheck-{}", input.name);
        Self { input, holder, remedies, entries, plan: Plan { status, ..Plan::default() } }
    }

    fn check(&mut self, policy: &Policy) {
        let Input { nodes, leases, openshift, elsewhere, now, .. } = *self.input;
        let (mut selected, mut healthy, mut unhealthy) = (0, 0, Vec::new());
        for (name, node) in nodes {
            if !policy.selector.matches(&node.labels) {
                self.abandon(name);
                continue;
            }
            selected += 1;
            let terminating = openshift.handles_terminating && node.conditions.iter().any(|c| c.kind == "Terminating");
            let health = if terminating { Health::Healthy } else { policy.health(node, now) };
            if !self.track_recovery(policy, name, node, health) {
                continue;
            }
            match health {
                // Another check's remediator may take it down at any moment.
                Health::Healthy if elsewhere.contains(name) => {}
                Health::Healthy => healthy += 1,
                Health::Unknown => {
                    self.record(name);
                    if !node.conditions.is_empty() {
                        self.skipped(
                            true,
                            format!("Node {name} has an unhealthy condition without lastTransitionTime"),
                        );
                    }
                }
                Health::Failing(deadline) => {
                    self.wake_at(deadline);
                    self.record(name);
                }
                Health::Unhealthy => {
                    self.record(name);
                    self.entry(name);
                    unhealthy.push((name, node));
                }
            }
        }
        let vanished: Vec<_> = self.remedies.keys().copied().filter(|name| !nodes.contains_key(*name)).collect();
        // A node that its remediator has deleted is still down until the remediation succeeds.
        let replacing = vanished.iter().filter(|name| self.owned(name).into_iter().any(is_replacing)).count() as u32;
        vanished.into_iter().for_each(|name| self.abandon(name));
        self.plan.status.observed_nodes = Some(selected.into());
        self.plan.status.healthy_nodes = Some(healthy.into());

        // A node with no remediation yet stays in flight only if this pass goes on to create one.
        let begun = |entry: &UnhealthyNode| Some((entry.name.clone(), entry.remediations.first()?.started.clone()));
        self.plan.status.in_flight_remediations = self.entries.values().filter_map(begun).collect();

        if self.evaluate_threshold(policy, selected + replacing, healthy, !unhealthy.is_empty()) {
            let mut control_plane = self.control_plane_under_repair();
            for (name, node) in unhealthy {
                self.repair(policy, name, node, &mut control_plane);
            }
        }

        for name in leases.keys() {
            if !self.plan.status.in_flight_remediations.contains_key(name) && self.owned(name).is_empty() {
                self.release(name);
            }
        }
    }

    /// Lets go of a node that is gone or no longer selected. A remediator that is replacing it may finish first.
    fn abandon(&mut self, name: &str) {
        let owned = self.owned(name);
        if owned.is_empty() {
            self.entries.remove(name);
        }
        for remedy in owned {
            if !remedy.deleting && !is_replacing(remedy) {
                self.act(name, Action::Delete(remedy.clone()));
            }
        }
    }

    /// Brings a node's entry up to date with its remediations. One that has been deleted stays, as a step taken.
    fn record(&mut self, name: &str) {
        for remedy in self.owned(name) {
            let seen = Remediation {
                resource: remedy.reference(),
                started: Time(remedy.created),
                timed_out: remedy.timed_out.map(Time),
                template_name: None,
            };
            let recorded = &mut self.entry(name).remediations;
            match recorded.iter_mut().find(|known| known.resource.kind == seen.resource.kind) {
                Some(known) if known.resource.uid != seen.resource.uid => *known = seen,
                Some(known) => known.timed_out = known.timed_out.take().or(seen.timed_out),
                None => recorded.push(seen),
            }
            recorded.sort_by_key(|known| known.started.0);
            if !remedy.flagged_old && !remedy.deleting && self.has_passed(after(remedy.created, OLD)) {
                self.act(name, Action::FlagOld(remedy.clone()));
            }
        }
    }

    fn finish(mut self, disabled: Option<&Disabled>) -> Plan {
        let Input { status: before, nodes, pause_requests, now, .. } = *self.input;
        let (flag, reason, message) = match disabled {
            Some(Disabled { reason, message }) => (true, *reason, message.as_str()),
            None => (false, "NodeHealthCheckEnabled", "No issues found, NodeHealthCheck is enabled."),
        };
        if self.find_condition("Disabled", flag).is_none_or(|was| was.reason != reason) {
            let reason = if disabled.is_some() { "Disabled" } else { "Enabled" };
            self.plan.notices.insert(Notice { warning: disabled.is_some(), reason, message: message.into() });
        }
        self.set_condition("Disabled", flag, reason, message);
        let status = &mut self.plan.status;
        status.unhealthy_nodes = self.entries.into_values().filter(|entry| nodes.contains_key(&entry.name)).collect();
        status.in_flight_remediations.retain(|name, _| nodes.contains_key(name));
        let (phase, why) = match status.in_flight_remediations.len() {
            _ if disabled.is_some() => ("Disabled", format!("NHC is disabled: {reason}: {message}")),
            _ if !pause_requests.is_empty() => ("Paused", format!("NHC is paused: {}", pause_requests.join(","))),
            0 => ("Enabled", "NHC is enabled, no ongoing remediation".into()),
            count => ("Remediating", format!("NHC is remediating {count} nodes")),
        };
        (status.phase, status.reason) = (Some(phase.into()), Some(why));
        if status != before {
            status.last_update_time = Some(Time(now));
        }
        self.plan
    }

    /// The planned status's condition of this type, if it has this value.
    fn find_condition(&self, type_: &str, value: bool) -> Option<&Condition> {
        let status = format_condition_status(value);
        self.plan.status.conditions.iter().find(|condition| condition.type_ == type_ && condition.status == status)
    }

    /// Keeps `lastTransitionTime` unless `value` changes.
    fn set_condition(&mut self, type_: &str, value: bool, reason: &str, message: &str) {
        let since = self.find_condition(type_, value).map(|condition| condition.last_transition_time.clone());
        let conditions = &mut self.plan.status.conditions;
        conditions.retain(|condition| condition.type_ != type_);
        conditions.push(Condition {
            type_: type_.into(),
            status: format_condition_status(value).into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: since.unwrap_or(Time(self.input.now)),
            observed_generation: None,
        });
        conditions.sort_by(|a, b| a.type_.cmp(&b.type_));
    }

    fn owned(&self, name: &str) -> Vec<&'a Remedy> {
        self.remedies.get(name).into_iter().flatten().copied().filter(|remedy| remedy.owned).collect()
    }

    fn entry(&mut self, name: &str) -> &mut UnhealthyNode {
        self.entries.entry(name.into()).or_insert_with(|| UnhealthyNode { name: name.into(), ..Default::default() })
    }

    fn lease<'b>(&'b self, node: &'b str) -> NodeLease<'b> {
        NodeLease { node, holder: &self.holder, stored: self.input.leases.get(node), now: self.input.now }
    }

    fn release(&mut self, name: &str) {
        if let Some(stored) = self.input.leases.get(name).filter(|_| self.lease(name).is_ours()) {
            self.act(name, Action::Release(Box::new(stored.clone())));
        }
    }

    fn act(&mut self, name: &str, action: Action) {
        self.plan.actions.entry(name.into()).or_default().push(action);
    }

    fn skipped(&mut self, warning: bool, message: String) {
        self.plan.notices.insert(Notice { warning, reason: "RemediationSkipped", message });
    }

    /// Whether the deadline is strictly past. If not, the next pass comes in time for it.
    fn has_passed(&mut self, deadline: Timestamp) -> bool {
        if self.input.now <= deadline {
            self.wake_at(deadline);
        }
        self.input.now > deadline
    }

    /// [`has_passed`](Self::has_passed) for a `start` that is stored in whole seconds, and so may be up to 1 s early.
    fn has_elapsed(&mut self, start: Timestamp, duration: SignedDuration) -> bool {
        self.has_passed(after(start, duration.saturating_add(SignedDuration::from_secs(1))))
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |earlier| earlier.min(time)));
    }

    fn wake_in(&mut self, delay: SignedDuration) {
        self.wake_at(after(self.input.now, delay));
    }
}
