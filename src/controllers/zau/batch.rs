//! One batch on its way through the gate.
//!
//! No pod is deleted before the batch is in the rollout's status, written with a `resourceVersion` precondition. So a
//! successor knows every deletion that may be on its way, and of two leaders only one starts a batch. That write waits
//! for the first grant: a batch that the budget refuses costs no request.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, ensure};
use futures_util::future::join_all;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    Api,
    api::{DeleteParams, Preconditions},
};
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use super::{
    context::{Context, FOREIGN_CRD, REQUEST_TIMEOUT},
    pace::Pace,
    plan::{Plan, Roster, is_serving},
    records::{Set, Zau},
};
use crate::{
    api::{zau::ZauStatus, zdb::Action},
    budget::Member,
    gate::{Ask, Door, Order, Outcome},
};

/// How long a deletion may wait at the gate. It covers the moment in which the last batch's grants are closed.
pub const HOLD: Duration = Duration::from_secs(2);

/// How long after its record a deletion may still be sent.
const SEND_WITHIN: Duration = Duration::from_secs(10);

pub struct Attempt {
    pub cx: Arc<Context>,
    pub zau: Arc<Zau>,
    pub set: Arc<Set>,
    pub pods: Vec<Member>,
    /// The status that records it.
    pub status: ZauStatus,
    /// Given when the view is not to be trusted: the pace and step with which a live read must yield the same pods.
    pub confirm: Option<(Pace, i32)>,
    pub record: OnceCell<Result<(Arc<Zau>, Instant), Fate>>,
}

/// What became of one pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Deleted,
    /// The request may have been carried out, or may yet be.
    Unknown(String),
    /// The gate said no.
    Refused(String),
    Failed(String),
    /// The batch was chosen from something that has changed since.
    Outdated,
}

impl Attempt {
    /// Asks for all pods at once, so that their grants share one write.
    pub async fn run(self: &Arc<Self>) -> Vec<Fate> {
        join_all(self.pods.iter().map(async |member| {
            // A pod that was chosen for being down must not be deleted once it has recovered.
            let version = (!is_serving(member)).then(|| member.pod.version.to_string());
            let ask = Ask {
                uid: Some(member.pod.uid.to_string()),
                resource_version: version.clone(),
                hold: HOLD,
                ..Ask::new(&self.zau.namespace, &*member.pod.name, Action::Rollout)
            };
            let door = Deletion { attempt: self.clone(), pod: ask.pod.clone(), version };
            self.cx.gate.run(ask, door).await.result.unwrap_or_else(|refusal| Fate::Refused(refusal.detail))
        }))
        .await
    }

    /// Writes the record, unless the batch is outdated.
    async fn commit(&self) -> anyhow::Result<Option<Arc<Zau>>> {
        let Self { cx, zau, set, .. } = self;
        if let Some((pace, step)) = self.confirm {
            let scope = timeout(REQUEST_TIMEOUT, cx.view.read_scope(&set.as_budget(zau))).await;
            let scope = scope.context("reading the pods")??;
            let Ok((ordinals, members)) = set.share_of(&scope) else { return Ok(None) };
            let plan =
                Roster::new(set, &ordinals, &members).plan(pace, step, zau.status.batch.as_ref(), Timestamp::now());
            let (Plan::Start(pods) | Plan::Resume(pods)) = plan else { return Ok(None) };
            if !pods.iter().map(|it| &it.pod.uid).eq(self.pods.iter().map(|it| &it.pod.uid)) {
                return Ok(None);
            }
        }
        // After the pods: one of a revision newer than our copy of the set would look old.
        let Some(live) = cx.read_set(zau, set).await? else { return Ok(None) };
        if (&live.uid, live.generation, &live.update_revision) != (&set.uid, set.generation, &set.update_revision) {
            return Ok(None);
        }
        let written = cx.write_status(zau, &self.status).await?;
        ensure!(written.as_ref().is_none_or(|zau| zau.status.batch.is_some()), FOREIGN_CRD);
        Ok(written)
    }
}

struct Deletion {
    attempt: Arc<Attempt>,
    pod: String,
    version: Option<String>,
}

impl Door for Deletion {
    type Reply = Fate;
    const PINS: bool = true;

    async fn caller(&self) -> String {
        format!("zau/{}", self.attempt.zau.name)
    }

    async fn send(&self, order: Order) -> Outcome<Fate> {
        let Self { attempt, pod, version } = self;
        let Order::Act { uid, resource_version, .. } = order else { return Outcome::Refused(Fate::Outdated) };
        let record = attempt.record.get_or_init(async || {
            let began = Instant::now();
            match attempt.commit().await {
                Ok(written) => written.map(|zau| (zau, began)).ok_or(Fate::Outdated),
                Err(error) => Err(Fate::Failed(format!("{error:#}"))),
            }
        });
        match record.await {
            Ok((_, began)) if began.elapsed() < SEND_WITHIN => {}
            Ok(_) => return Outcome::Refused(Fate::Outdated),
            Err(fate) => return Outcome::Refused(fate.clone()),
        }
        let resource_version = version.clone().or(resource_version.map(|version| version.to_string()));
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_string()), resource_version });
        let pods = Api::<Pod>::namespaced(attempt.cx.client.clone(), &attempt.zau.namespace);
        match timeout(REQUEST_TIMEOUT, pods.delete(pod, &params)).await {
            Ok(Ok(_)) => Outcome::Done(Fate::Deleted),
            Ok(Err(kube::Error::Api(status))) if (400..500).contains(&status.code) => match status.code {
                404 => Outcome::Refused(Fate::Outdated),
                409 => Outcome::Stale,
                _ => Outcome::Refused(Fate::Failed(format!("deleting {pod}: {}", status.message))),
            },
            Ok(Err(error)) => Outcome::Unknown(Fate::Unknown(format!("deleting {pod}: {error}"))),
            Err(_) => Outcome::Unknown(Fate::Unknown(format!("deleting {pod}: no answer in {REQUEST_TIMEOUT:?}"))),
        }
    }
}
