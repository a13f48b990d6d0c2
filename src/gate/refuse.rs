//! Why the gate says no, and how that reaches the caller, the metrics and the Events.

use std::sync::Arc;

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::EventType;

use super::{Cause, Gate, Refusal, rule::Case};
use crate::{
    budget::{Member, Obstacle, Pdb, PdbObstacle, Pod, RECREATION_TIMEOUT, REFUSAL, SEVERAL_PDBS, Standing, Zdb},
    events,
    metrics::Decision,
};

/// A refusal before it is put into words.
#[derive(Clone)]
pub(crate) enum Denied {
    Zdb(Arc<Standing>, Obstacle, Member),
    Pdb(Arc<Pdb>, PdbObstacle, Arc<Pod>),
    SeveralPdbs(Vec<Arc<Pdb>>),
    NotCurrent(Arc<str>),
    Unrecorded(Arc<Zdb>, Arc<str>),
    Unreadable(String),
    Changed(&'static str),
    /// This budget covered the pod earlier in the request, and no longer does. `kind` is `zdb` or `pdb`.
    BudgetChanged {
        kind: &'static str,
        name: CompactString,
    },
    /// This budget was deleted a moment ago, and may be about to be created again.
    BudgetDeleted(Arc<Zdb>),
    /// The pod that the caller's session was refused is gone.
    Replaced,
}

impl Denied {
    /// What a person must do, if waiting will not help.
    pub fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::Zdb(standing, obstacle, member) => standing.remedy(obstacle, member, Timestamp::now()),
            Self::Pdb(pdb, obstacle, pod) => obstacle.remedy(pdb, pod),
            Self::SeveralPdbs(_) => Some("change the PDBs so that no two share a pod"),
            Self::Unrecorded(..) => Some("correct that"),
            Self::NotCurrent(_) | Self::Unreadable(_) | Self::Changed(_) => None,
            Self::BudgetChanged { .. } | Self::BudgetDeleted(_) | Self::Replaced => None,
        }
    }

    /// Whether holding the request can help. No change in the view tells when a failed read would succeed.
    pub fn may_clear(&self) -> bool {
        let is_final =
            matches!(self, Self::Changed(_) | Self::BudgetChanged { .. } | Self::BudgetDeleted(_) | Self::Replaced);
        self.remedy().is_none() && !is_final && !matches!(self, Self::Unreadable(_))
    }

    pub fn in_words(&self, pod: &str) -> Refusal {
        let not_now =
            |cause, detail: String| Refusal { cause, message: format!("Cannot evict pod now: {detail}."), detail };
        match self {
            Self::Zdb(standing, obstacle, member) => {
                let detail = standing.describe(obstacle, member, Timestamp::now());
                Refusal { cause: Cause::DisruptionBudget, message: [REFUSAL, &detail].join(" "), detail }
            }
            Self::Pdb(pdb, obstacle, pod) => Refusal {
                cause: Cause::DisruptionBudget,
                message: [REFUSAL, &obstacle.describe(pdb, pod)].join(" "),
                detail: obstacle.cause(pdb),
            },
            Self::SeveralPdbs(pdbs) => {
                let names: Vec<_> = pdbs.iter().map(|pdb| format!("pdb/{}", pdb.name)).collect();
                let detail = format!("pod {pod} is covered by {}", names.join(" and "));
                Refusal { cause: Cause::SeveralPdbs, message: SEVERAL_PDBS.into(), detail }
            }
            Self::NotCurrent(why) => {
                not_now(Cause::ViewNotCurrent, format!("zonegate's view of the cluster is not current: {why}"))
            }
            Self::Unrecorded(zdb, why) => {
                not_now(Cause::LedgerUnavailable, format!("zdb/{} cannot record a grant: {why}", zdb.name))
            }
            Self::Unreadable(why) => not_now(Cause::LedgerUnavailable, format!("zonegate could not judge it: {why}")),
            Self::Changed(how) => not_now(Cause::PodChanged, format!("pod {pod} {how}")),
            Self::BudgetChanged { kind, name } => not_now(
                Cause::DisruptionBudget,
                format!("{kind}/{name} was deleted, replaced or stopped covering pod {pod} during the request"),
            ),
            Self::BudgetDeleted(zdb) => not_now(
                Cause::DisruptionBudget,
                format!(
                    "zdb/{} was just deleted, and its pods wait {RECREATION_TIMEOUT:?} in case it is created again",
                    zdb.name
                ),
            ),
            Self::Replaced => {
                let detail =
                    format!("the pod that this drain was refused is gone, and the new {pod} is on no cordoned node");
                Refusal { cause: Cause::PodReplaced, message: format!("pods {pod:?} not found: {detail}"), detail }
            }
        }
    }

    /// `namespace` is used only if it has been found to hold a budget.
    fn decision<'a>(&'a self, namespace: &'a str) -> Decision<'a> {
        let (reason, budget, zone) = match self {
            Self::Zdb(standing, obstacle, member) => {
                let reason = match obstacle {
                    Obstacle::Fault => "zdb_invalid",
                    Obstacle::NoZone => "zdb_no_zone",
                    Obstacle::Shut => "zdb_shut",
                    Obstacle::Missing => "zdb_pods_missing",
                    Obstacle::OtherZone(_) => "zdb_other_zone",
                    Obstacle::ZoneFull => "zdb_zone_full",
                    Obstacle::Settling(..) => "zdb_settling",
                    Obstacle::Turn(..) => "zdb_turn",
                };
                (reason, &*standing.zdb.name, member.zone.as_deref().unwrap_or_default())
            }
            Self::Pdb(pdb, PdbObstacle::Unprocessed, _) => ("pdb_unprocessed", pdb.name.as_str(), ""),
            Self::Pdb(pdb, ..) => ("pdb_exhausted", pdb.name.as_str(), ""),
            Self::SeveralPdbs(pdbs) => ("pdb_several", pdbs.first().map_or("", |pdb| &pdb.name), ""),
            Self::Unrecorded(zdb, _) => ("ledger_unavailable", &*zdb.name, ""),
            Self::Unreadable(_) => ("ledger_unavailable", "", ""),
            Self::NotCurrent(_) => ("view_not_current", "", ""),
            Self::Changed(_) => ("pod_changed", "", ""),
            Self::BudgetChanged { name, .. } => ("budget_changed", name.as_str(), ""),
            Self::BudgetDeleted(zdb) => ("budget_changed", &*zdb.name, ""),
            Self::Replaced => ("pod_replaced", "", ""),
        };
        Decision { allowed: false, reason, namespace: if budget.is_empty() { "" } else { namespace }, budget, zone }
    }
}

impl Gate {
    pub(super) fn refuse(&self, case: &Case, denied: &Denied) -> Refusal {
        let (ask, refusal) = (&case.ask, denied.in_words(&case.ask.pod));
        self.metrics.count(denied.decision(&ask.namespace));
        self.metrics.decision_duration.observe(case.judging_since.elapsed().as_secs_f64());
        tracing::debug!(namespace = ask.namespace, pod = ask.pod, why = refusal.message, "refused");
        self.announce_refusal(case, denied);
        refusal
    }

    /// cluster-autoscaler logs nothing while it is refused, so Events have to say it.
    pub(super) fn announce_refusal(&self, case: &Case, denied: &Denied) {
        let Some(pod) = case.pod.as_ref().filter(|_| !case.ask.dry_run && !matches!(denied, Denied::Replaced)) else {
            return;
        };
        let publish = |regarding| {
            let Refusal { message, .. } = denied.in_words(&pod.name);
            let note = format!("{}: {}", pod.name, message.trim_start_matches(REFUSAL).trim_start());
            self.events.publish(regarding, EventType::Warning, "DisruptionRefused", note);
        };
        if let Denied::Zdb(standing, _, member) = denied
            && self.events.is_due(("Refused", &standing.zdb.uid, &member.zone), case.judging_since)
        {
            publish(events::zdb(&standing.zdb));
        }
        if self.events.is_due(("Refused", &pod.uid), case.judging_since) {
            publish(events::pod(&case.ask.namespace, pod));
        }
    }

    /// Reports what budgets with `spec.dryRun` would have refused.
    pub(super) fn warn(&self, case: &Case) -> Vec<String> {
        let Case { ask, waived, .. } = case;
        let warn = |denied: &Denied| {
            self.metrics.count(Decision {
                allowed: true,
                reason: "zdb_would_refuse",
                ..denied.decision(&ask.namespace)
            });
            let why = denied.in_words(&ask.pod).detail;
            tracing::info!(namespace = ask.namespace, pod = ask.pod, why, "would have refused");
            format!("spec.dryRun let this through: {why}")
        };
        waived.iter().map(warn).collect()
    }
}
