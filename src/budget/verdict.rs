//! May this pod go? The deciding rules, first match wins.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{Availability, Member, Phase, Standing, ZoneCount};
use crate::api::{
    names::Zone,
    zdb::{Action, UnhealthyPolicy},
};

/// What a disruption that may go ahead takes from its budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// The pod is finished, terminating or in no zone: there is nothing to record.
    Nothing,
    /// The pod is down already. It gets a grant that needs no allowance.
    Free,
    /// The pod's owner has all its replicas without it. It gets a grant that needs no allowance.
    Spare,
    /// An earlier attempt's grant counts the pod already. This one gets its own.
    Again,
    /// One of its zone's allowance.
    Allowance,
}

/// What is in a disruption's way.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// The budget cannot be evaluated.
    Fault,
    /// The pod's node lacks the topology label.
    NoZone,
    /// `maxUnavailable` is 0.
    Shut,
    /// Pods are down in no known zone.
    Missing,
    /// This other zone has a pod down, or is about to.
    OtherZone(Zone),
    /// The pod's own zone has as many pods down as it may.
    ZoneFull,
    /// This other zone has recovered, but may not have caught up until then.
    Settling(Zone, Timestamp),
    /// This other zone has waited since then, and goes next.
    Turn(Zone, Timestamp),
}

impl Obstacle {
    /// Whether the refused zone is waiting for another, and so takes a place in the queue.
    pub fn queues(&self) -> bool {
        matches!(self, Self::OtherZone(_) | Self::Settling(..) | Self::Turn(..))
    }
}

/// Disruptions that have been let through but that the counts do not hold yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pending<'a> {
    /// The zone whose allowance they took, and how much.
    pub spent: Option<(&'a Zone, u32)>,
    /// How many went as spare.
    pub spare: u32,
}

impl Standing {
    /// Judges a covered pod. `spec.dryRun` is for the caller to honour.
    pub fn judge(&self, member: &Member, action: Action, pending: Pending, now: Timestamp) -> Result<Cost, Obstacle> {
        let pod = &member.pod;
        if pod.is_leaving() {
            return Ok(Cost::Nothing);
        }
        let availability = member.availability();
        if availability < Availability::Marked {
            let waits = self.zdb.unhealthy_policy == UnhealthyPolicy::IfHealthyBudget
                && matches!(action, Action::Evict | Action::Rollout)
                && pod.phase == Phase::Running
                && !member.repairing
                && !member.node_gone;
            if waits {
                self.others_are_whole(member.zone.as_ref(), pending)?;
            }
            return Ok(if member.zone.is_some() { Cost::Free } else { Cost::Nothing });
        }
        if action == Action::Delete && self.spare.get(&pod.uid).is_some_and(|spare| pending.spare < *spare) {
            return Ok(Cost::Spare);
        }
        if self.fault.is_some() {
            return Err(Obstacle::Fault);
        }
        let zone = member.zone.as_ref().ok_or(Obstacle::NoZone)?;
        if availability == Availability::Marked {
            return self.judge_marked(member, zone, pending, now);
        }
        let room = self.room(zone, pending, now)?;
        if self.is_granted(&pod.uid) && room >= 0 {
            Ok(Cost::Again)
        } else if room > 0 {
            Ok(Cost::Allowance)
        } else {
            Err(Obstacle::ZoneFull)
        }
    }

    /// A marked pod may be serving, so it waits for other zones and takes allowance as an available one does.
    ///
    /// Marked pods of its own zone do not count against it, and it does not yield the turn: its zone cannot recover
    /// until it has gone.
    fn judge_marked(&self, member: &Member, zone: &Zone, pending: Pending, now: Timestamp) -> Result<Cost, Obstacle> {
        self.check_others_recovered(zone, pending, now)?;
        let lost = self.zone(zone).map_or(0, |count| count.down.iter().filter(|down| !down.is_only_marked()).count());
        match self.max {
            _ if self.is_granted(&member.pod.uid) => Ok(Cost::Again),
            0 => Err(Obstacle::Shut),
            max if lost as u32 + pending.spent.map_or(0, |(_, spent)| spent) < max => Ok(Cost::Allowance),
            _ => Err(Obstacle::ZoneFull),
        }
    }

    /// How many more of a zone's available pods may go now.
    pub fn allowed(&self, count: &ZoneCount, now: Timestamp) -> u32 {
        let room = self.room(&count.zone, Pending::default(), now).ok().filter(|_| self.fault.is_none());
        room.map_or(0, |room| room.clamp(0, count.available.into()) as u32)
    }

    /// Whether `zone` would be refused because of another zone.
    pub fn keeps_waiting(&self, zone: &Zone, pending: Pending, now: Timestamp) -> bool {
        self.room(zone, pending, now).is_err_and(|obstacle| obstacle.queues())
    }

    /// `maxUnavailable` less what is down in `zone`, if the zone is open.
    fn room(&self, zone: &Zone, pending: Pending, now: Timestamp) -> Result<i64, Obstacle> {
        if self.max == 0 {
            return Err(Obstacle::Shut);
        }
        self.check_others_recovered(zone, pending, now)?;
        if let Some(waiter) = self.goes_before(zone, now) {
            return Err(Obstacle::Turn(waiter.zone.clone(), waiter.since.0));
        }
        let down = self.zone(zone).map_or(0, |count| count.down.len() as i64);
        Ok(i64::from(self.max) - down - i64::from(pending.spent.map_or(0, |(_, spent)| spent)))
    }

    /// Fails if a zone other than `zone` has a pod down or is settling.
    fn check_others_recovered(&self, zone: &Zone, pending: Pending, now: Timestamp) -> Result<(), Obstacle> {
        self.others_are_whole(Some(zone), pending)?;
        let settling = self.zones.iter().filter(|count| count.zone != *zone);
        let settling = settling.filter_map(|count| Some((self.settled_at(count).filter(|at| now < *at)?, &count.zone)));
        settling.max().map_or(Ok(()), |(until, other)| Err(Obstacle::Settling(other.clone(), until)))
    }

    fn others_are_whole(&self, zone: Option<&Zone>, pending: Pending) -> Result<(), Obstacle> {
        let mut open = self.disrupted().map(|count| &count.zone).chain(pending.spent.map(|(zone, _)| zone));
        match open.find(|other| Some(*other) != zone) {
            Some(other) => Err(Obstacle::OtherZone(other.clone())),
            None if self.missing > 0 => Err(Obstacle::Missing),
            None => Ok(()),
        }
    }

    /// When the zone's newest Ready pod will have had its `settleTime`, if the budget has one.
    ///
    /// It is read from the pods, so every replica agrees and a restart cannot reset it.
    pub fn settled_at(&self, count: &ZoneCount) -> Option<Timestamp> {
        // The time of a condition is rounded down to the second.
        let wait = self.zdb.settle_time.is_positive().then(|| self.zdb.settle_time + SignedDuration::from_secs(1))?;
        Some(count.last_ready?.checked_add(wait).unwrap_or(Timestamp::MAX))
    }
}
