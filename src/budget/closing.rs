//! Which grants have the proof that closes them.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use k8s_openapi::jiff::Timestamp;

use super::{Expects, Member, Scope, Zdb, account::Account, standing::is_waived};
use crate::api::{names::Uid, zdb::Grant};

/// A pod that is still there, not terminating, this long after its grant was not disrupted under it.
pub const GRANT_EXPIRY: Duration = Duration::from_secs(120);

/// An owner with no scale that has made no pod for this long is not going to.
const GIVE_UP: Duration = Duration::from_secs(600);

/// The ids of the grants that `scope` proves closed. `age` says how long a grant had been known when `scope` was read.
pub fn closable(zdb: &Zdb, scope: &Scope, age: impl Fn(&Grant) -> Duration, now: Timestamp) -> HashSet<String> {
    let mut closed = HashSet::default();
    if zdb.status.grants.is_empty() {
        return closed;
    }
    let present: HashMap<&Uid, &Member> =
        scope.members().filter(|m| !m.pod.is_finished()).map(|m| (&m.pod.uid, m)).collect();
    for account in Account::open(scope, &zdb.status.grants).iter().filter(|account| !account.grants.is_empty()) {
        let mut gone = Vec::new();
        for &grant in &account.grants {
            let Some(member) = present.get(&grant.uid) else {
                gone.push(grant);
                continue;
            };
            let updated =
                member.is_up() && grant.restarts.is_some_and(|before| i64::from(member.pod.restarts) > before);
            if updated || (!member.pod.terminating && age(grant) >= GRANT_EXPIRY) {
                closed.insert(grant.id.clone());
            }
        }
        closed.extend(replaced(zdb, account, gone, &age, now).into_iter().map(|grant| grant.id.clone()));
    }
    closed
}

/// Those of `gone` whose replacement is available or no longer expected.
fn replaced<'a>(
    zdb: &Zdb,
    account: &Account,
    mut gone: Vec<&'a Grant>,
    age: impl Fn(&Grant) -> Duration,
    now: Timestamp,
) -> Vec<&'a Grant> {
    let want = match account.expects() {
        Expects::Nothing => return gone,
        Expects::Unreadable(_) => return Vec::new(),
        Expects::Ordinals(_) => {
            let up: HashSet<&str> = account.pods.iter().filter(|m| m.is_up()).map(|m| m.pod.name.as_str()).collect();
            // An older grant for the same name waits for the same replacement, so a free one adds nothing.
            let mut named = HashSet::default();
            gone.retain(|grant| {
                let is_repeat = !named.insert(&grant.pod) && grant.free;
                is_repeat || up.contains(grant.pod.as_str()) || !account.expects_name(&grant.pod)
            });
            return gone;
        }
        // Waived replicas are not waited for, unless they had come back by the time of the grant.
        Expects::Count(want) if gone.iter().all(|grant| grant.owner_pods.is_some()) => {
            let waived =
                zdb.waivers_at(now).filter_map(|w| w.missing_replicas).map(|n| n.unsigned_abs() as usize).sum();
            (*want as usize).saturating_sub(waived).max(account.remembered()).min(*want as usize)
        }
        Expects::Count(want) => *want as usize,
        Expects::NoScale => {
            let idle = |m: &&Member| now.duration_since(m.pod.created).try_into().is_ok_and(|d: Duration| d >= GIVE_UP);
            if gone.iter().all(|grant| age(grant) >= GIVE_UP) && account.pods.iter().all(idle) {
                return gone;
            }
            account.remembered()
        }
    };
    let waived_pods = account.sick.iter().filter(|m| !m.pod.terminating && is_waived(zdb, &m.pod.name, None, now));
    // A pod that is still up needs no replacement yet, whatever grant it has.
    let up = account.pods.iter().filter(|m| m.is_up());
    let short = want.saturating_sub(up.count() + account.succeeded + waived_pods.count());

    // The newest stay open. Waived ones come first, as they will never be replaced, and free ones last, as they may be
    // for the failed replacement of another's pod.
    let counts = |grant: &Grant| !is_waived(zdb, &grant.pod, Some(grant), now);
    let mut order: Vec<&Grant> = gone.iter().rev().copied().collect();
    order.sort_by_key(|grant| (counts(grant), grant.free));
    let (mut kept, mut zones) = (HashSet::default(), HashSet::default());
    for grant in order {
        // Nothing says whose replacement is still to come, so each zone that lost a pod keeps a grant until all have.
        let is_its_zones_last = !zones.is_empty() && !zones.contains(&grant.zone) && (grant.was_down || !grant.free);
        if kept.len() < short || is_its_zones_last {
            kept.insert(&grant.uid);
            zones.extend(counts(grant).then_some(&grant.zone));
        }
    }
    gone.retain(|grant| !kept.contains(&grant.uid));
    gone
}
