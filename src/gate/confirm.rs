//! Live reads that confirm an admission, which was evaluated from the view alone.
//!
//! The ledger confirms the counts of each budget that gives a grant. This module confirms every input that decides
//! whether a budget is asked at all, or lets a Ready pod skip the allowance:
//!
//! | Input | Confirmed by |
//! |---|---|
//! | which ZDBs exist; their selectors, `dryRun` and `protect` | a list of the namespace's ZDBs |
//! | the pod's labels, where a ZDB of the namespace does not cover it | reading the pod |
//! | that a Ready pod's node is under repair or gone | reading the node and the NodeHealthChecks |
//! | the pod's identity and readiness | preconditions, or reading the pod where the entry point has none |

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::Mutex, time::timeout};

use super::{
    Gate,
    coverage::Coverage,
    refuse::Denied,
    rule::{Case, Charge, Stop},
    weak_map::WeakMap,
};
use crate::{
    budget::Availability,
    view::{self, BudgetVersion, Subject},
};

/// How long the view is given to show a ZDB's spec that a live list has returned.
const SYNC_TIMEOUT: Duration = Duration::from_secs(1);

/// A live read that takes longer than this has failed.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// Each read takes a connection, so an unbounded burst would use up the file descriptors that the watches need.
pub(super) const MAX_CONCURRENT_READS: usize = 64;

/// For each namespace, its latest list of ZDBs. Requests that arrive during one list share the next.
pub(super) type BudgetLists = WeakMap<String, Mutex<Option<BudgetList>>>;

pub(super) struct BudgetList {
    started: Instant,
    versions: Result<Arc<[BudgetVersion]>, Denied>,
}

impl Gate {
    /// Runs one of a request's live reads, with a bound on its duration and on how many run at once.
    pub(super) async fn read_live<T>(&self, read: impl Future<Output = Result<T, view::Error>>) -> Result<T, Denied> {
        let _permit = self.read_slots.acquire().await;
        match timeout(READ_TIMEOUT, read).await {
            Ok(result) => result.map_err(|error| Denied::Unreadable(error.to_string())),
            Err(_) => Err(Denied::Unreadable(format!("a read from the apiserver timed out after {READ_TIMEOUT:?}"))),
        }
    }

    /// Returns the number of ZDBs in `namespace`, once the view has each spec that was stored before this call.
    pub(super) async fn sync_budgets(&self, namespace: &str) -> Result<usize, Denied> {
        let versions = self.list_budgets(namespace).await?;
        let is_unseen = |live: &&BudgetVersion| {
            let viewed = self.view.budget(namespace, &live.name);
            viewed.is_none_or(|viewed| **viewed.uid() != live.uid || viewed.zdb().generation < live.generation)
        };
        if versions.iter().any(|live| is_unseen(&live)) {
            let mut changes = self.view.changes(namespace);
            let synced =
                async { while versions.iter().any(|live| is_unseen(&live)) && changes.changed().await.is_ok() {} };
            timeout(SYNC_TIMEOUT, synced).await.ok();
            if let Some(BudgetVersion { name, generation, .. }) = versions.iter().find(is_unseen) {
                let why = format!("its watch has not delivered generation {generation} of zdb/{name}");
                return Err(Denied::NotCurrent(why.into()));
            }
        }
        Ok(versions.len())
    }

    async fn list_budgets(&self, namespace: &str) -> Result<Arc<[BudgetVersion]>, Denied> {
        let requested = Instant::now();
        let shared = self.budget_lists.get_or_default(namespace.into());
        let mut latest = shared.lock().await;
        if let Some(list) = latest.as_ref().filter(|list| list.started > requested) {
            return list.versions.clone();
        }
        let started = Instant::now();
        let versions = self.read_live(self.view.read_budget_versions(namespace)).await.map(Arc::from);
        latest.insert(BudgetList { started, versions }).versions.clone()
    }

    /// Reads the pod live, unless preconditions cover all that the admission assumed about it.
    pub(super) async fn confirm_pod(&self, case: &Case, charges: &[Charge], budget_count: usize) -> Result<(), Stop> {
        let is_unselected = budget_count > case.coverage.zdbs.len();
        let is_node_down = charges.iter().any(|charge| charge.member.availability() == Availability::NodeDown);
        if is_unselected || is_node_down || (!case.pins && budget_count > 0) {
            let live = self.read_live(self.view.read_subject(&case.ask.namespace, &case.ask.pod)).await?;
            check_unchanged(case, charges, &live.ok_or(Stop::NeedsPod)?)?;
        }
        Ok(())
    }
}

/// Fails if `current` differs from what was evaluated in a way that could change the decision.
pub(super) fn check_unchanged(case: &Case, charges: &[Charge], current: &Subject) -> Result<(), Stop> {
    let coverage = Coverage::new(current);
    let availability = current.member(None).availability();
    let is_same_pod = case.pod.as_ref().is_some_and(|pod| pod.uid == current.pod.uid);
    let has_recovered = charges.iter().any(|charge| availability > charge.member.availability());
    if !is_same_pod || has_recovered || !case.coverage.has_same_specs(&coverage) {
        return Err(Stop::NeedsPod);
    }
    Ok(case.coverage.check_retained(&coverage)?)
}
