//! The pods that are still on the nodes when a drain ends, and why each is there.

use anyhow::Result;
use foldhash::HashSet;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::calls::{self, NodePod};
use crate::{
    api::names::Uid,
    cli::targets::{Named, Selection, Site},
};

/// Why a pod is still on its node. Reports list the reasons in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum LeftoverReason {
    NotEvicted,
    Terminating,
    Arrived,
    TerminationSkipped,
    OtherNamespace,
    DaemonSet,
    Mirror,
}

#[derive(Serialize)]
pub struct LeftoverPod {
    #[serde(flatten)]
    pub named: Named,
    pub reason: LeftoverReason,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftovers {
    /// In order of reason, namespace and name.
    pub pods: Vec<LeftoverPod>,
    /// False if the user may list only the namespace of `-n`, so that other pods may be there too.
    pub covers_all_namespaces: bool,
}

impl Leftovers {
    /// Lists the pods on the nodes of `site`, live. `initial_pods` are those that were there just after the cordon.
    pub async fn read(site: &Site, selection: &Selection, initial_pods: &HashSet<Uid>) -> Result<Self> {
        let namespace = site.session.namespace.as_deref();
        let covers_all_namespaces = namespace.is_none() || calls::may_list_all_pods(site).await?;
        let pods = calls::list_node_pods(site, namespace.filter(|_| !covers_all_namespaces)).await?;
        let now = Timestamp::now();
        let find_reason = |pod: &NodePod| match pod.deletion_timestamp {
            _ if pod.is_mirror => LeftoverReason::Mirror,
            _ if pod.is_daemon && selection.ignore_daemonsets => LeftoverReason::DaemonSet,
            _ if namespace.is_some_and(|name| *name != *pod.named.namespace) => LeftoverReason::OtherNamespace,
            Some(deadline) if selection.skips_termination(deadline, now) => LeftoverReason::TerminationSkipped,
            _ if !initial_pods.contains(&pod.uid) => LeftoverReason::Arrived,
            Some(_) => LeftoverReason::Terminating,
            None => LeftoverReason::NotEvicted,
        };
        let mut pods: Vec<_> =
            pods.into_iter().map(|pod| LeftoverPod { reason: find_reason(&pod), named: pod.named }).collect();
        pods.sort_by_cached_key(|it| (it.reason, it.named.namespace.clone(), it.named.pod.clone()));
        Ok(Self { pods, covers_all_namespaces })
    }

    /// How many pods are there although no flag leaves them out.
    pub fn count_unexpected(&self) -> usize {
        use LeftoverReason::{Arrived, NotEvicted, Terminating};
        self.pods.iter().filter(|pod| matches!(pod.reason, NotEvicted | Terminating | Arrived)).count()
    }

    /// Whether every pod is known to be part of its node, as those are that `kubectl drain` leaves.
    pub fn has_only_node_agents(&self) -> bool {
        let is_node_agent =
            |pod: &LeftoverPod| matches!(pod.reason, LeftoverReason::DaemonSet | LeftoverReason::Mirror);
        self.covers_all_namespaces && self.pods.iter().all(is_node_agent)
    }
}
