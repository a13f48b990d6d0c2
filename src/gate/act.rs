//! Carrying out an admitted request: record its grants, wait for its PDB, send it pinned, and settle by the outcome.

use std::{sync::Arc, time::Instant};

use futures_util::future::{join, join_all};
use kube::runtime::events::EventType;

use super::{
    Door, Gate, Order, Outcome,
    confirm::check_unchanged,
    refuse::Denied,
    rule::{Admission, Case, Charge, Stop, check_pdbs},
};
use crate::{
    budget::Cost,
    events,
    ledger::{Permit, Reservation, Token},
    metrics::Decision,
    view::Subject,
};

impl Gate {
    pub(super) async fn act<D: Door>(
        self: &Arc<Self>,
        case: &Case,
        mut admission: Admission,
        door: &Arc<D>,
    ) -> Result<Outcome<D::Reply>, Stop> {
        let mut permits = Vec::new();
        let token = match self.prepare(case, &mut admission, &mut permits).await {
            Ok(token) => token,
            Err(stop) => {
                drop(admission);
                join_all(permits.into_iter().map(Permit::refund)).await;
                return Err(stop);
            }
        };
        let Admission { subject, charges, place, .. } = admission;
        let pod = &subject.pod;
        // A pod that passes because it is down could turn Ready before the apiserver gets to it.
        let passes_free = !pod.is_leaving() && charges.iter().any(|charge| !charge.member.is_up());
        let order = Order::Act {
            uid: pod.uid.clone(),
            resource_version: passes_free.then_some(pod.version),
            token: token.as_ref().map(|token| token.0.clone()),
        };
        self.metrics.decision_duration.observe(case.judging_since.elapsed().as_secs_f64());
        if let Some(token) = &token {
            self.announce_grants(case, &charges, token);
        }

        let (gate, door, case) = (self.clone(), door.clone(), case.clone());
        let task = self.orders.spawn(async move {
            permits.iter_mut().for_each(Permit::spend);
            let sent = Instant::now();
            let outcome = match place {
                Some(place) => place.pace(&gate.view, door.send(order)).await,
                None => door.send(order).await,
            };
            if D::PINS {
                gate.metrics.upstream_duration.observe(sent.elapsed().as_secs_f64());
            }
            if matches!(outcome, Outcome::Refused(_) | Outcome::OverBudget(_) | Outcome::Stale) {
                join_all(permits.into_iter().map(Permit::refund)).await;
            }
            gate.count(&case, &subject, &charges, &outcome);
            outcome
        });
        task.await.map_err(|fault| Denied::Unreadable(format!("an internal fault: {fault}")).into())
    }

    /// Everything that must hold before the order is sent. Returns the attempt's token if it has grants.
    async fn prepare(
        &self,
        case: &Case,
        admission: &mut Admission,
        permits: &mut Vec<Permit>,
    ) -> Result<Option<Token>, Stop> {
        let Admission { subject, charges, reserved, place } = admission;
        let (mut first, token): (Option<Reservation>, _) = reserved.take().unzip();
        let record_grants = async {
            let Some(token) = &token else { return Ok(()) };
            // One after another, in name order, so that two requests cannot each hold what the other needs.
            for charge in charges.iter().filter(|charge| charge.needs_grant()) {
                let reservation = first.take().map_or_else(|| charge.reserve(case, token), Ok)?;
                permits.extend(reservation.recorded().await.map_err(|denial| charge.stop(denial))?);
            }
            Ok::<_, Stop>(())
        };
        // The proxy has confirmed a request that arrives at the webhook with its grants.
        let is_confirmed = !case.paid.is_empty() && charges.is_empty();
        let is_harmless = case.ask.dry_run || (case.pins && subject.pod.is_leaving());
        if is_confirmed || is_harmless {
            record_grants.await?;
        } else {
            let (recorded, budget_count) = join(record_grants, self.sync_budgets(&case.ask.namespace)).await;
            recorded?;
            let only_dry_run_budgets = charges.is_empty() && case.coverage.zdbs.iter().any(|zdb| zdb.dry_run);
            match async { self.confirm_pod(case, charges, budget_count?).await }.await {
                // A budget on trial must not refuse a disruption because a read failed.
                Err(Stop::Denied(Denied::Unreadable(_))) if only_dry_run_budgets => {}
                confirmed => confirmed?,
            }
        }
        if let Some(place) = place {
            place.reached(&self.view, !permits.is_empty()).await;
        }
        // The view may have changed during those waits. Evictions ahead of this one may have used up its PDB.
        let current = self.find_subject(case)?;
        check_unchanged(case, charges, &current)?;
        if place.is_some() {
            check_pdbs(&current.pod, &current.pdbs)?;
        }
        match charges.first().filter(|_| !permits.iter().all(Permit::is_fresh)) {
            Some(charge) => {
                Err(Denied::Unrecorded(charge.zdb.clone(), "its grant could not be used in time".into()).into())
            }
            None => Ok(token),
        }
    }

    fn announce_grants(&self, case: &Case, charges: &[Charge], token: &Token) {
        let (caller, action) = (case.caller.as_deref().unwrap_or_default(), case.ask.action);
        for Charge { zdb, member, .. } in charges.iter().filter(|charge| charge.needs_grant()) {
            let (pod, zone) = (&member.pod, member.zone.as_deref().unwrap_or_default());
            let (namespace, grant) = (&*zdb.namespace, token.grant_id());
            tracing::info!(namespace, zdb = &*zdb.name, pod = &*pod.name, zone, caller, ?action, grant, "granted");
            let note = || format!("zdb/{}: {action:?} of {} in zone {zone} granted to {caller:?}", zdb.name, pod.name);
            if self.events.is_due(("Granted", &zdb.uid, zone), case.judging_since) {
                self.events.publish(events::zdb(zdb), EventType::Normal, "DisruptionGranted", note());
            }
            if self.events.is_due(("Granted", &pod.uid), case.judging_since) {
                self.events.publish(events::pod(namespace, pod), EventType::Normal, "DisruptionGranted", note());
            }
        }
    }

    fn count<R>(&self, case: &Case, subject: &Subject, charges: &[Charge], outcome: &Outcome<R>) {
        let (reason, budget, zone) = match (charges.first(), subject.pdbs.first()) {
            (Some(Charge { zdb, member, cost, .. }), _) => {
                let reason = if matches!(cost, Cost::Allowance | Cost::Again) { "zdb_granted" } else { "zdb_free" };
                (reason, &*zdb.name, member.zone.as_deref().unwrap_or_default())
            }
            // The webhook leaves these to the apiserver, or the proxy has counted them.
            (None, _) if !case.pins => return,
            (None, Some(pdb)) => ("pdb_allowed", pdb.name.as_str(), ""),
            (None, None) => ("unprotected", "", ""),
        };
        let (allowed, reason) = match outcome {
            Outcome::Stale => return,
            Outcome::Refused(_) | Outcome::OverBudget(_) => (false, "apiserver"),
            _ if case.ask.dry_run => (true, "dry_run"),
            _ => (true, reason),
        };
        let namespace = if budget.is_empty() { "" } else { &case.ask.namespace };
        self.metrics.count(Decision { allowed, reason, namespace, budget, zone });
    }
}
