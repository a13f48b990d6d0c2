//! Waits until no replacement of an evicted pod can still arrive on a drained node.
//!
//! A replacement may not exist yet when the old pod is gone. It ignores the cordon if its template sets `nodeName`,
//! which shows once it is created, or if it tolerates the cordon, which shows once it is scheduled.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::{Instant, sleep};

use super::{TICK, calls::NodePod};
use crate::{
    api::names::Uid,
    budget::Pod,
    cli::targets::{Site, Target},
};

/// An owner that has not replaced a pod after this long is no longer waited for.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(10);

/// The direct owners of the pods to evict, by UID.
#[derive(Default)]
pub struct Replacements(HashMap<Uid, OwnerBaseline>);

#[derive(Default)]
struct OwnerBaseline {
    /// How many pods counted before the first eviction.
    pod_count: usize,
    tolerates_cordon: bool,
}

impl Replacements {
    /// Records how many pods the owners of `targets` have. Call it before the first eviction.
    pub fn new(site: &Site, targets: &[Target], node_pods: &[NodePod]) -> Self {
        let tolerating: HashSet<_> = node_pods.iter().filter(|pod| pod.tolerates_cordon).map(|pod| &pod.uid).collect();
        let mut owners = Self::default();
        for pod in targets.iter().map(Target::pod).filter(|pod| !pod.is_finished()) {
            let Some(owner) = &pod.owner else { continue };
            let baseline = owners.0.entry(owner.uid.clone()).or_default();
            baseline.tolerates_cordon |= tolerating.contains(&pod.uid);
            // A StatefulSet replaces a pod only once it is gone.
            baseline.pod_count += usize::from(pod.terminating && owner.kind == "StatefulSet");
        }
        for (uid, pod_count) in owners.count_pods(site) {
            owners.0.entry(uid).or_default().pod_count += pod_count;
        }
        owners
    }

    /// Returns when each owner has as many pods as before, or after [`REPLACEMENT_TIMEOUT`].
    pub async fn wait_until_placed(&self, site: &Site) {
        let deadline = Instant::now() + REPLACEMENT_TIMEOUT;
        while Instant::now() < deadline {
            let counts = self.count_pods(site);
            if self.0.iter().all(|(uid, baseline)| counts.get(uid).copied().unwrap_or(0) >= baseline.pod_count) {
                return;
            }
            sleep(TICK).await;
        }
    }

    /// For each owner, its pods that are on a node or that the cordon keeps off the drained ones.
    fn count_pods(&self, site: &Site) -> HashMap<Uid, usize> {
        let is_placed = |pod: &Pod| {
            let baseline = pod.owner.as_ref().and_then(|owner| self.0.get(&owner.uid));
            !pod.is_leaving() && baseline.is_some_and(|baseline| pod.node.is_some() || !baseline.tolerates_cordon)
        };
        let mut counts = HashMap::default();
        for owner in site.session.view.subjects(is_placed).iter().filter_map(|(_, subject)| subject.pod.owner.as_ref())
        {
            *counts.entry(owner.uid.clone()).or_default() += 1;
        }
        counts
    }
}
