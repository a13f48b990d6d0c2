//! A pod that is down, and why.

use std::{fmt, sync::Arc};

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;

use super::{Member, Phase};
use crate::api::zdb::{Action, Grant};

#[derive(Clone, Debug, PartialEq)]
pub struct Down {
    /// The pod, or the owner of replicas that have no names yet.
    pub name: CompactString,
    pub state: State,
    /// Unknown for a replica that is simply absent.
    pub since: Option<Timestamp>,
    /// The grant under which it went down, if any.
    pub grant: Option<Box<Grant>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// Still up, but under an open grant.
    Granted(Action),
    Terminating,
    /// Gone under a grant that has not closed yet.
    Gone,
    /// So many replicas do not exist.
    Absent(u32),
    Unscheduled,
    Pending,
    NotReady,
    Updating,
    /// On this node, which is under repair.
    Repair(Arc<str>),
    /// On this node, which has no Node object.
    NodeGone(Arc<str>),
}

impl State {
    /// Why a member is not up, or `None` if it is.
    pub fn of(member: &Member) -> Option<Self> {
        let pod = &member.pod;
        Some(match &pod.node {
            _ if member.is_up() => return None,
            _ if pod.is_leaving() => Self::Terminating,
            None => Self::Unscheduled,
            Some(node) if member.repairing => Self::Repair(node.clone()),
            Some(node) if member.node_gone => Self::NodeGone(node.clone()),
            _ if pod.phase == Phase::Pending => Self::Pending,
            _ if pod.updating => Self::Updating,
            _ => Self::NotReady,
        })
    }
}

impl Down {
    pub(super) fn sick(member: &Member) -> Self {
        let state = State::of(member).unwrap_or(State::NotReady);
        // A pod that still looks Ready last changed when it came up, which says nothing of this.
        let since = (!member.pod.ready || member.pod.terminating).then_some(member.pod.since);
        Self { name: member.pod.name.clone(), state, since, grant: None }
    }

    pub(super) fn absent(name: impl Into<CompactString>, pods: u32) -> Self {
        Self { name: name.into(), state: State::Absent(pods), since: None, grant: None }
    }

    /// `heir` is the granted pod, or the one that has since taken its name.
    pub(super) fn granted(grant: &Grant, heir: Option<&Member>) -> Self {
        let state = match heir {
            Some(heir) if heir.pod.uid == grant.uid => State::of(heir).unwrap_or(State::Granted(grant.action)),
            _ => heir.and_then(State::of).unwrap_or(State::Gone),
        };
        Self { name: grant.pod.as_str().into(), state, since: Some(grant.at.0), grant: Some(Box::new(grant.clone())) }
    }

    /// Whether it is Ready and under no grant, and counts as down only because it is marked as updating.
    pub(super) fn is_only_marked(&self) -> bool {
        self.state == State::Updating && self.since.is_none()
    }

    /// How many pods this stands for.
    pub fn pods(&self) -> u32 {
        match self.state {
            State::Absent(pods) => pods,
            _ => 1,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Granted(Action::Evict) => f.write_str("being evicted"),
            Self::Granted(Action::Delete) => f.write_str("being deleted"),
            Self::Granted(Action::Rollout) => f.write_str("being rolled out"),
            Self::Granted(Action::InPlaceUpdate) | Self::Updating => f.write_str("updating in place"),
            Self::Terminating => f.write_str("Terminating"),
            Self::Gone => f.write_str("not yet replaced"),
            Self::Absent(1) => f.write_str("missing"),
            Self::Absent(pods) => write!(f, "missing {pods} pods"),
            Self::Unscheduled => f.write_str("unscheduled"),
            Self::Pending => f.write_str("Pending"),
            Self::NotReady => f.write_str("not Ready"),
            Self::Repair(node) => write!(f, "on node {node}, which is under repair"),
            Self::NodeGone(node) => write!(f, "on node {node}, which no longer exists"),
        }
    }
}
