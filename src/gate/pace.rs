//! Paces the evictions under one PDB, so that they do not conflict in the apiserver, where each conflict costs 500 ms.
//!
//! Each eviction waits for the one before it, and then for the disruption controller's own write of the PDB's status.
//! Every wait is bounded, so a slow or stopped controller costs one of them, not one for each eviction.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, MaybeDone, maybe_done},
};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::timeout,
};

use super::{Outcome, weak_map::WeakMap};
use crate::{budget::Pdb, view::View};

/// After this long in line, an eviction goes unpaced. The apiserver spends as long on conflicts before it gives up.
const QUEUE_WAIT: Duration = Duration::from_secs(10);
/// The same for an eviction with a grant, which must still be fresh when it is sent.
const GRANTED_QUEUE_WAIT: Duration = Duration::from_secs(5);
/// An eviction that takes longer has met a conflict and is asleep, so the next need not wait for it.
const REPLY_WAIT: Duration = Duration::from_millis(100);
/// A controller that takes longer is not waited for again until it has caught up.
const CONTROLLER_WAIT: Duration = Duration::from_millis(50);

/// The line for each PDB that has evictions in flight.
#[derive(Default)]
pub(super) struct Lanes(WeakMap<PdbName, Mutex<Lane>>);

/// A namespace and a name.
type PdbName = (String, String);

#[derive(Default)]
struct Lane {
    controller_lags: bool,
}

/// One eviction's place in line.
pub(super) struct Place {
    namespace: String,
    name: String,
    turn: MaybeDone<BoxFuture<'static, OwnedMutexGuard<Lane>>>,
    /// The PDB as it was when the turn came.
    before: Option<Arc<Pdb>>,
}

impl Lanes {
    pub fn join(&self, namespace: &str, name: &str) -> Place {
        let key = (namespace.to_owned(), name.to_owned());
        let lane = self.0.get_or_default(key.clone());
        // Polling once takes the place now, so that the line keeps the order of the rulings.
        let mut turn = maybe_done(tokio::task::unconstrained(lane.lock_owned()).boxed());
        (&mut turn).now_or_never();
        Place { namespace: key.0, name: key.1, turn, before: None }
    }
}

impl Place {
    /// Waits for this eviction's turn.
    pub async fn reached(&mut self, view: &View, has_grant: bool) {
        timeout(if has_grant { GRANTED_QUEUE_WAIT } else { QUEUE_WAIT }, &mut self.turn).await.ok();
        self.before = view.pdb(&self.namespace, &self.name);
    }

    /// Runs `eviction`, and lets the next one go once the PDB's status has come to rest.
    pub async fn pace<R>(self, view: &Arc<View>, eviction: impl Future<Output = Outcome<R>>) -> Outcome<R> {
        let Self { namespace, name, turn, before } = self;
        let guard = pin!(turn).take_output();
        let (Some(mut lane), Some(before)) = (guard, before) else { return eviction.await };
        let mut eviction = pin!(eviction);
        let Ok(outcome) = timeout(REPLY_WAIT, &mut eviction).await else {
            drop(lane);
            return eviction.await;
        };
        lane.controller_lags &= before.disrupted > 0;
        if matches!(outcome, Outcome::Done(_)) && !lane.controller_lags {
            let view = view.clone();
            tokio::spawn(async move {
                let mut changes = view.changes(&namespace);
                let at_rest = async {
                    let busy = |pdb: Arc<Pdb>| pdb.version == before.version || pdb.disrupted > before.disrupted;
                    while view.pdb(&namespace, &name).is_some_and(busy) && changes.changed().await.is_ok() {}
                };
                lane.controller_lags = timeout(CONTROLLER_WAIT, at_rest).await.is_err();
            });
        }
        outcome
    }
}
