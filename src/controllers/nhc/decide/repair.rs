//! The next step for one unhealthy node: start a remedy, keep it going, or give it up.

use std::collections::BTreeSet;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::SignedDuration};

use super::{Action, Notice, Pass, RETRY_BLOCKED};
use crate::controllers::nhc::{
    policy::Policy,
    records::{Node, Remedy, after},
};

impl Pass<'_> {
    /// The control-plane nodes that any check is repairing, or is about to.
    pub(super) fn control_plane_under_repair(&self) -> BTreeSet<String> {
        let input = self.input;
        let labelled = input.remedies.iter().filter(|remedy| remedy.control_plane).map(|remedy| &remedy.node);
        let here = input.status.in_flight_remediations.keys().filter(|name| self.entries.contains_key(*name));
        let is_control_plane = |name: &&String| input.nodes.get(*name).is_some_and(|node| node.is_control_plane());
        here.chain(input.elsewhere).filter(is_control_plane).chain(labelled).cloned().collect()
    }

    pub(super) fn repair(&mut self, policy: &Policy, name: &str, node: &Node, control_plane: &mut BTreeSet<String>) {
        if node.is_excluded() {
            return self.skipped(true, format!("Node {name} has the label that excludes it from remediation"));
        }
        if let Some(other) = control_plane.iter().find(|other| node.is_control_plane() && *other != name) {
            return self.blocked(format!("Control-plane node {name} waits for the repair of {other}"));
        }
        let Some(index) =
            (0..policy.steps.len()).find(|&index| !policy.escalates || !self.gave_up(policy, index, name))
        else {
            let message = format!("Every remedy for node {name} has timed out or failed");
            self.plan.notices.insert(Notice { warning: true, reason: "NoTemplateLeft", message });
            return;
        };
        if let Some(rival) = self.lease(name).rival() {
            return self.blocked(format!("Node {name} is leased to {rival}"));
        }
        let step = &policy.steps[index];
        if let Some(remedy) = self.owned(name).into_iter().find(|remedy| remedy.kind == step.kind) {
            return self.continue_with(policy, index, remedy, node);
        }
        let in_the_way = |remedy: &&Remedy| {
            remedy.kind == step.kind && remedy.namespace.as_ref().is_none_or(|at| *at == step.template.namespace)
        };
        if self.remedies.get(name).is_some_and(|remedies| remedies.iter().any(in_the_way)) {
            return self.blocked(format!("Node {name} already has a {} that this check does not own", step.kind));
        }
        let since = self.input.status.in_flight_remediations.get(name).cloned().unwrap_or(Time(self.input.now));
        self.plan.status.in_flight_remediations.entry(name.into()).or_insert(since);
        if node.is_control_plane() {
            control_plane.insert(name.into());
        }
        self.hold(name, node, step.timeout);
        self.act(name, Action::Create(index));
    }

    fn continue_with(&mut self, policy: &Policy, index: usize, remedy: &Remedy, node: &Node) {
        let (name, period) = (&remedy.node, policy.steps[index].timeout);
        if self.gave_up(policy, index, name) {
            return self.release(name);
        }
        let earlier = policy.steps[..index].iter().map(|step| step.timeout);
        let allowed = earlier.fold(period.saturating_mul(3), SignedDuration::saturating_add);
        let timeout = after(remedy.created, period);
        // However old the lease, a remedy that started late has its full time.
        let deadline = self.lease(name).acquired().map(|acquired| after(acquired, allowed).max(timeout));
        let overdue = deadline.is_some_and(|deadline| self.has_passed(deadline));
        if overdue || policy.escalates && (remedy.succeeded == Some(false) || self.has_passed(timeout)) {
            self.act(name, Action::TimeOut(remedy.clone()));
            if overdue {
                self.release(name);
            }
        } else if let Some(time) = self.lease(name).good_until(period) {
            self.wake_at(time);
        } else {
            self.hold(name, node, period);
        }
    }

    fn gave_up(&self, policy: &Policy, index: usize, name: &str) -> bool {
        let kind = Some(&policy.steps[index].kind);
        let mut recorded = self.entries.get(name).into_iter().flat_map(|entry| &entry.remediations);
        recorded.any(|known| known.resource.kind.as_ref() == kind && known.timed_out.is_some())
    }

    fn hold(&mut self, name: &str, node: &Node, period: SignedDuration) {
        let anew = self.entry(name).remediations.is_empty();
        self.act(name, Action::Hold(Box::new(self.lease(name).held(node, period, anew))));
    }

    fn blocked(&mut self, message: String) {
        self.skipped(true, message);
        self.wake_in(RETRY_BLOCKED);
    }
}
