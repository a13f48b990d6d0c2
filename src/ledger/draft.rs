//! The next status of one budget: a batch of requests judged again, in order, on one scope. It does no I/O.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use k8s_openapi::jiff::Timestamp;

use super::{Denial, Request, report};
use crate::{
    api::names::{OwnerRef, Uid, Zone},
    budget::{Attempt, Availability, Cost, Down, Member, Pending, Scope, Standing, Zdb, note_waiting, start_turn},
};

/// Keeps a status well inside etcd's limit on the size of an object.
const MAX_GRANTS: usize = 2000;

pub(super) struct Draft {
    /// The counts once it is written. Their budget holds the status to write.
    pub standing: Standing,
    /// For each request: whether it has a grant, or why it may not go.
    pub verdicts: Vec<Result<bool, Denial>>,
    /// It changes grants or the queue, and not only the reported counts.
    pub urgent: bool,
    /// It may be written only if its scope was read live.
    pub needs_live: bool,
}

impl Draft {
    /// `closed` has the ids of the grants to take out, and `waiting` the zones that were refused since the last write.
    pub fn new<'a>(
        zdb: &Arc<Zdb>,
        scope: &Scope,
        closed: impl Fn(&str) -> bool,
        requests: impl ExactSizeIterator<Item = &'a Request>,
        waiting: &HashSet<Zone>,
        now: Timestamp,
    ) -> Self {
        let mut next = zdb.clone();
        if zdb.status.grants.iter().any(|grant| closed(&grant.id)) {
            Arc::make_mut(&mut next).status.grants.retain(|grant| !closed(&grant.id));
        }
        let before = Arc::new(Standing::count(next.clone(), scope, now));
        let status = &mut Arc::make_mut(&mut next).status;
        let was_opened = |down: &Down| down.grant.as_ref().is_some_and(|grant| !grant.free);
        let open = before.disrupted().find(|count| count.down.iter().any(was_opened)).map(|count| count.zone.clone());
        let members = if requests.len() == 0 { <_>::default() } else { covered(scope) };

        let (mut pending, mut needs_live) = (Pending::default(), false);
        let mut admitted = HashSet::default();
        let mut judge = |request: &Request| {
            let asked = &request.member;
            let found = members.get(&asked.pod.uid).filter(|(m, _)| m.is_up() == asked.is_up() && !m.pod.is_leaving());
            let Some(&(member, owner)) = found.filter(|_| !zdb.dry_run) else {
                needs_live = true;
                return Err(Denial::Stale);
            };
            let cost = match admitted.contains(&member.pod.uid) {
                true if member.availability() >= Availability::Marked => Ok(Cost::Again),
                _ => before.judge(member, request.action, pending, now),
            };
            let cost = cost.map_err(|obstacle| Denial::Refused(before.clone(), obstacle))?;
            let attempt = Attempt { id: &request.id, by: &request.by, action: request.action };
            let Some(grant) = before.grant(member, owner, attempt, cost, now) else { return Ok(false) };
            if status.grants.len() >= MAX_GRANTS {
                return Err(Denial::Unrecorded(format!("it has {MAX_GRANTS} open grants, which is the limit").into()));
            }
            match (cost, &member.zone) {
                (Cost::Allowance, Some(zone)) => {
                    pending.spent = Some((zone, pending.spent.map_or(1, |(_, spent)| spent + 1)));
                    start_turn(status, zone, now);
                }
                (Cost::Spare, _) => pending.spare += 1,
                _ => {}
            }
            needs_live |= member.zone != open || cost == Cost::Spare;
            admitted.insert(&member.pod.uid);
            status.grants.push(grant);
            status.issued = Some(status.issued.unwrap_or(0).wrapping_add(1));
            Ok(true)
        };
        let verdicts: Vec<_> = requests.map(&mut judge).collect();

        let waiting: Vec<_> = waiting.iter().filter(|zone| before.keeps_waiting(zone, pending, now)).cloned().collect();
        let asked = !waiting.is_empty();
        note_waiting(status, waiting, now);
        let urgent = status.grants != zdb.status.grants || (asked && status.waiting != zdb.status.waiting);

        let mut standing = match status == &before.zdb.status {
            true => Arc::unwrap_or_clone(before),
            false => Standing::count(next.clone(), scope, now),
        };
        let status = report::render(&standing, scope, now);
        standing.zdb =
            if status == zdb.status { zdb.clone() } else { Arc::new(Zdb { status, ..Arc::unwrap_or_clone(next) }) };
        Self { standing, verdicts, urgent, needs_live }
    }
}

fn covered(scope: &Scope) -> HashMap<&Uid, (&Member, Option<&OwnerRef>)> {
    let members = scope.workloads.iter().flat_map(|workload| {
        let owner = workload.owner.as_ref().map(|owner| &owner.id);
        workload.pods.iter().filter(|member| member.covered).map(move |member| (&member.pod.uid, (member, owner)))
    });
    members.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::zdb::Action,
        budget::fixture::{World, ordinals, zdb},
    };

    fn world() -> World {
        World::new(ordinals(9), json!({ "maxUnavailable": 2 }))
    }

    fn request(world: &mut World, pod: &str) -> Request {
        Request { member: world.member(pod).clone(), action: Action::Evict, id: pod.into(), by: "alice".into() }
    }

    fn draft(world: &World, requests: &[Request]) -> Draft {
        Draft::new(&world.zdb.clone().into(), &world.scope(), |_| false, requests.iter(), &<_>::default(), world.now)
    }

    #[test]
    fn a_batch_opens_one_zone_and_counts_a_pod_once() {
        let mut world = world();
        let requests = ["db-0", "db-1", "db-0", "db-3", "db-6"].map(|pod| request(&mut world, pod));
        let draft = draft(&world, &requests);
        assert_eq!(draft.verdicts.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true, true, false]);
        assert_eq!(draft.standing.zdb.status.grants.len(), 3);
        assert_eq!(draft.standing.zdb.status.disrupted_pods.keys().collect::<Vec<_>>(), ["db-0", "db-3"]);
    }

    #[test]
    fn only_the_grant_that_opens_a_zone_needs_a_live_read() {
        let mut world = world();
        let needs_live = |world: &mut World, pod| {
            let requests = [request(world, pod)];
            draft(world, &requests).needs_live
        };
        assert!(needs_live(&mut world, "db-0"));
        world.evict("db-0");
        assert!(!needs_live(&mut world, "db-3"), "the zone is open");
        assert!(!needs_live(&mut world, "db-1"), "it is refused");
        let waiver = json!({ "pod": "db-0", "reason": "dead", "until": "2040-01-01T00:00:00Z" });
        world.zdb.waivers = zdb(json!({ "waivers": [waiver] })).waivers;
        assert!(needs_live(&mut world, "db-3"), "a waived grant holds no zone open");
    }

    #[test]
    fn a_pod_that_turned_ready_does_not_pass_free() {
        let mut world = world();
        world.set_ready("db-0", false);
        let requests = [request(&mut world, "db-0")];
        world.set_ready("db-0", true);
        std::assert_matches!(draft(&world, &requests).verdicts[..], [Err(Denial::Stale)]);
    }
}
