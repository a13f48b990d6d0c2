//! Which pods a rollout deletes next: a pure function of the set, its pods, the last batch and a time.
//!
//! - A batch never spans zones.
//! - A serving pod is chosen only while every expected pod, apart from its own batch, is available.
//! - While a pod of the last batch is still standing, its deletion may be on its way, so no other pod is chosen.

use std::{cmp::Reverse, collections::BTreeMap, fmt, ops::Range};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{pace::Pace, records::Set};
use crate::{
    api::{names::Zone, zau::Batch},
    budget::{Member, Phase, State},
};

/// The pods that a set should have, by ordinal. Surplus pods are left out: they are neither replaced nor waited for.
pub struct Roster<'a> {
    set: &'a Set,
    ordinals: &'a [Range<u32>],
    pods: BTreeMap<u32, &'a Member>,
}

#[derive(Debug, PartialEq)]
pub enum Plan {
    /// Every pod is at the update revision and available.
    Done,
    /// A new batch.
    Start(Vec<Member>),
    /// What is left of the last batch.
    Resume(Vec<Member>),
    /// What is left of the last batch may not be deleted now, and may yet be by a request that was sent before.
    InDoubt,
    Wait(Wait),
    /// The only old pods left have no zone. This is one of them.
    NoZone(Member),
}

#[derive(Debug, PartialEq)]
pub struct Wait {
    /// Never empty. Of missing pods it holds the first few.
    pub on: Vec<Obstacle>,
    pub count: usize,
    /// The pod that would go next, when nothing in its own zone or in the last batch is in the way.
    pub next: Option<Member>,
}

/// An expected pod that is not available.
#[derive(Debug, PartialEq)]
pub struct Obstacle {
    pub pod: String,
    ordinal: u32,
    zone: Option<Zone>,
    /// `None` for a pod that is up, but has been for less than `minReadySeconds`.
    state: Option<State>,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.state.as_ref().map_or("within minReadySeconds".into(), State::to_string);
        match &self.zone {
            Some(zone) => write!(f, "{} ({state} in {zone})", self.pod),
            None => write!(f, "{} ({state})", self.pod),
        }
    }
}

/// Whether deleting it would take anything out of service.
pub fn is_serving(member: &Member) -> bool {
    member.pod.phase == Phase::Running && member.pod.ready
}

impl<'a> Roster<'a> {
    pub fn new(set: &'a Set, ordinals: &'a [Range<u32>], members: &'a [Member]) -> Self {
        let pods = members
            .iter()
            .filter_map(|member| Some((member.pod.name.rsplit_once('-')?.1.parse().ok()?, member)))
            .filter(|(ordinal, _)| ordinals.iter().any(|range| range.contains(ordinal)))
            .collect();
        Self { set, ordinals, pods }
    }

    pub fn replicas(&self) -> u32 {
        self.ordinals.iter().map(|range| range.len() as u32).sum()
    }

    pub fn updated(&self) -> usize {
        self.pods
            .values()
            .filter(|member| member.pod.revision.as_deref().is_some_and(|it| it == self.set.update_revision))
            .count()
    }

    /// Pods that are still to be replaced, lowest ordinal first.
    pub fn old(&self) -> impl Iterator<Item = (u32, &'a Member)> {
        self.pods.iter().map(|(ordinal, member)| (*ordinal, *member)).filter(|(_, member)| self.is_old(member))
    }

    fn is_old(&self, member: &Member) -> bool {
        !member.pod.is_leaving() && member.pod.revision.as_deref().is_some_and(|it| it != self.set.update_revision)
    }

    pub fn plan(&self, pace: Pace, step: i32, last: Option<&Batch>, now: Timestamp) -> Plan {
        let last = last.map_or(&[][..], |batch| &batch.pods);
        let in_last = |obstacle: &Obstacle| last.iter().any(|pod| pod.name == obstacle.pod);
        let (obstacles, count) = self.obstacles(last.len() + 4, now);

        let recorded = |member: &Member| last.iter().any(|pod| pod.uid == member.pod.uid);
        if self.pods.values().any(|member| recorded(member) && !member.pod.is_leaving()) {
            let clear = obstacles.iter().all(in_last);
            let rest = self.old().map(|(_, member)| member).filter(|it| recorded(it) && (clear || !is_serving(it)));
            let rest: Vec<_> = rest.cloned().collect();
            return if rest.is_empty() { Plan::InDoubt } else { Plan::Resume(rest) };
        }

        let mut candidates = self.candidates();
        let Some(&(first_ordinal, first)) = candidates.first() else {
            return if count == 0 { Plan::Done } else { Plan::Wait(Wait { on: obstacles, count, next: None }) };
        };
        let blocks = |obstacle: &Obstacle| match obstacle.state {
            _ if is_serving(first) => true,
            // A pod that is down waits only for the last batch, which shows whether the revision works.
            _ if !in_last(obstacle) => false,
            // The set makes no later pod until this one is Ready.
            Some(State::Absent(_)) => !(self.set.ordered && obstacle.ordinal > first_ordinal),
            _ => !self.is_old(self.pods[&obstacle.ordinal]),
        };
        if obstacles.iter().any(blocks) {
            let elsewhere = obstacles.iter().all(|obstacle| obstacle.zone != first.zone && !in_last(obstacle));
            let next = (elsewhere && is_serving(first)).then(|| first.clone());
            return Plan::Wait(Wait { on: obstacles, count, next });
        }
        if first.zone.is_none() && is_serving(first) {
            return Plan::NoZone(first.clone());
        }
        candidates.retain(|(_, member)| member.zone == first.zone);
        candidates.truncate(pace.size(step, self.replicas()));
        Plan::Start(candidates.into_iter().map(|(_, member)| member.clone()).collect())
    }

    /// Old pods in the order of their replacement. While some are down, only those: they cost nothing, and may be
    /// what a broken revision left behind.
    fn candidates(&self) -> Vec<(u32, &'a Member)> {
        let (serving, down): (Vec<_>, Vec<_>) = self.old().partition(|(_, member)| is_serving(member));
        if self.set.ordered && !down.is_empty() {
            return down;
        }
        let mut candidates = if down.is_empty() { serving } else { down };
        candidates.sort_by_key(|&(ordinal, member)| (member.zone.is_none(), &member.zone, Reverse(ordinal)));
        candidates
    }

    /// The obstacles, with no more than `most_missing` missing pods, and how many there are in all.
    fn obstacles(&self, most_missing: usize, now: Timestamp) -> (Vec<Obstacle>, usize) {
        let min_ready = self.set.min_ready;
        let present = self.pods.iter().filter_map(|(&ordinal, member)| {
            let pod = &member.pod;
            let state = State::of(member);
            let fresh = min_ready > SignedDuration::ZERO && now.duration_since(pod.since) < min_ready;
            (state.is_some() || fresh).then(|| Obstacle {
                pod: pod.name.to_string(),
                ordinal,
                zone: member.zone.clone(),
                state,
            })
        });
        let mut obstacles: Vec<_> = present.collect();
        let count = obstacles.len() + self.replicas() as usize - self.pods.len();
        let missing = self.ordinals.iter().cloned().flatten().filter(|ordinal| !self.pods.contains_key(ordinal));
        obstacles.extend(missing.take(most_missing).map(|ordinal| Obstacle {
            pod: format!("{}-{ordinal}", self.set.name),
            ordinal,
            zone: None,
            state: Some(State::Absent(1)),
        }));
        (obstacles, count)
    }
}

#[cfg(test)]
mod tests;
