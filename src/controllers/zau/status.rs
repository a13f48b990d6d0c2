//! What a rollout says of itself: pure functions from what it found to the status to store.

use std::fmt::Display;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

use super::{plan::Roster, records::Set};
use crate::api::zau::{COMPLETE, VALID, ZauStatus};

/// A message names this many pods and counts the rest.
const NAMED: usize = 3;

/// The reason of the `Complete` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    UpToDate,
    Updating,
    WaitingForPods,
    WaitingForBudget,
    AlarmFiring,
    AlarmUnreadable,
    ZoneUnknown,
    DryRun,
    Failing,
    Invalid,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::UpToDate => "UpToDate",
            Self::Updating => "Updating",
            Self::WaitingForPods => "WaitingForPods",
            Self::WaitingForBudget => "WaitingForBudget",
            Self::AlarmFiring => "AlarmFiring",
            Self::AlarmUnreadable => "AlarmUnreadable",
            Self::ZoneUnknown => "ZoneUnknown",
            Self::DryRun => "DryRun",
            Self::Failing => "Failing",
            Self::Invalid => "Invalid",
        }
    }

    fn is_paused(self) -> bool {
        matches!(self, Self::AlarmFiring | Self::AlarmUnreadable)
    }

    pub fn needs_attention(self) -> bool {
        self.is_paused() || matches!(self, Self::ZoneUnknown | Self::Failing | Self::Invalid)
    }
}

/// The first few of `count` things.
pub fn few(things: impl IntoIterator<Item = impl Display>, count: usize) -> String {
    let named: Vec<_> = things.into_iter().take(NAMED).map(|thing| thing.to_string()).collect();
    match count.saturating_sub(named.len()) {
        0 => named.join(", "),
        rest => format!("{} and {rest} more", named.join(", ")),
    }
}

/// Takes the revisions from the set and the counts from its pods. A new revision starts again at step 0.
pub fn count(status: &mut ZauStatus, set: &Set, roster: &Roster) {
    if status.update_revision.as_ref() != Some(&set.update_revision) {
        status.update_revision = Some(set.update_revision.clone());
        (status.update_step, status.deleted_replicas) = (None, None);
    }
    status.current_revision.get_or_insert_with(|| set.current_revision.clone());
    status.replicas = Some(roster.replicas() as i32);
    status.updated_replicas = Some(roster.updated() as i32);
    status.old_replicas.values_mut().for_each(|count| *count = 0);
    for zone in roster.old().filter_map(|(_, member)| member.zone.as_ref()) {
        *status.old_replicas.entry(zone.to_string()).or_default() += 1;
    }
}

pub fn is_rollback(status: &ZauStatus) -> bool {
    [&status.current_revision, &status.previous_revision].contains(&&status.update_revision)
}

/// Ends the rollout. A revision that was rolled back is forgotten, so that trying it again is no rollback.
pub fn finish(status: &mut ZauStatus) {
    if status.current_revision != status.update_revision {
        status.previous_revision = status.current_revision.clone().filter(|_| !is_rollback(status));
        status.current_revision.clone_from(&status.update_revision);
    }
    (status.update_step, status.deleted_replicas, status.batch) = (None, None, None);
}

pub fn say(status: &mut ZauStatus, generation: i64, state: State, message: String, now: Timestamp) {
    let condition = |kind: &str, holds: bool, reason: &str, message: String| {
        let holds = if holds { "True" } else { "False" };
        let unchanged = status.conditions.iter().find(|old| old.type_ == kind && old.status == holds);
        Condition {
            type_: kind.into(),
            status: holds.into(),
            reason: reason.into(),
            message,
            observed_generation: Some(generation),
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    let valid = match state {
        State::Invalid => condition(VALID, false, state.as_str(), message.clone()),
        _ => condition(VALID, true, VALID, String::new()),
    };
    status.conditions = vec![valid, condition(COMPLETE, state == State::UpToDate, state.as_str(), message)];
    status.observed_generation = Some(generation);
    status.paused_rollout = state.is_paused().then_some(true);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn see(status: &mut ZauStatus, revision: &str) {
        let set = Set { current_revision: "a".into(), update_revision: revision.into(), ..Set::default() };
        count(status, &set, &Roster::new(&set, &[], &[]));
    }

    #[test]
    fn a_new_revision_restarts_the_step_even_while_paused() {
        let mut status = ZauStatus::default();
        see(&mut status, "b");
        status.update_step = Some(3);
        say(&mut status, 1, State::AlarmFiring, String::new(), Timestamp::UNIX_EPOCH);
        see(&mut status, "b");
        assert_eq!((status.update_step, status.paused_rollout), (Some(3), Some(true)));
        see(&mut status, "c");
        assert_eq!(status.update_step, None);
    }

    #[test]
    fn a_return_is_a_rollback_and_a_second_try_is_not() {
        let mut status = ZauStatus::default();
        let mut roll = |revision, whole| {
            see(&mut status, revision);
            let rollback = is_rollback(&status);
            if whole {
                finish(&mut status);
            }
            rollback
        };
        assert_eq!([roll("b", false), roll("a", true)], [false, true]);
        assert_eq!([roll("b", true), roll("a", true), roll("b", true)], [false, true, false]);
    }
}
