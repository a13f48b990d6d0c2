//! What the apiserver's eviction handler would say of a pod's PodDisruptionBudgets.

use std::sync::Arc;

use super::{Pdb, Phase, Pod};

/// The apiserver's message, which some callers compare word for word.
pub const SEVERAL_PDBS: &str =
    "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";

/// The apiserver refuses when a PDB's `disruptedPods` holds more than this.
const MAX_DISRUPTED: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PdbVerdict<'a> {
    /// No PDB is spent.
    Pass,
    Spend(&'a Arc<Pdb>),
    Refuse(&'a Arc<Pdb>, PdbObstacle),
    /// More than one PDB matches, which the apiserver answers with a 500.
    Several,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PdbObstacle {
    Unprocessed,
    Negative,
    Backlog,
    Exhausted,
}

pub fn judge_pdbs<'a>(pod: &Pod, pdbs: &'a [Arc<Pdb>]) -> PdbVerdict<'a> {
    let pdb = match pdbs {
        _ if pod.is_leaving() || pod.phase == Phase::Pending => return PdbVerdict::Pass,
        [] => return PdbVerdict::Pass,
        [pdb] => pdb,
        _ => return PdbVerdict::Several,
    };
    let healthy = pdb.current_healthy >= pdb.desired_healthy && pdb.desired_healthy > 0;
    let obstacle = match pdb.allowed {
        _ if !pod.ready && (pdb.always_allow || healthy) => return PdbVerdict::Pass,
        _ if !pdb.processed => PdbObstacle::Unprocessed,
        ..0 => PdbObstacle::Negative,
        _ if pdb.disrupted > MAX_DISRUPTED => PdbObstacle::Backlog,
        0 => PdbObstacle::Exhausted,
        1.. => return PdbVerdict::Spend(pdb),
    };
    PdbVerdict::Refuse(pdb, obstacle)
}

impl PdbObstacle {
    /// The apiserver's own words for it.
    pub fn cause(self, pdb: &Pdb) -> String {
        let Pdb { name, desired_healthy, current_healthy, .. } = pdb;
        let forbidden = |why| format!("poddisruptionbudget.policy \"{name}\" is forbidden: {why}");
        match self {
            Self::Unprocessed => format!("The disruption budget {name} is still being processed by the server."),
            Self::Negative => forbidden("pdb disruptions allowed is negative"),
            Self::Backlog => {
                forbidden("DisruptedPods map too big - too many evictions not confirmed by PDB controller")
            }
            Self::Exhausted => {
                format!(
                    "The disruption budget {name} needs {desired_healthy} healthy pods and has {current_healthy} currently"
                )
            }
        }
    }

    /// What a person must do, if waiting will not help.
    pub fn remedy(self, pdb: &Pdb, pod: &Pod) -> Option<&'static str> {
        match self {
            _ if pdb.sync_failure.is_some() => Some("fix the PDB's selector or its pods' owners"),
            Self::Unprocessed | Self::Backlog => None,
            _ if !pod.ready => Some("fix the unready pods, or set unhealthyPodEvictionPolicy: AlwaysAllow on the PDB"),
            _ if pdb.desired_healthy >= pdb.expected => Some("relax the PDB or add replicas"),
            _ => None,
        }
    }

    /// What is in the way, in a sentence.
    pub fn describe(self, pdb: &Pdb, pod: &Pod) -> String {
        let Pdb { name, desired_healthy, current_healthy, expected, .. } = pdb;
        let what = match (self, &pdb.sync_failure) {
            (_, Some(why)) => format!("the disruption controller cannot evaluate it: {why}"),
            (Self::Unprocessed, _) => {
                "it has just changed, and the disruption controller has not processed it yet".into()
            }
            (Self::Negative, _) => "its disruptionsAllowed is negative".into(),
            (Self::Backlog, _) => format!("{} evictions await the disruption controller", pdb.disrupted),
            (Self::Exhausted, _) if current_healthy > desired_healthy && pdb.disrupted > 0 => {
                format!("of {current_healthy} healthy pods it needs {desired_healthy}, and the rest are being evicted")
            }
            (Self::Exhausted, _) => {
                let besides = match pdb.disrupted {
                    0 => String::new(),
                    pods => format!(", besides {pods} that it still counts as being evicted"),
                };
                format!("it needs {desired_healthy} of {expected} pods healthy and has {current_healthy}{besides}")
            }
        };
        match self.remedy(pdb, pod) {
            Some(remedy) => format!("pdb/{name}: {what}. Waiting will not help: {remedy}."),
            None => format!("pdb/{name}: {what}."),
        }
    }
}
