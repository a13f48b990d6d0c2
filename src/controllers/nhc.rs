//! The NodeHealthCheck controller: it creates and deletes the objects that remediators act on.
//!
//! Watches only say when to look. A round then reads the checks, their remediations and the leases live, and takes the
//! checks one after another, so that each sees what the others have begun. A status is written before the actions
//! that it announces, and only over the version that was read. No remediation is created from cached nodes: a pass that
//! would create one lists the nodes and decides again.

mod act;
mod decide;
mod lease;
mod metrics;
mod observe;
mod policy;
mod records;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::ObjectReference},
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PostParams},
    runtime::events::EventType,
};
use prometheus::Registry;
use serde::Deserialize;
use serde_json::json;

use self::{
    act::Actor,
    decide::{Input, Notice, OpenShift, decide},
    metrics::Metrics,
    observe::{Remediators, has_code},
    policy::{Disabled, Policy},
    watch::Watches,
};
use crate::{
    api::nhc::{NhcSpec, NhcStatus, NodeHealthCheck, find_unknown_fields},
    events::Events,
};

/// The rest after a round, which bounds the cost of a storm of changes.
const PACE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);
/// How soon a change to what is not watched, such as a template, is noticed.
const RESYNC: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(15);
/// A list of thousands of nodes has many pages, and no repair starts without it.
const NODE_LIST_TIMEOUT: Duration = Duration::from_secs(120);
const NODES_AT_ONCE: usize = 16;

/// Runs until it is dropped.
pub async fn run(client: Client, events: Events, registry: Registry, lease_namespace: &str) {
    let resource = ApiResource::erase::<NodeHealthCheck>(&());
    let controller = Controller {
        checks: Api::all_with(client.clone(), &resource),
        leases: Api::namespaced(client.clone(), lease_namespace),
        metrics: Metrics::new(registry).expect("one controller runs at a time"),
        resource,
        events,
        client,
    };
    let mut watches = Watches::start(&controller.client);
    let mut notices = Notices::new();
    loop {
        watches.current().await;
        let wait = controller.round(&mut watches, &mut notices).await.unwrap_or_else(|error| {
            tracing::warn!(error = explain(&error), "node repair waits");
            RETRY
        });
        let due = tokio::time::Instant::now() + wait;
        tokio::time::sleep(PACE).await;
        _ = tokio::time::timeout_at(due, watches.changed()).await;
    }
}

struct Controller {
    client: Client,
    resource: ApiResource,
    /// Untyped, so that one unreadable check does not hide the others.
    checks: Api<DynamicObject>,
    leases: Api<Lease>,
    events: Events,
    metrics: Metrics,
}

/// What each check's last pass had to say, so that a lasting state makes one Event.
type Notices = BTreeMap<String, BTreeSet<Notice>>;

struct Check {
    object: DynamicObject,
    spec: Result<NhcSpec, Disabled>,
    status: NhcStatus,
    reference: ObjectReference,
}

/// What the passes of a round share.
struct Round<'a> {
    watches: &'a mut Watches,
    has_listed_nodes: bool,
    openshift: OpenShift,
    kinds: Vec<ApiResource>,
    next: Timestamp,
}

impl Round<'_> {
    fn again_in(&mut self, delay: Duration) {
        self.next = self.next.min(Timestamp::now() + delay);
    }
}

impl Controller {
    /// Returns how long the next round may wait if nothing changes.
    async fn round(&self, watches: &mut Watches, notices: &mut Notices) -> Result<Duration> {
        let listed = patiently(async { Ok(self.checks.list(&ListParams::default()).await?) }).await;
        let listed = listed.context("listing NodeHealthChecks (`zonegate crds --nhc` prints their CRD)")?;
        let mut checks: Vec<_> = listed.into_iter().map(|object| self.parse(object)).collect();
        let openshift = patiently(observe::openshift(&self.client)).await?;
        let mut round =
            Round { watches, has_listed_nodes: false, openshift, kinds: Vec::new(), next: Timestamp::now() + RESYNC };
        let mut last = std::mem::take(notices);
        for index in 0..checks.len() {
            let others = checks[..index].iter().chain(&checks[index + 1..]);
            let elsewhere = others.flat_map(|other| other.status.get_repaired_nodes().cloned()).collect();
            let check = &mut checks[index];
            // The garbage collector is taking its remediations away, and they must not come back.
            if check.object.metadata.deletion_timestamp.is_some() {
                continue;
            }
            let name = check.object.name_any();
            let said = notices.entry(name.clone()).or_insert(last.remove(&name).unwrap_or_default());
            if let Err(error) = self.pass(check, &elsewhere, said, &mut round).await {
                tracing::warn!(nhc = name, error = explain(&error), "node repair waits");
                round.again_in(RETRY);
            }
        }
        self.metrics.update(checks.iter().map(|check| &check.status), Timestamp::now());
        let Round { kinds, next, .. } = round;
        watches.follow(kinds);
        Ok(next.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    }

    fn parse(&self, object: DynamicObject) -> Check {
        let empty = json!({});
        let spec = object.data.get("spec").unwrap_or(&empty);
        Check {
            spec: match &find_unknown_fields(spec)[..] {
                [] => NhcSpec::deserialize(spec).map_err(|error| Disabled::spec(error.to_string())),
                paths => Err(Disabled::unknown_fields(paths)),
            },
            // An unreadable status is rebuilt from the remediations.
            status: NhcStatus::deserialize(&object.data["status"]).unwrap_or_default(),
            reference: object.object_ref(&self.resource),
            object,
        }
    }

    async fn pass(
        &self,
        check: &mut Check,
        elsewhere: &BTreeSet<String>,
        said: &mut BTreeSet<Notice>,
        round: &mut Round<'_>,
    ) -> Result<()> {
        let name = check.object.name_any();
        let mut remediators = Remediators::default();
        let mut policy = check.spec.as_ref().map_err(Clone::clone).and_then(Policy::new);
        if let Ok(valid) = &policy {
            match patiently(Remediators::read(&self.client, &name, valid, &check.status)).await? {
                Ok(read) => remediators = read,
                Err(disabled) => policy = Err(disabled),
            }
        }
        round.kinds.extend(remediators.kinds.values().map(|kind| kind.resource.clone()));
        let leases = patiently(observe::leases(&self.leases)).await?;
        let compute_plan = |round: &Round| {
            anyhow::Ok(decide(&Input {
                name: &name,
                status: &check.status,
                pause_requests: check.spec.as_ref().map_or(&[], |spec| &spec.pause_requests),
                policy: policy.as_ref(),
                openshift: round.openshift,
                nodes: &round.watches.nodes()?,
                remedies: &remediators.remedies,
                leases: &leases,
                elsewhere,
                now: Timestamp::now(),
            }))
        };
        let mut plan = compute_plan(round)?;
        // A watch that lags would count failed nodes as healthy, in just the outage that the threshold is for.
        if plan.starts_remediation() && !round.has_listed_nodes {
            let listed = tokio::time::timeout(NODE_LIST_TIMEOUT, round.watches.relist_nodes()).await;
            listed.with_context(|| format!("listing nodes timed out after {NODE_LIST_TIMEOUT:?}"))?;
            round.has_listed_nodes = true;
            // The wait for the list consumed the notification of any other change.
            round.again_in(RETRY);
            plan = compute_plan(round)?;
        }
        round.next = round.next.min(plan.wake.unwrap_or(Timestamp::MAX));

        if plan.status != check.status {
            if !patiently(self.write_status(check, &plan.status)).await.context("writing its status")? {
                round.again_in(Duration::ZERO);
                return Ok(());
            }
            check.status = plan.status;
        }
        for Notice { warning, reason, message } in plan.notices.difference(said) {
            self.announce(
                check,
                if *warning { EventType::Warning } else { EventType::Normal },
                reason,
                message.clone(),
            );
        }
        *said = plan.notices;

        let Ok(policy) = &policy else { return Ok(()) };
        let openshift = round.openshift.detected;
        let actor = &Actor { controller: self, check, policy, remediators: &remediators, openshift };
        let mut outcomes = stream::iter(plan.actions)
            .map(|(node, actions)| async move {
                patiently(actor.run(&node, &actions)).await.context(format!("node {node}"))
            })
            .buffer_unordered(NODES_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            round.again_in(if outcome.is_ok() { Duration::ZERO } else { RETRY });
            if let Err(error) = outcome.as_ref().map_err(explain)
                && self.events.is_due(&error, std::time::Instant::now())
            {
                self.announce(check, EventType::Warning, "RemediationFailed", error);
            }
        }
        Ok(())
    }

    /// False if the check has changed since it was read.
    async fn write_status(&self, check: &Check, status: &NhcStatus) -> Result<bool> {
        let mut object = check.object.clone();
        object.data["status"] = serde_json::to_value(status)?;
        match self.checks.replace_status(&object.name_any(), &PostParams::default(), &object).await {
            Ok(_) => Ok(true),
            Err(error) if has_code(&error, 409) || has_code(&error, 404) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn announce(&self, check: &Check, kind: EventType, reason: &'static str, note: String) {
        tracing::info!(nhc = check.object.name_any(), reason, note, "node repair");
        self.events.publish(check.reference.clone(), kind, reason, note);
    }
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.context("the apiserver did not answer")?
}

/// The steps that failed, and the apiserver's own words without kube's dump of them.
fn explain(error: &anyhow::Error) -> String {
    let parts = error.chain().filter(|cause| !matches!(cause.downcast_ref(), Some(kube::Error::Api(_))));
    parts.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
