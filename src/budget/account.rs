//! One owner's pods and grants, set against what it should have.
//!
//! A grant, its pod and its not-yet-Ready replacement count once, in the grant's zone.

use std::ops::Range;

use compact_str::format_compact;
use foldhash::{HashMap, HashSet};

use super::{Down, Expects, Member, Owner, Phase, Scope};
use crate::api::{
    names::{Uid, Zone},
    zdb::Grant,
};

/// Absent ordinals beyond this many are counted but not named.
const NAMED_ORDINALS: usize = 200;

pub(super) struct Account<'a> {
    pub owner: Option<&'a Owner>,
    /// Its pods that have not finished.
    pub pods: Vec<&'a Member>,
    /// Its grants, oldest first.
    pub grants: Vec<&'a Grant>,
    /// Pods that are up and under no grant.
    pub available: Vec<&'a Member>,
    /// Pods that are not up and under no grant.
    pub sick: Vec<&'a Member>,
    /// Pods of an owner with no scale that did their work, and so need no replacement.
    pub succeeded: usize,
}

/// What an [`Account`] adds to its budget's counts.
#[derive(Default)]
pub(super) struct Balance {
    /// `None` is the unknown zone.
    pub down: Vec<(Option<Zone>, Down)>,
    /// The covered pods that it should have.
    pub expected: u32,
}

impl<'a> Account<'a> {
    /// One account for each workload. Every grant is in exactly one of them.
    pub fn open(scope: &'a Scope, grants: &'a [Grant]) -> Vec<Self> {
        let granted: HashSet<&Uid> = grants.iter().map(|grant| &grant.uid).collect();
        let mut by_owner: HashMap<Option<&Uid>, Vec<&Grant>> = HashMap::default();
        for grant in grants {
            by_owner.entry(grant.owner.as_ref().map(|owner| &owner.uid)).or_default().push(grant);
        }
        let account = |owner: Option<&'a Owner>, members: &'a [Member], grants| {
            let pods: Vec<_> = members.iter().filter(|member| !member.pod.is_finished()).collect();
            let (available, sick) = pods.iter().filter(|m| !granted.contains(&m.pod.uid)).partition(|m| m.is_up());
            let succeeded = match owner {
                Some(Owner { expects: Expects::NoScale, .. }) => {
                    members.iter().filter(|m| m.pod.phase == Phase::Succeeded && !m.pod.terminating).count()
                }
                _ => 0,
            };
            Self { owner, pods, grants, available, sick, succeeded }
        };
        let mut accounts = Vec::with_capacity(scope.workloads.len());
        for workload in &scope.workloads {
            let owner = workload.owner.as_deref();
            let grants = by_owner.remove(&owner.map(|owner| &owner.id.uid)).unwrap_or_default();
            accounts.push(account(owner, &workload.pods, grants));
        }
        accounts.extend(by_owner.into_values().map(|grants| account(None, &[], grants)));
        accounts
    }

    pub fn expects(&self) -> &'a Expects {
        self.owner.map_or(&Expects::Nothing, |owner| &owner.expects)
    }

    pub fn expects_name(&self, name: &str) -> bool {
        self.owner.is_some_and(|owner| owner.expects_name(name))
    }

    /// The most pods that any of its open grants remembers it having.
    pub fn remembered(&self) -> usize {
        self.grants.iter().filter_map(|grant| usize::try_from(grant.owner_pods?).ok()).max().unwrap_or_default()
    }

    pub fn balance(&self) -> Balance {
        match (self.owner, self.expects()) {
            (Some(owner), Expects::Ordinals(ranges)) => self.by_ordinal(owner, ranges),
            (Some(owner), Expects::Count(want)) => self.by_count(owner, *want as usize),
            _ => self.without_scale(),
        }
    }

    fn by_ordinal(&self, owner: &Owner, ranges: &[Range<u32>]) -> Balance {
        let by_name: HashMap<&str, &Member> = self.pods.iter().map(|m| (m.pod.name.as_str(), *m)).collect();
        let mut down: Vec<_> = (self.distinct(|grant| &grant.pod))
            .map(|grant| (Some(grant.zone.clone()), Down::granted(grant, by_name.get(grant.pod.as_str()).copied())))
            .collect();

        let want: usize = ranges.iter().map(ExactSizeIterator::len).sum();
        let uncovered = self.pods.iter().filter(|m| !m.covered && self.expects_name(&m.pod.name)).count();
        if self.available.iter().filter(|m| self.expects_name(&m.pod.name)).count() < want {
            let granted: HashSet<&str> = self.grants.iter().map(|grant| grant.pod.as_str()).collect();
            let counts = |m: &Member| if m.pod.node.is_some() { m.covered } else { self.expects_name(&m.pod.name) };
            let sick = self.sick.iter().filter(|m| !granted.contains(m.pod.name.as_str()) && counts(m));
            down.extend(sick.map(|m| (m.zone.clone(), Down::sick(m))));

            let known: HashSet<&str> = by_name.into_keys().chain(granted).filter(|n| self.expects_name(n)).collect();
            let absent = want - known.len();
            let names = ranges.iter().cloned().flatten().map(|ordinal| format_compact!("{}-{ordinal}", owner.id.name));
            let names = names.filter(|name| !known.contains(name.as_str())).take(absent.min(NAMED_ORDINALS));
            down.extend(names.map(|name| (None, Down::absent(name, 1))));
            down.extend(unnamed(owner, absent.saturating_sub(NAMED_ORDINALS)));
        }
        Balance { down, expected: (want - uncovered) as u32 }
    }

    fn by_count(&self, owner: &Owner, want: usize) -> Balance {
        let (mut down, left) = self.granted();
        if self.available.len() < want {
            let (scheduled, unscheduled): (Vec<_>, Vec<_>) = self.sick.iter().partition(|m| m.pod.node.is_some());
            let have = self.available.len() + down.len() + scheduled.len();
            down.extend(unexplained(scheduled, &left, have.saturating_sub(want)));

            let missing = want.saturating_sub(have);
            let named: Vec<_> = unscheduled.iter().filter(|m| !m.pod.terminating).take(missing).collect();
            down.extend(named.iter().map(|m| (None, Down::sick(m))));
            down.extend(unnamed(owner, missing - named.len()));
        }
        let staying = |covered| self.pods.iter().filter(|m| m.covered == covered && !m.pod.terminating).count();
        Balance { down, expected: want.saturating_sub(staying(false)).max(staying(true).min(want)) as u32 }
    }

    fn without_scale(&self) -> Balance {
        let (mut down, left) = self.granted();
        let have = self.available.len() + self.succeeded + down.len() + self.sick.len();
        let replacements = if *self.expects() == Expects::NoScale { have.saturating_sub(self.remembered()) } else { 0 };
        down.extend(unexplained(self.sick.clone(), &left, replacements));
        Balance { down, expected: self.pods.iter().filter(|m| m.covered && !m.pod.terminating).count() as u32 }
    }

    /// One grant for each pod and zone: the oldest of those that a waiver is least able to hide.
    fn distinct(&self, pod: fn(&Grant) -> &str) -> impl Iterator<Item = &'a Grant> {
        let mut chosen = HashMap::default();
        for &grant in &self.grants {
            let best = chosen.entry((pod(grant), &grant.zone)).or_insert(grant);
            if grant.despite_waiver > best.despite_waiver {
                *best = grant;
            }
        }
        self.grants.iter().copied().filter(move |grant| chosen[&(pod(grant), &grant.zone)].id == grant.id)
    }

    /// One pod down for each granted UID, and the grants whose pod has left, so that a replacement may exist.
    fn granted(&self) -> (Vec<(Option<Zone>, Down)>, Vec<&'a Grant>) {
        let (mut down, mut left) = (Vec::new(), Vec::new());
        if self.grants.is_empty() {
            return (down, left);
        }
        let by_uid: HashMap<&Uid, &Member> = self.pods.iter().map(|m| (&m.pod.uid, *m)).collect();
        for grant in self.distinct(|grant| &grant.uid) {
            let member = by_uid.get(&grant.uid).copied();
            down.push((Some(grant.zone.clone()), Down::granted(grant, member)));
            if member.is_none_or(|m| m.pod.terminating) {
                left.push(grant);
            }
        }
        (down, left)
    }
}

/// The covered pods among `sick`, less at most `replacements` that each replace the pod of one grant in `left`.
///
/// Only a pod made after a grant can be its replacement. Otherwise a grant would hide an old pod that fails elsewhere.
fn unexplained(mut sick: Vec<&Member>, left: &[&Grant], replacements: usize) -> Vec<(Option<Zone>, Down)> {
    sick.sort_by_key(|m| m.pod.created);
    let mut left = left.iter().take(replacements).peekable();
    // A creation time has no fractions of a second.
    sick.retain(|m| m.pod.terminating || left.next_if(|g| g.at.0.as_second() <= m.pod.created.as_second()).is_none());
    sick.into_iter().filter(|m| m.covered).map(|m| (m.zone.clone(), Down::sick(m))).collect()
}

fn unnamed(owner: &Owner, pods: usize) -> Option<(Option<Zone>, Down)> {
    (pods > 0).then(|| (None, Down::absent(owner.id.to_string(), pods as u32)))
}
