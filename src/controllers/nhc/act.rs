//! Carries out one node's actions. Each write names the version or the UID that the pass saw.

use anyhow::{Context, ensure};
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Namespace, Node as NodeObject},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    runtime::events::EventType,
};
use serde_json::json;

use super::{
    Check, Controller,
    decide::Action,
    observe::{Kind, MACHINE_API, Remediators, has_code},
    policy::Policy,
    records::{
        CONFIRMED_HEALTHY_ANNOTATION, CONTROL_PLANE_LABEL, HEALTHY_DELAY_ANNOTATION, Node, OLD_ANNOTATION, Remedy,
        TIMED_OUT_ANNOTATION,
    },
};

pub struct Actor<'a> {
    pub controller: &'a Controller,
    pub check: &'a Check,
    pub policy: &'a Policy,
    pub remediators: &'a Remediators,
    pub openshift: bool,
}

impl Actor<'_> {
    pub async fn run(&self, node: &str, actions: &[Action]) -> anyhow::Result<()> {
        for action in actions {
            match action {
                Action::Hold(lease) => self.hold(lease).await.context("taking its lease")?,
                Action::Release(lease) => {
                    let seen = Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
                    delete(&self.controller.leases, &lease.name_any(), seen).await.context("releasing its lease")?;
                }
                Action::Create(step) => {
                    let kind = &self.policy.steps[*step].kind;
                    self.create(node, *step).await.with_context(|| format!("creating a {kind}"))?;
                    self.announce("RemediationCreated", format!("Created a {kind} for node {node}"));
                }
                Action::TimeOut(remedy) => {
                    self.annotate(remedy, TIMED_OUT_ANNOTATION, Some(format!("{:.0}", Timestamp::now()))).await?;
                    self.announce("RemediationTimedOut", format!("Gave up the {} of node {node}", remedy.kind));
                }
                Action::FlagOld(remedy) => {
                    self.annotate(remedy, OLD_ANNOTATION, Some("flagon".into())).await?;
                    self.controller.metrics.count_old(node);
                }
                Action::SetDelayStart(remedy, start) => {
                    self.annotate(remedy, HEALTHY_DELAY_ANNOTATION, start.map(|start| format!("{start:.0}"))).await?;
                }
                Action::RemoveConfirmation => {
                    let patch =
                        Patch::Merge(json!({"metadata": {"annotations": {CONFIRMED_HEALTHY_ANNOTATION: null}}}));
                    let nodes = Api::<NodeObject>::all(self.controller.client.clone());
                    let result = nodes.patch(node, &PatchParams::default(), &patch).await;
                    result.with_context(|| format!("removing its annotation {CONFIRMED_HEALTHY_ANNOTATION}"))?;
                }
                Action::Delete(remedy) => {
                    let (kind, seen) =
                        (&remedy.kind, Preconditions { uid: Some(remedy.uid.clone()), ..Default::default() });
                    delete(&self.api(remedy), &remedy.name, seen)
                        .await
                        .with_context(|| format!("deleting its {kind}"))?;
                    self.announce("RemediationRemoved", format!("Deleted the {kind} of node {node}"));
                }
            }
        }
        Ok(())
    }

    async fn hold(&self, lease: &Lease) -> kube::Result<()> {
        let Controller { client, leases, .. } = self.controller;
        let params = PostParams::default();
        if lease.metadata.resource_version.is_some() {
            return leases.replace(&lease.name_any(), &params, lease).await.map(drop);
        }
        match leases.create(&params, lease).await {
            Err(error) if has_code(&error, 404) => {}
            result => return result.map(drop),
        }
        let metadata = ObjectMeta { name: leases.namespace().map(String::from), ..ObjectMeta::default() };
        match Api::all(client.clone()).create(&params, &Namespace { metadata, ..Namespace::default() }).await {
            Err(error) if !has_code(&error, 409) => Err(error),
            _ => leases.create(&params, lease).await.map(drop),
        }
    }

    async fn create(&self, name: &str, index: usize) -> anyhow::Result<()> {
        let client = &self.controller.client;
        // A watch can lag, and a remedy may be a reboot: the node itself has the last word.
        let live: NodeObject = Api::all(client.clone()).get(name).await?;
        let node = Node::from(&live);
        ensure!(self.policy.calls_for_repair(&node, Timestamp::now()), "the node has changed");
        // An escalation or a retry writes no status, so no conflict would reveal a pause, an edit or a deletion.
        let planned = &self.check.object;
        let check =
            self.controller.checks.get_metadata(&planned.name_any()).await.context("reading the check")?.metadata;
        ensure!(
            (&check.uid, check.generation) == (&planned.metadata.uid, planned.metadata.generation)
                && check.deletion_timestamp.is_none(),
            "the check has changed"
        );

        let step = &self.policy.steps[index];
        let kind = &self.remediators.kinds[&step.kind];
        let mut object = DynamicObject::new(name, &kind.resource).data(json!({"spec": self.remediators.specs[index]}));
        object.labels_mut().insert("app.kubernetes.io/part-of".into(), "node-healthcheck-controller".into());
        if node.is_control_plane() {
            object.labels_mut().insert(CONTROL_PLANE_LABEL.into(), String::new());
        }
        let machine = self.machine(&live, &step.template.namespace).await.context("reading the node's Machine")?;
        let owners = self.check.object.owner_ref(&self.controller.resource).into_iter().chain(machine);
        object.owner_references_mut().extend(owners.map(|owner| OwnerReference { controller: Some(false), ..owner }));
        kind.api(client, Some(&step.template.namespace)).create(&PostParams::default(), &object).await?;
        Ok(())
    }

    /// The node's OpenShift Machine, if it is in the namespace: owners cannot be in another.
    async fn machine(&self, node: &NodeObject, namespace: &str) -> kube::Result<Option<OwnerReference>> {
        let client = &self.controller.client;
        let named = node.annotations().get("machine.openshift.io/machine").and_then(|text| text.split_once('/'));
        let Some((_, name)) = named.filter(|(at, _)| self.openshift && *at == namespace) else { return Ok(None) };
        let Some(kind) = Kind::find(client, MACHINE_API, "Machine").await? else { return Ok(None) };
        let machine = kind.api(client, Some(namespace)).get_opt(name).await?;
        Ok(machine.and_then(|machine| machine.owner_ref(&kind.resource)))
    }

    /// A `value` of `None` removes the annotation.
    async fn annotate(&self, remedy: &Remedy, key: &str, value: Option<String>) -> anyhow::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"uid": remedy.uid, "annotations": {key: value}}}));
        let result = self.api(remedy).patch(&remedy.name, &PatchParams::default(), &patch).await;
        result.map(drop).with_context(|| format!("annotating its {}", remedy.kind))
    }

    fn api(&self, remedy: &Remedy) -> Api<DynamicObject> {
        self.remediators.kinds[&remedy.kind].api(&self.controller.client, remedy.namespace.as_deref())
    }

    fn announce(&self, reason: &'static str, note: String) {
        self.controller.announce(self.check, EventType::Normal, reason, note);
    }
}

async fn delete<K>(api: &Api<K>, name: &str, seen: Preconditions) -> kube::Result<()>
where
    K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    match api.delete(name, &DeleteParams::default().preconditions(seen)).await {
        Err(error) if !has_code(&error, 404) => Err(error),
        _ => Ok(()),
    }
}
