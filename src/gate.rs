//! One disruption from start to end, whichever door it came through.
//!
//! [`Gate::run`] rules on the request from memory, holds it if waiting can help, has its grants recorded, confirms
//! live what it took from memory, and only then tells the entry point to act, pinned to the pod that was judged.

mod act;
mod confirm;
mod coverage;
mod door;
mod hold;
mod pace;
mod refuse;
mod rule;
mod sessions;
mod weak_map;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use door::{Answer, Ask, Cause, Door, Order, Outcome, Refusal};
pub(crate) use refuse::Denied;
pub(crate) use rule::check_pdbs;
pub use sessions::SessionKey;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use self::{
    confirm::{BudgetLists, MAX_CONCURRENT_READS},
    hold::Holds,
    pace::Lanes,
    rule::{Admission, Case, Stop},
    sessions::{Sessions, new_sessions},
};
use crate::{
    events::Events,
    ledger::{Ledger, Token},
    metrics::Metrics,
    view::View,
};

/// How often one request may send the gate to the apiserver for its pod.
const MAX_READS: u32 = 4;

/// The time that the view is given to show a PDB as the apiserver has just found it.
const CATCH_UP: Duration = Duration::from_millis(250);

pub struct Gate {
    view: Arc<View>,
    ledger: Arc<Ledger>,
    metrics: Arc<Metrics>,
    events: Events,
    holds: Holds<Case, Result<Admission, Stop>>,
    lanes: Lanes,
    budget_lists: BudgetLists,
    read_slots: Semaphore,
    sessions: Sessions,
    orders: TaskTracker,
}

impl Gate {
    pub fn new(
        view: Arc<View>,
        ledger: Arc<Ledger>,
        metrics: Arc<Metrics>,
        events: Events,
        max_held: usize,
    ) -> Arc<Self> {
        let holds = Holds::new(max_held, metrics.held.clone());
        let (lanes, budget_lists, orders) = <_>::default();
        let (read_slots, sessions) = (Semaphore::new(MAX_CONCURRENT_READS), new_sessions());
        Arc::new(Self { view, ledger, metrics, events, holds, lanes, budget_lists, read_slots, sessions, orders })
    }

    /// Answers the requests that are being held, and holds no more.
    pub fn stop_holding(&self) {
        self.holds.close();
    }

    /// Waits for the orders that are in flight.
    pub async fn idle(&self) {
        self.orders.close();
        self.orders.wait().await;
    }

    /// Decides `ask`, whose caller must have the right to make it, and carries it out through `door`.
    pub async fn run<D: Door>(self: &Arc<Self>, ask: Ask, door: D) -> Answer<D::Reply> {
        let mut case = Case::new(ask, D::PINS);
        let session = case.ask.session.take();
        if let Some(key) = &session {
            Box::pin(self.resume_session(key, &mut case)).await;
        }
        let result = match self.rule(&mut case) {
            Err(Stop::Denied(denied)) if case.deadline == case.arrived => Err(denied),
            // Boxed, so that a plain refusal does not pay for the size of this future.
            ruling => Box::pin(self.pursue(&mut case, ruling, Arc::new(door))).await,
        };
        if let Some(key) = session.filter(|_| !case.is_done) {
            Box::pin(self.record_refusal(*key, &case)).await;
        }
        Answer { result: result.map_err(|denied| self.refuse(&case, &denied)), warnings: self.warn(&case) }
    }

    /// Gets what each ruling lacks and rules again, until the door has acted or the answer is no.
    async fn pursue<D: Door>(
        self: &Arc<Self>,
        case: &mut Case,
        mut ruling: Result<Admission, Stop>,
        door: Arc<D>,
    ) -> Result<D::Reply, Denied> {
        let mut reads = 0;
        loop {
            let outcome = match ruling {
                Ok(admission) => self.act(case, admission, &door).await,
                Err(stop) => Err(stop),
            };
            case.is_done = matches!(outcome, Ok(Outcome::Done(_)));
            match outcome {
                Ok(Outcome::OverBudget(_)) if Instant::now() + CATCH_UP < case.deadline => {
                    tokio::time::sleep(CATCH_UP).await
                }
                Ok(Outcome::Stale) | Err(Stop::NeedsPod) => {
                    if let Some(reply) = self.find_pod(case, &*door, &mut reads).await? {
                        return Ok(reply);
                    }
                    self.check_successor(case).await?;
                }
                Ok(
                    Outcome::Done(reply)
                    | Outcome::Unknown(reply)
                    | Outcome::Refused(reply)
                    | Outcome::OverBudget(reply),
                ) => return Ok(reply),
                Err(Stop::NeedsCaller) => case.caller = Some(door.caller().await.into()),
                Err(Stop::NeedsToken(token)) => self.redeem(case, Token(token)).await?,
                Err(Stop::Denied(denied)) if !denied.may_clear() || case.deadline <= Instant::now() => {
                    return Err(denied);
                }
                Err(Stop::Denied(denied)) => {
                    if case.caller.is_none() && !matches!(denied, Denied::Pdb(..)) {
                        // Known beforehand, so that a held request can claim the moment its turn comes.
                        case.caller = Some(door.caller().await.into());
                    }
                    self.announce_refusal(case, &denied);
                    if let Some((held, released)) = self.hold(case.clone()).await {
                        (*case, ruling) = (held, released);
                        case.judging_since = Instant::now();
                        continue;
                    }
                    (case.deadline, case.judging_since) = (Instant::now(), Instant::now());
                }
            }
            ruling = self.rule(case);
        }
    }

    /// Reads the pod live. If it is not the one asked for, this returns the apiserver's own word for that.
    async fn find_pod<D: Door>(&self, case: &mut Case, door: &D, reads: &mut u32) -> Result<Option<D::Reply>, Denied> {
        while *reads < MAX_READS {
            *reads += 1;
            case.live = self.read_live(self.view.read_pod(&case.ask.namespace, &case.ask.pod)).await?.map(Box::new);
            if case.live.as_ref().is_some_and(|live| case.meets_preconditions(&live.pod)) {
                return Ok(None);
            }
            match door.send(Order::Probe).await {
                Outcome::Done(reply)
                | Outcome::Unknown(reply)
                | Outcome::Refused(reply)
                | Outcome::OverBudget(reply) => return Ok(Some(reply)),
                Outcome::Stale => {}
            }
        }
        Err(Denied::Changed("kept changing while it was judged"))
    }

    /// Rules on `case` at each change in its namespace, until waiting is over or its time is up.
    async fn hold(self: &Arc<Self>, case: Case) -> Option<(Case, Result<Admission, Stop>)> {
        let gate = self.clone();
        let retry = move |case: &mut Case| match gate.rule(case) {
            Err(Stop::Denied(denied)) if denied.may_clear() => None,
            ruling => Some(ruling),
        };
        let (namespace, arrived, deadline) = (case.ask.namespace.clone(), case.arrived, case.deadline);
        self.holds.wait(&self.view, namespace, (arrived, deadline), case, retry).await
    }
}
