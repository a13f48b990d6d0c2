//! One budget's counts at one moment.
//!
//! Counting takes time in proportion to the budget's size. Everything that is asked of the result does not.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};

use super::{Availability, Cost, Down, Expects, Member, Scope, State, Zdb, account::Account};
use crate::api::{
    names::{OwnerRef, Uid, Zone},
    zdb::{Action, Grant, Protect},
};

#[derive(Clone, Debug)]
pub struct Standing {
    pub zdb: Arc<Zdb>,
    /// Why the budget cannot be evaluated.
    pub fault: Option<String>,
    /// The expected pods of all zones.
    pub expected: u32,
    /// `maxUnavailable`, in pods.
    pub max: u32,
    /// In name order.
    pub zones: Box<[ZoneCount]>,
    /// What is down in no known zone.
    pub unplaced: Vec<Down>,
    /// The number of pods that `unplaced` stands for.
    pub missing: u32,
    /// The pods that are under an open grant which no waiver covers.
    pub(super) granted: HashSet<Uid>,
    /// With `protect: [Delete]`: the pods that their owner can do without, and how many of its pods it can spare.
    pub(super) spare: HashMap<Uid, u32>,
    owners: Vec<(OwnerRef, Option<i32>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ZoneCount {
    pub zone: Zone,
    pub available: u32,
    /// Longest down first.
    pub down: Vec<Down>,
    /// When a pod that is available here last turned Ready.
    pub last_ready: Option<Timestamp>,
}

impl ZoneCount {
    /// The pods that are available or down here.
    pub fn expected(&self) -> u32 {
        self.available + self.down.len() as u32
    }
}

impl Standing {
    /// Counts `scope` and the grants in the budget's status.
    pub fn count(zdb: Arc<Zdb>, scope: &Scope, now: Timestamp) -> Self {
        let mut zones = BTreeMap::new();
        let mut waived_missing: u32 =
            zdb.waivers_at(now).filter_map(|w| w.missing_replicas).map(i32::unsigned_abs).fold(0, u32::saturating_add);
        let remember_available = waived_missing > 0;
        let (mut fault, mut expected) = (zdb.fault.clone(), 0u32);
        let (mut unplaced, mut spare, mut owners) =
            (Vec::new(), HashMap::default(), Vec::with_capacity(scope.workloads.len()));

        for account in Account::open(scope, &zdb.status.grants) {
            for (member, zone) in
                account.available.iter().filter(|m| m.covered).filter_map(|m| Some((m, m.zone.as_ref()?)))
            {
                let count = entry(&mut zones, zone);
                count.available += 1;
                count.last_ready = count.last_ready.max(Some(member.pod.since));
            }
            let balance = account.balance();
            expected = expected.saturating_add(balance.expected);
            for (zone, mut down) in balance.down {
                let count = zone.map(|zone| entry(&mut zones, &zone));
                if is_waived(&zdb, &down.name, down.grant.as_deref(), now) {
                    continue;
                }
                match count {
                    Some(count) => count.down.push(down),
                    None if matches!(down.state, State::Absent(_) | State::Unscheduled) => {
                        let waived = waived_missing.min(down.pods());
                        waived_missing -= waived;
                        if waived < down.pods() {
                            if let State::Absent(pods) = &mut down.state {
                                *pods -= waived;
                            }
                            unplaced.push(down);
                        }
                    }
                    None => unplaced.push(down),
                }
            }
            if zdb.protect.contains(&Protect::Delete) {
                spare.extend(spare_pods(&account));
            }
            if let Some(owner) = account.owner {
                let staying = || account.pods.iter().filter(|m| !m.pod.terminating).count() + account.succeeded;
                let pods = match &owner.expects {
                    Expects::NoScale => Some(staying()),
                    Expects::Count(_) if remember_available => Some(account.pods.iter().filter(|m| m.is_up()).count()),
                    Expects::Unreadable(why) => {
                        fault.get_or_insert_with(|| format!("owner {} cannot be read: {why}", owner.id));
                        None
                    }
                    _ => None,
                };
                owners.push((owner.id.clone(), pods.map(|pods| pods.max(account.remembered()) as i32)));
            }
        }

        let mut zones: Box<[ZoneCount]> = zones.into_values().collect();
        for count in &mut zones {
            count.down.sort_by(|a, b| (a.since.unwrap_or(now), &a.name).cmp(&(b.since.unwrap_or(now), &b.name)));
        }
        let counted = zdb.status.grants.iter().filter(|grant| !is_waived(&zdb, &grant.pod, Some(grant), now));
        Self {
            fault,
            expected,
            max: zdb.max_unavailable.of(expected),
            zones,
            missing: unplaced.iter().map(Down::pods).fold(0, u32::saturating_add),
            unplaced,
            granted: counted.map(|grant| grant.uid.clone()).collect(),
            spare,
            owners,
            zdb,
        }
    }

    pub fn zone(&self, zone: &Zone) -> Option<&ZoneCount> {
        self.zones.binary_search_by(|count| count.zone.cmp(zone)).ok().map(|index| &self.zones[index])
    }

    /// The zones that have a pod down.
    pub fn disrupted(&self) -> impl Iterator<Item = &ZoneCount> {
        self.zones.iter().filter(|count| !count.down.is_empty())
    }

    /// How many of a zone's pods must stay available.
    pub fn desired(&self, count: &ZoneCount) -> u32 {
        count.expected().saturating_sub(self.max)
    }

    pub fn is_granted(&self, pod: &Uid) -> bool {
        self.granted.contains(pod)
    }

    /// The grant that records `member`'s disruption at `cost`. `owner` is that of its workload.
    pub fn grant(
        &self,
        member: &Member,
        owner: Option<&OwnerRef>,
        attempt: Attempt,
        cost: Cost,
        now: Timestamp,
    ) -> Option<Grant> {
        let pod = &member.pod;
        let waivers = self.zdb.waivers_at(now).filter(|waiver| waiver.pod.as_deref() == Some(&pod.name));
        let is_down = |count: &ZoneCount| count.down.iter().any(|down| down.name == pod.name);
        Some(Grant {
            id: attempt.id.into(),
            pod: pod.name.to_string(),
            uid: pod.uid.clone(),
            zone: member.zone.clone().filter(|_| cost != Cost::Nothing)?,
            owner: owner.cloned(),
            by: attempt.by.chars().take(CALLER_LENGTH).collect(),
            at: MicroTime(now),
            action: attempt.action,
            free: matches!(cost, Cost::Free | Cost::Spare),
            was_down: cost == Cost::Free && member.zone.as_ref().and_then(|zone| self.zone(zone)).is_some_and(is_down),
            owner_pods: self.owners.iter().find(|(id, _)| Some(id) == owner).and_then(|(_, pods)| *pods),
            restarts: (attempt.action == Action::InPlaceUpdate).then_some(pod.restarts.into()),
            despite_waiver: waivers.map(|waiver| waiver.until.0).max().filter(|_| member.is_up()).map(Time),
        })
    }
}

/// Keeps a full list of grants well inside etcd's limit on the size of an object.
const CALLER_LENGTH: usize = 128;

/// Who wants a grant, and for what.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    pub id: &'a str,
    pub by: &'a str,
    pub action: Action,
}

fn entry<'a>(zones: &'a mut BTreeMap<Zone, ZoneCount>, zone: &Zone) -> &'a mut ZoneCount {
    zones.entry(zone.clone()).or_insert_with(|| ZoneCount {
        zone: zone.clone(),
        available: 0,
        down: Vec::new(),
        last_ready: None,
    })
}

/// A waiver is for a pod that is already dead: it never hides the loss of one that was available while it was in force.
pub(super) fn is_waived(zdb: &Zdb, pod: &str, grant: Option<&Grant>, now: Timestamp) -> bool {
    let despite = grant.and_then(|grant| grant.despite_waiver.as_ref());
    zdb.waivers_at(now)
        .any(|waiver| waiver.pod.as_deref() == Some(pod) && despite.is_none_or(|end| waiver.until.0 > end.0))
}

fn spare_pods(account: &Account) -> Vec<(Uid, u32)> {
    let spare = |member: &Member| match account.expects() {
        // A marked pod is not among the available ones, so its owner needs no surplus to spare it.
        Expects::Count(want) if !member.is_up() && account.available.len() >= *want as usize => u32::MAX,
        Expects::Count(want) => (account.available.len() as u32).saturating_sub(*want),
        Expects::Ordinals(_) if !account.expects_name(&member.pod.name) => u32::MAX,
        Expects::Nothing if account.owner.is_some() => u32::MAX,
        _ => 0,
    };
    let marked = account.pods.iter().filter(|m| m.availability() == Availability::Marked);
    let ready = account.available.iter().chain(marked);
    ready.map(|m| (m.pod.uid.clone(), spare(m))).filter(|(_, spare)| *spare > 0).collect()
}
