//! Remembers which budgets covered each pod, so that a budget that is being re-created does not release its pods.

use std::collections::BTreeMap;
use std::time::Instant;

use foldhash::HashMap;

use crate::{
    api::names::Uid,
    budget::{Age, RECREATION_TIMEOUT},
    cli::targets::{Stuck, Target},
};

/// For each pod, its budgets as `zdb/NAME` or `pdb/NAME`, each with the time at which it was first missed.
#[derive(Default)]
pub struct Coverage(HashMap<Uid, BTreeMap<String, Option<Instant>>>);

impl Coverage {
    /// Records the budgets of `targets`. Removes the pods that must wait for a missing budget, and returns them.
    pub fn take_uncovered(&mut self, targets: &mut Vec<Target>, now: Instant) -> Vec<Stuck> {
        let mut uncovered = BTreeMap::<_, Vec<_>>::new();
        targets.retain(|target| {
            let missing = self.find_missing_budget(target, now);
            missing.map(|name| uncovered.entry(name).or_default().push(target.named())).is_none()
        });
        let timeout = Age(RECREATION_TIMEOUT.try_into().unwrap_or_default());
        let explain = |(name, pods)| {
            let reason = format!("{name} was deleted or covers fewer pods. Its pods wait {timeout} for it to return.");
            Stuck { reason, waiting_helps: true, pods }
        };
        uncovered.into_iter().map(explain).collect()
    }

    fn find_missing_budget(&mut self, target: &Target, now: Instant) -> Option<String> {
        let zdbs = target.subject.budgets.iter().map(|(zdb, _)| format!("zdb/{}", zdb.name()));
        let pdbs = target.subject.pdbs.iter().map(|pdb| format!("pdb/{}", pdb.name));
        let budgets = self.0.entry(target.pod().uid.clone()).or_default();
        budgets.retain(|_, missed_at| now - *missed_at.get_or_insert(now) < RECREATION_TIMEOUT);
        budgets.extend(zdbs.chain(pdbs).map(|name| (name, None)));
        budgets.iter().find(|(_, missed_at)| missed_at.is_some()).map(|(name, _)| name.clone())
    }
}
