//! The end of a repair: `healthyDelay`, and then the deletion of a recovered node's remediations.
//!
//! The delay's start is stored on the remediations, so it survives a restart. It covers only time in which the node
//! was healthy without interruption.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Action, Pass};
use crate::controllers::nhc::{
    policy::{Health, HealthyDelay, Policy},
    records::{Node, Remedy},
};

impl Pass<'_> {
    /// Advances or cancels a node's recovery. False while the node waits for its remediations to be deleted.
    pub(super) fn track_recovery(&mut self, policy: &Policy, name: &str, node: &Node, health: Health) -> bool {
        let owned = self.owned(name);
        // A clean-up that has begun is finished even if the node fails again, so no two repairs overlap.
        if health != Health::Healthy && !self.has_begun_clean_up(policy, name, &owned) {
            self.cancel_delay(name, &owned);
            return true;
        }
        if owned.is_empty() {
            self.entries.remove(name);
            if node.is_confirmed_healthy && policy.healthy_delay.is_some() && !self.input.elsewhere.contains(name) {
                self.act(name, Action::RemoveConfirmation);
            }
            return true;
        }
        self.record(name);
        let remaining: Vec<_> = owned.into_iter().filter(|remedy| !remedy.deleting).collect();
        let is_delayed = health == Health::Healthy && self.apply_delay(policy, name, node, &remaining);
        let now = self.input.now;
        let entry = self.entry(name);
        entry.conditions_healthy_timestamp.get_or_insert(Time(now));
        entry.healthy_delayed = is_delayed.then_some(true);
        if !is_delayed {
            remaining.into_iter().for_each(|remedy| self.act(name, Action::Delete(remedy.clone())));
        }
        false
    }

    fn has_begun_clean_up(&self, policy: &Policy, name: &str, owned: &[&Remedy]) -> bool {
        let has_recovered = self.entries.get(name).is_some_and(|entry| entry.conditions_healthy_timestamp.is_some());
        has_recovered
            && (policy.healthy_delay.is_none() || owned.is_empty() || owned.iter().any(|remedy| remedy.deleting))
    }

    /// Starts or continues the delay of a healthy node. True while its `remedies` must stay.
    fn apply_delay(&mut self, policy: &Policy, name: &str, node: &Node, remedies: &[&Remedy]) -> bool {
        let duration = match policy.healthy_delay {
            _ if node.is_confirmed_healthy || remedies.is_empty() => return false,
            None => return false,
            Some(HealthyDelay::UntilConfirmed) => return true,
            Some(HealthyDelay::For(duration)) => duration,
        };
        // A transition after the stored start is a failure that no pass saw, as during a restart or a pause.
        let transition = policy.get_last_transition(node).unwrap_or_default();
        let mut is_delayed = false;
        for &remedy in remedies {
            let stored = remedy.healthy_delay_start.filter(|start| *start >= transition);
            let start = stored.unwrap_or(self.input.now.max(transition));
            if stored.is_none() {
                self.act(name, Action::SetDelayStart(remedy.clone(), Some(start)));
            }
            is_delayed |= !self.has_elapsed(start, duration);
        }
        is_delayed
    }

    /// The node is not healthy, so its repair continues and any delay starts again at its next recovery.
    fn cancel_delay(&mut self, name: &str, owned: &[&Remedy]) {
        if let Some(entry) = self.entries.get_mut(name) {
            (entry.conditions_healthy_timestamp, entry.healthy_delayed) = (None, None);
        }
        for &remedy in owned.iter().filter(|remedy| remedy.healthy_delay_start.is_some() && !remedy.deleting) {
            self.act(name, Action::SetDelayStart(remedy.clone(), None));
        }
    }
}
