//! The budgets that covered a request's pod when it was evaluated.

use std::sync::Arc;

use smallvec::SmallVec;

use super::refuse::Denied;
use crate::{
    budget::{Pdb, Zdb},
    view::Subject,
};

#[derive(Clone, Default)]
pub(super) struct Coverage {
    /// In name order.
    pub zdbs: SmallVec<Arc<Zdb>, 2>,
    pdbs: SmallVec<Arc<Pdb>, 1>,
}

impl Coverage {
    pub fn new(subject: &Subject) -> Self {
        Self {
            zdbs: subject.budgets.iter().map(|(tracked, _)| tracked.zdb()).collect(),
            pdbs: subject.pdbs.iter().cloned().collect(),
        }
    }

    /// Fails if one of these budgets is not in `current`: a budget that disappears has not allowed the request.
    ///
    /// Otherwise `kubectl replace --force`, which deletes a budget and creates it again, would release every request
    /// that waits for it.
    pub fn check_retained(&self, current: &Self) -> Result<(), Denied> {
        let zdb = self.zdbs.iter().find(|old| !old.dry_run && current.zdbs.iter().all(|new| new.uid != old.uid));
        let pdb = self.pdbs.iter().find(|old| current.pdbs.iter().all(|new| new.uid != old.uid));
        match (zdb, pdb) {
            (Some(zdb), _) => Err(Denied::BudgetChanged { kind: "zdb", name: (*zdb.name).into() }),
            (_, Some(pdb)) => Err(Denied::BudgetChanged { kind: "pdb", name: pdb.name.clone() }),
            (None, None) => Ok(()),
        }
    }

    /// Whether both have the same ZDBs, each at the same generation.
    pub fn has_same_specs(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Arc<Zdb>, &Arc<Zdb>)| a.uid == b.uid && a.generation == b.generation;
        self.zdbs.len() == other.zdbs.len() && self.zdbs.iter().zip(&other.zdbs).all(is_same)
    }
}
