//! What the arithmetic knows of the cluster: slim, immutable records.

use std::{ops::Range, sync::Arc};

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;

use crate::api::names::{OwnerRef, Uid, Zone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: CompactString,
    pub uid: Uid,
    /// `metadata.resourceVersion`.
    pub version: u64,
    pub node: Option<Arc<str>>,
    /// The direct controller.
    pub owner: Option<Arc<OwnerRef>>,
    /// The label `controller-revision-hash`.
    pub revision: Option<Arc<CompactString>>,
    pub phase: Phase,
    /// The condition `Ready` is `True`.
    pub ready: bool,
    pub terminating: bool,
    /// In the middle of an in-place update, however Ready it looks.
    pub updating: bool,
    /// The sum of its containers' restart counts.
    pub restarts: u32,
    pub created: Timestamp,
    /// When its deletion was asked for, else when `Ready` last changed, else `created`.
    pub since: Timestamp,
}

// One more word would cost 16 bytes for each pod in the cluster.
const _: () = assert!(size_of::<Pod>() <= 152);

impl Pod {
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Finished or terminating: no later state of this UID is available.
    pub fn is_leaving(&self) -> bool {
        self.terminating || self.is_finished()
    }
}

/// A pod as one budget sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub pod: Arc<Pod>,
    /// `None` when the pod is unscheduled or its node lacks the budget's topology label.
    pub zone: Option<Zone>,
    /// The budget's selector matches it.
    pub covered: bool,
    /// Its node is under repair.
    pub repairing: bool,
    /// It is bound to a node that has no Node object.
    pub node_gone: bool,
}

/// How much of a pod's service a disruption would take away, in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    /// Not Running and Ready, or terminating.
    Down,
    /// Ready, on a node that is under repair or has no Node object. The pod's version does not cover this.
    NodeDown,
    /// Ready, and marked by its controller as being updated. It counts as down, but may still be serving.
    Marked,
    Up,
}

impl Member {
    pub fn availability(&self) -> Availability {
        let pod = &self.pod;
        if pod.phase != Phase::Running || !pod.ready || pod.terminating {
            Availability::Down
        } else if self.repairing || self.node_gone {
            Availability::NodeDown
        } else if pod.updating {
            Availability::Marked
        } else {
            Availability::Up
        }
    }

    /// Available, unless it is under an open grant.
    pub fn is_up(&self) -> bool {
        self.availability() == Availability::Up
    }
}

/// The pods that an owner should have.
#[derive(Clone, Debug, PartialEq)]
pub enum Expects {
    Count(u32),
    /// A pod named `OWNER-N` for each N in these ascending, disjoint ranges.
    Ordinals(Vec<Range<u32>>),
    /// It makes pods but does not say how many.
    NoScale,
    /// It is terminating, finished or gone.
    Nothing,
    /// It could not be read, for this reason.
    Unreadable(String),
}

/// A top-level controller: a Deployment stands for its ReplicaSets.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub id: OwnerRef,
    pub expects: Expects,
    /// Its kind is not watched, so it is read from time to time.
    pub polled: bool,
}

impl Owner {
    /// Whether `name` is one of the pods that an owner with ordinals should have.
    pub fn expects_name(&self, name: &str) -> bool {
        let Expects::Ordinals(ranges) = &self.expects else { return false };
        let digits = name.strip_prefix(self.id.name.as_str()).and_then(|rest| rest.strip_prefix('-'));
        let ordinal = digits.filter(|digits| *digits == "0" || !digits.starts_with('0')).and_then(|d| d.parse().ok());
        ordinal.is_some_and(|ordinal| ranges.iter().any(|range| range.contains(&ordinal)))
    }
}

/// An owner with all of its pods, covered or not, finished or not. Covered pods with no owner form one more.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub owner: Option<Arc<Owner>>,
    pub pods: Vec<Member>,
}

/// Everything that one budget's counts depend on, apart from its grants.
///
/// It holds the owner of each covered pod, each owner whose pod template is covered, and each owner that the
/// budget's status names, sorted by kind and name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub workloads: Vec<Workload>,
}

impl Scope {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.workloads.iter().flat_map(|workload| &workload.pods)
    }
}

/// A PodDisruptionBudget, as the apiserver's eviction handler reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pdb {
    pub name: CompactString,
    pub uid: String,
    pub version: u64,
    /// `observedGeneration >= generation`.
    pub processed: bool,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allow: bool,
    pub allowed: i32,
    pub current_healthy: i32,
    pub desired_healthy: i32,
    pub expected: i32,
    /// The size of `disruptedPods`.
    pub disrupted: usize,
    /// The message of a `DisruptionAllowed` condition whose reason is `SyncFailed`.
    pub sync_failure: Option<String>,
}
