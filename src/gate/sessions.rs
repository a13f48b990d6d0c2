//! The pods that each `kubectl drain` has been refused.
//!
//! kubectl retries an eviction by name and without a UID, and checks its `--timeout` only between attempts. So its
//! first attempt is not held, and a later attempt must not evict another pod that has since taken the name.

use std::{sync::Arc, time::Duration};

use moka::{future::Cache, policy::EvictionPolicy};

use super::{Gate, refuse::Denied, rule::Case};
use crate::api::names::Uid;

/// An entry expires this long after the latest refusal.
const TTL: Duration = Duration::from_mins(10);
const MAX_ENTRIES: u64 = 20_000;

/// A hash of the caller's credentials, its `Kubectl-Session` header, and the pod's namespace and name.
pub type SessionKey = [u8; 32];

/// The UID of each refused pod. It is `None` if the gate did not know the pod.
pub(super) type Sessions = Cache<SessionKey, Option<Arc<Uid>>>;

pub(super) fn new_sessions() -> Sessions {
    Cache::builder().max_capacity(MAX_ENTRIES).time_to_live(TTL).eviction_policy(EvictionPolicy::lru()).build()
}

impl Gate {
    /// Applies what is remembered under `key` to `case`.
    pub(super) async fn resume_session(&self, key: &SessionKey, case: &mut Case) {
        match self.sessions.get(key).await {
            Some(uid) => case.refused_uid = uid,
            None => case.deadline = case.arrived,
        }
    }

    pub(super) async fn record_refusal(&self, key: SessionKey, case: &Case) {
        let evaluated = case.pod.as_ref().map(|pod| pod.uid.clone());
        let viewed = || Some(self.view.subject(&case.ask.namespace, &case.ask.pod)?.pod.uid.clone());
        self.sessions.insert(key, case.refused_uid.clone().or_else(|| evaluated.or_else(viewed).map(Arc::new))).await;
    }

    /// Checks a retry's pod after each live read. A successor is the drain's to evict only on a cordoned node.
    pub(super) async fn check_successor(&self, case: &mut Case) -> Result<(), Denied> {
        let is_successor = |uid: &Uid| case.refused_uid.as_ref().is_some_and(|refused| **refused != *uid);
        let Some(pod) = case.live.as_ref().map(|live| &live.pod).filter(|pod| is_successor(&pod.uid)) else {
            return Ok(());
        };
        match &pod.node {
            Some(node) if self.read_live(self.view.read_is_cordoned(node)).await? => {
                case.refused_uid = None;
                Ok(())
            }
            _ => Err(Denied::Replaced),
        }
    }
}
