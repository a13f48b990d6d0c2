//! The live reads behind one pass. Passes are rare, and a stale answer here could start a second repair.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    core::GroupVersion,
    discovery::{self, Scope},
    error::DiscoveryError,
};
use serde_json::Value;

use super::{
    decide::OpenShift,
    lease,
    policy::{Disabled, Policy, Step},
    records::Remedy,
};
use crate::api::nhc::NhcStatus;

pub const MACHINE_API: &str = "machine.openshift.io/v1beta1";

/// A kind that the apiserver serves.
#[derive(Clone, Debug)]
pub struct Kind {
    pub resource: ApiResource,
    pub namespaced: bool,
}

impl Kind {
    pub async fn find(client: &Client, api_version: &str, kind: &str) -> kube::Result<Option<Self>> {
        let Ok(GroupVersion { group, version }) = api_version.parse() else { return Ok(None) };
        match discovery::pinned_kind(client, &GroupVersionKind::gvk(&group, &version, kind)).await {
            Ok((resource, served)) => Ok(Some(Self { resource, namespaced: served.scope == Scope::Namespaced })),
            Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => Ok(None),
            Err(error) if has_code(&error, 404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// With no namespace, or for a cluster-scoped kind, the whole cluster.
    pub fn api(&self, client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }

    async fn list(&self, client: &Client) -> kube::Result<Vec<DynamicObject>> {
        Ok(self.api(client, None).list(&ListParams::default()).await?.items)
    }
}

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// A check's templates, and the objects made from them.
#[derive(Default)]
pub struct Remediators {
    /// For each of the policy's steps, the spec of a new remediation.
    pub specs: Vec<Value>,
    /// Remediation kinds, by name.
    pub kinds: BTreeMap<String, Kind>,
    pub remedies: Vec<Remedy>,
}

impl Remediators {
    /// The outer error is the apiserver's trouble, and the inner one the check's.
    pub async fn read(
        client: &Client,
        check: &str,
        policy: &Policy,
        status: &NhcStatus,
    ) -> anyhow::Result<Result<Self, Disabled>> {
        let mut this = Self::default();
        for step in &policy.steps {
            match this.read_step(client, check, step).await {
                Ok(None) => {}
                Ok(Some(disabled)) => return Ok(Err(disabled)),
                Err(kube::Error::Api(denial)) if denial.is_forbidden() => {
                    return Ok(Err(Disabled::template_invalid(&step.template, &denial.message)));
                }
                Err(error) => return Err(error).with_context(|| format!("reading {}", step.template.kind)),
            }
        }
        // Under a CRD that lets the templates change in mid-repair, the status knows kinds that the spec has lost.
        for known in status.unhealthy_nodes.iter().flat_map(|node| &node.remediations) {
            if let (Some(api_version), Some(kind)) = (&known.resource.api_version, &known.resource.kind)
                && !this.kinds.contains_key(kind)
            {
                this.read_kind(client, check, api_version, kind).await.with_context(|| format!("reading {kind}"))?;
            }
        }
        Ok(Ok(this))
    }

    async fn read_step(&mut self, client: &Client, check: &str, step: &Step) -> kube::Result<Option<Disabled>> {
        let template = &step.template;
        let missing = |why: &str| Ok(Some(Disabled::template_missing(template, why)));
        let Some(kind) = Kind::find(client, &template.api_version, &template.kind).await? else {
            return missing(&format!("{} has no such kind; is the remediator installed?", template.api_version));
        };
        if kind.namespaced && template.namespace.is_empty() {
            return missing("the reference needs a namespace");
        }
        let Some(object) = kind.api(client, Some(&template.namespace)).get_opt(&template.name).await? else {
            return missing("not found");
        };
        let inner = &object.data["spec"]["template"];
        if !inner.is_object() {
            return Ok(Some(Disabled::template_invalid(template, "its spec.template is not an object")));
        }
        self.specs.push(inner.get("spec").cloned().unwrap_or_else(|| Value::Object(Default::default())));
        if !self.read_kind(client, check, &template.api_version, &step.kind).await? {
            return missing(&format!("{} has no kind {}", template.api_version, step.kind));
        }
        Ok(None)
    }

    /// False if the kind is not served.
    async fn read_kind(&mut self, client: &Client, check: &str, api_version: &str, name: &str) -> kube::Result<bool> {
        let Some(kind) = Kind::find(client, api_version, name).await? else { return Ok(false) };
        self.remedies.extend(kind.list(client).await?.iter().map(|object| Remedy::new(object, &kind.resource, check)));
        self.kinds.insert(name.into(), kind);
        Ok(true)
    }
}

/// The node leases, by node name.
pub async fn leases(api: &Api<Lease>) -> anyhow::Result<BTreeMap<String, Lease>> {
    let leases = api.list(&ListParams::default()).await.context("listing node leases")?;
    Ok(leases
        .into_iter()
        .filter_map(|lease| Some((lease.name_any().strip_prefix(lease::PREFIX)?.into(), lease)))
        .collect())
}

pub async fn openshift(client: &Client) -> anyhow::Result<OpenShift> {
    let versions =
        Kind::find(client, "config.openshift.io/v1", "ClusterVersion").await.context("asking for OpenShift")?;
    let Some(versions) = versions else { return Ok(OpenShift::default()) };
    let versions = versions.list(client).await.context("listing ClusterVersions")?;
    let upgrading = versions
        .iter()
        .flat_map(|version| version.data["status"]["conditions"].as_array().into_iter().flatten())
        .any(|condition| condition["type"] == "Progressing" && condition["status"] == "True");
    let checks = match Kind::find(client, MACHINE_API, "MachineHealthCheck").await? {
        Some(kind) => kind.list(client).await.context("listing MachineHealthChecks")?,
        None => Vec::new(),
    };
    let handles_terminating = matches!(&checks[..], [check]
        if matches!(check.data["spec"]["unhealthyConditions"].as_array().map(Vec::as_slice), Some([only])
            if only["type"] == "Terminating"));
    Ok(OpenShift {
        detected: true,
        upgrading,
        conflict: !checks.is_empty() && !handles_terminating,
        handles_terminating,
    })
}
