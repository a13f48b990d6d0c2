//! Zones take turns: the queue in a budget's status, and who must yield to whom.
//!
//! The queue only ever holds a zone back. Whatever it says, safety rests on the counts.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::{SignedDuration, Timestamp},
};

use super::Standing;
use crate::api::{
    names::Zone,
    zdb::{Turn, Waiter, ZdbStatus},
};

/// A zone that has not asked for this long loses its place. Cluster API, the slowest caller, asks every 20 s.
pub const WAITER_LAPSE: SignedDuration = SignedDuration::from_secs(45);

/// A waiter's `lastAsked` is written at most this often.
const WAITER_REFRESH: SignedDuration = SignedDuration::from_secs(10);

/// A zone with a pod down for this many turns is not expected to recover, so it is not made to yield.
const PATIENCE: i32 = 3;

impl Standing {
    /// The zones that are waiting, longest first.
    pub fn waiters(&self, now: Timestamp) -> impl Iterator<Item = &Waiter> {
        self.zdb.status.waiting.iter().filter(move |waiter| is_live(waiter, now))
    }

    /// Whether the queue already shows that `zone` is asking.
    pub fn knows_waiter(&self, zone: &Zone, now: Timestamp) -> bool {
        self.waiters(now).any(|waiter| waiter.zone == *zone && now.duration_since(waiter.last_asked.0) < WAITER_REFRESH)
    }

    /// The waiter that `zone` must yield to.
    pub(super) fn goes_before(&self, zone: &Zone, now: Timestamp) -> Option<&Waiter> {
        let turn_time = self.zdb.turn_time;
        let next = self.waiters(now).next().filter(|next| now.duration_since(next.since.0) >= turn_time)?;
        let turn = self.zdb.status.turn.as_ref();
        let has_turn = turn.is_some_and(|turn| turn.zone == *zone && now.duration_since(turn.since.0) < turn_time);
        let down_since = self.zone(zone).and_then(|count| count.down.first()?.since);
        let stuck = down_since.is_some_and(|since| now.duration_since(since) >= turn_time.saturating_mul(PATIENCE));
        (next.zone != *zone && !has_turn && !stuck).then_some(next)
    }
}

/// Drops the waiters that have lapsed, and queues or refreshes those in `asked`.
pub fn note_waiting(status: &mut ZdbStatus, asked: impl IntoIterator<Item = Zone>, now: Timestamp) {
    status.waiting.retain(|waiter| is_live(waiter, now));
    for zone in asked {
        match status.waiting.iter_mut().find(|waiter| waiter.zone == zone) {
            Some(waiter) if now.duration_since(waiter.last_asked.0) < WAITER_REFRESH => {}
            Some(waiter) => waiter.last_asked = MicroTime(now),
            None => status.waiting.push(Waiter { zone, since: MicroTime(now), last_asked: MicroTime(now) }),
        }
    }
}

/// Notes that `zone` has been given some of its allowance.
pub fn start_turn(status: &mut ZdbStatus, zone: &Zone, now: Timestamp) {
    status.waiting.retain(|waiter| waiter.zone != *zone);
    if status.turn.as_ref().is_none_or(|turn| turn.zone != *zone) {
        status.turn = Some(Turn { zone: zone.clone(), since: MicroTime(now) });
    }
}

fn is_live(waiter: &Waiter, now: Timestamp) -> bool {
    now.duration_since(waiter.last_asked.0) < WAITER_LAPSE
}
