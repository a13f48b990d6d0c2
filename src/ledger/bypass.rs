//! Notices covered pods that were deleted or evicted without a grant.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};

use crate::{
    api::names::Uid,
    budget::{Expects, GRANT_EXPIRY, Pod, Scope, Workload, Zdb},
    view::{Cache, Subject},
};

/// The watch on budgets may trail the one on pods, so another replica's grant is given this long to show.
const GRACE: Duration = Duration::from_secs(3);

/// After grants have come and gone unseen, a watch may take this long to show their pods going.
const BLIND: Duration = Duration::from_secs(30);

/// How long a pod whose labels stopped matching the selector is still followed.
const RELABELLED_TTL: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Bypasses {
    /// The covered pods that were up at the last look, by top-level owner.
    up: Vec<(Option<Uid>, Vec<Arc<Pod>>)>,
    /// The budget's generation at the last look.
    generation: i64,
    /// Pods that were up when their labels stopped matching, each with its top-level owner and the time of that.
    relabelled: Vec<(Option<Uid>, Arc<Pod>, Instant)>,
    granted: HashMap<Uid, Instant>,
    /// The ids of the grants in `granted`. One pod can have several.
    grant_ids: HashMap<String, Instant>,
    /// The highest `status.issued` seen.
    issued: Option<i64>,
    blind_until: Option<Instant>,
    suspects: Vec<(Arc<Pod>, Instant)>,
}

impl Bypasses {
    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty() || !self.relabelled.is_empty()
    }

    pub fn note_grants(&mut self, zdb: &Zdb) {
        let now = Instant::now();
        let issued = zdb.status.issued.unwrap_or(0);
        let new = zdb.status.grants.iter().filter(|grant| !self.grant_ids.contains_key(&grant.id)).count();
        if self.issued.is_some_and(|before| issued.saturating_sub(before) > new as i64) {
            self.blind_until = Some(now + BLIND);
        }
        self.issued = self.issued.max(Some(issued));
        self.granted.retain(|_, seen| now - *seen < GRANT_EXPIRY);
        self.granted.extend(zdb.status.grants.iter().map(|grant| (grant.uid.clone(), now)));
        self.grant_ids.retain(|_, seen| now - *seen < GRANT_EXPIRY);
        self.grant_ids.extend(zdb.status.grants.iter().map(|grant| (grant.id.clone(), now)));
    }

    /// Notes the pods that have left `scope` without a known grant. True if some have had their grace.
    pub fn look(&mut self, zdb: &Zdb, scope: &Scope, cache: &Cache) -> bool {
        let now = Instant::now();
        let owner = |workload: &Workload| workload.owner.as_ref().map(|owner| owner.id.uid.clone());
        let staying = scope.members().filter(|m| m.covered && !m.pod.terminating);
        let staying: HashSet<&Uid> = staying.map(|m| &m.pod.uid).collect();
        let is_same_spec = std::mem::replace(&mut self.generation, zdb.generation) == zdb.generation;
        let followed = std::mem::take(&mut self.up).into_iter().flat_map(|(was_of, pods)| {
            let left = pods.into_iter().filter(|pod| !staying.contains(&pod.uid));
            left.map(move |pod| (was_of.clone(), pod, now))
        });
        for (was_of, pod, since) in followed.chain(std::mem::take(&mut self.relabelled)) {
            if self.granted.contains_key(&pod.uid) {
                continue;
            }
            match cache.subject(&zdb.namespace, &pod.name).filter(|s| s.pod.uid == pod.uid && !s.pod.terminating) {
                // A new selector releases pods on purpose, and an enforcing budget that covers the pod follows it itself.
                Some(subject) if is_same_spec && !is_enforced(&subject) && now - since < RELABELLED_TTL => {
                    self.relabelled.push((was_of, pod, since));
                }
                Some(_) => {}
                None if was_of.is_none() || scope.workloads.iter().any(|w| owner(w) == was_of && misses(w, &pod)) => {
                    self.suspects.push((pod, now));
                }
                None => {}
            }
        }
        let up = |w: &Workload| w.pods.iter().filter(|m| m.covered && m.is_up()).map(|m| m.pod.clone()).collect();
        self.up = scope.workloads.iter().map(|workload| (owner(workload), up(workload))).collect();
        self.acquit(now);
        self.suspects.iter().any(|(_, since)| now - *since >= GRACE)
    }

    /// The pods that have had their grace, and that the budget as just read live does not account for either.
    pub fn confirm(&mut self, live: &Zdb) -> Vec<Arc<Pod>> {
        let now = Instant::now();
        self.note_grants(live);
        self.acquit(now);
        self.suspects.extract_if(.., |(_, since)| now - *since >= GRACE).map(|(pod, _)| pod).collect()
    }

    fn acquit(&mut self, now: Instant) {
        let is_blind = self.blind_until.is_some_and(|until| now < until);
        self.suspects.retain(|(pod, _)| !is_blind && !self.granted.contains_key(&pod.uid));
    }
}

fn is_enforced(subject: &Subject) -> bool {
    subject.budgets.iter().any(|(tracked, _)| !tracked.zdb().dry_run)
}

/// Scaling down and deleting an owner are not disruptions.
fn misses(workload: &Workload, pod: &Pod) -> bool {
    workload.owner.as_ref().is_none_or(|owner| match owner.expects {
        Expects::Nothing => false,
        Expects::Ordinals(_) => owner.expects_name(&pod.name),
        Expects::Count(want) => workload.pods.iter().filter(|member| member.is_up()).count() < want as usize,
        Expects::NoScale | Expects::Unreadable(_) => true,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::zdb::Action,
        budget::fixture::{World, ordinals},
    };

    #[test]
    fn a_second_grant_for_one_pod_is_not_taken_for_an_unseen_grant() {
        let (mut world, mut bypasses) = (World::new(ordinals(9), json!({ "maxUnavailable": 1 })), Bypasses::default());
        for issued in 1..=2 {
            world.grant("db-0", Action::Evict).unwrap();
            world.zdb.status.issued = Some(issued);
            bypasses.note_grants(&world.zdb);
        }
        assert_eq!(bypasses.blind_until, None);
    }
}
