//! Whether enough nodes are healthy for repairs to start, and have been for `stormCooldownDuration`.
//!
//! The status's conditions are the only state, so a storm and its cooldown survive a restart:
//!
//! | State | `StormActive` | `StormCooldownActive` | Ends when |
//! |---|---|---|---|
//! | normal | false or absent | false or absent | a node is unhealthy and the threshold is not met: storm |
//! | storm | true | false | the threshold is met: cooldown |
//! | cooldown | true | true | the threshold is not met: storm. The duration has elapsed: normal |

use k8s_openapi::jiff::SignedDuration;

use super::{Notice, Pass};
use crate::controllers::nhc::policy::{Health, Policy, Threshold};

const STORM: &str = "StormActive";
const COOLDOWN: &str = "StormCooldownActive";
const REASON: &str = "HealthyNodeThresholdChange";

#[derive(Clone, Copy, PartialEq)]
enum StormState {
    Normal,
    Storm,
    Cooldown,
}

impl Pass<'_> {
    /// Updates the storm's state and nothing else, so that a storm during a pause still has its cooldown.
    pub(super) fn track_storm(&mut self, policy: &Policy) {
        let (mut selected, mut healthy, mut any_unhealthy) = (0, 0, false);
        for node in self.input.nodes.values().filter(|node| policy.selector.matches(&node.labels)) {
            selected += 1;
            match policy.health(node, self.input.now) {
                Health::Healthy => healthy += 1,
                Health::Unhealthy => any_unhealthy = true,
                Health::Failing(deadline) => self.wake_at(deadline),
                Health::Unknown => {}
            }
        }
        self.evaluate_threshold(policy, selected, healthy, any_unhealthy);
    }

    /// True if repairs may start or escalate.
    pub(super) fn evaluate_threshold(
        &mut self,
        policy: &Policy,
        selected: u32,
        healthy: u32,
        any_unhealthy: bool,
    ) -> bool {
        let mut obstacle = match policy.get_threshold(selected) {
            Ok(Threshold { healthy_count, .. }) if healthy >= healthy_count => None,
            Ok(Threshold { healthy_count, field }) => {
                Some(format!("Only {healthy} of {selected} nodes are healthy, and {field} needs {healthy_count}"))
            }
            Err(max_unhealthy) => Some(format!("maxUnhealthy is {max_unhealthy}, above the {selected} selected nodes")),
        };
        if let Some(cooldown) = policy.storm_cooldown {
            if self.update_storm(cooldown, obstacle.is_none(), any_unhealthy) == StormState::Cooldown {
                obstacle = Some("Repairs wait for stormCooldownDuration to elapse".into());
            }
        } else {
            self.plan.status.conditions.retain(|condition| ![STORM, COOLDOWN].contains(&condition.type_.as_str()));
        }
        let Some(obstacle) = obstacle else { return true };
        if any_unhealthy {
            self.skipped(true, obstacle);
        }
        false
    }

    fn update_storm(&mut self, cooldown: SignedDuration, is_threshold_met: bool, any_unhealthy: bool) -> StormState {
        let cooldown_start = self.find_condition(COOLDOWN, true).map(|condition| condition.last_transition_time.0);
        let previous = match (self.find_condition(STORM, true), cooldown_start) {
            (_, Some(_)) => StormState::Cooldown,
            (Some(_), None) => StormState::Storm,
            (None, None) => StormState::Normal,
        };
        let next = match previous {
            StormState::Normal if is_threshold_met || !any_unhealthy => StormState::Normal,
            _ if !is_threshold_met => StormState::Storm,
            _ if self.has_elapsed(cooldown_start.unwrap_or(self.input.now), cooldown) => StormState::Normal,
            _ => StormState::Cooldown,
        };
        if next != previous {
            let (event_reason, message) = match next {
                StormState::Storm => ("StormRecoveryStarted", "Too few nodes are healthy, so repairs are suspended"),
                StormState::Cooldown => (
                    "StormRecoveryCooldownStarted",
                    "Enough nodes are healthy; repairs resume after stormCooldownDuration",
                ),
                StormState::Normal => ("StormRecoveryEnded", "stormCooldownDuration has elapsed, so repairs resume"),
            };
            self.set_condition(STORM, next != StormState::Normal, REASON, message);
            self.set_condition(COOLDOWN, next == StormState::Cooldown, REASON, message);
            let warning = next != StormState::Normal;
            self.plan.notices.insert(Notice { warning, reason: event_reason, message: message.into() });
        }
        next
    }
}
