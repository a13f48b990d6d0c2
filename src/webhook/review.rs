//! `AdmissionReview`s: what one asks of the gate, and the answer to it.

use anyhow::{Context, Result, anyhow};
use kube::Resource as _;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::pod_write::{self, Pod};
use super::registration::Hook;
use crate::api::eviction::Eviction;
use crate::api::nhc::{NhcStatus, NodeHealthCheck};
use crate::api::status::Status;
use crate::api::zdb::Action;
use crate::gate::Ask;

/// The `request` of a review. Objects stay unparsed until their kind is known.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review<'a> {
    uid: String,
    resource: Resource,
    #[serde(default)]
    sub_resource: String,
    operation: String,
    #[serde(default)]
    pub namespace: String,
    /// Empty when a whole collection is deleted.
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub user_info: User,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
    pub options: Option<Options>,
    dry_run: Option<bool>,
}

#[derive(Deserialize)]
struct Resource {
    #[serde(default)]
    group: String,
    resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub groups: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    pub propagation_policy: Option<String>,
}

/// The answer to a review. The default allows it.
#[derive(Default)]
pub struct Verdict {
    pub denial: Option<Status<'static>>,
    pub warnings: Vec<String>,
}

impl Verdict {
    pub fn deny(status: Status<'static>) -> Self {
        Self { denial: Some(status), warnings: Vec::new() }
    }
}

impl<'a> Review<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            request: Review<'a>,
        }
        Ok(serde_json::from_slice::<Envelope>(body).map_err(|error| unreadable("AdmissionReview", &error))?.request)
    }

    /// The pod webhook whose rule matches this request, if any.
    pub fn get_hook(&self) -> Option<Hook> {
        if !self.resource.group.is_empty() || self.resource.resource != "pods" {
            return None;
        }
        Hook::ALL.into_iter().find(|hook| hook.matches(&self.operation, &self.sub_resource))
    }

    /// The disruption under review, or `None` if it is none that a budget may stop.
    pub fn ask(&self) -> Result<Option<Ask>> {
        let (action, old) = match self.get_hook() {
            Some(Hook::Evictions) => return self.eviction().map(Some),
            Some(Hook::Deletes) => {
                let old = pod(self.old_object)?;
                (pod_write::deletes(self, &old).then_some(Action::Delete), old)
            }
            Some(Hook::Updates) => {
                let old = pod(self.old_object)?;
                (pod_write::begins(self, &old, &pod(self.object)?), old)
            }
            None => return Ok(None),
        };
        Ok(action.map(|action| Ask {
            uid: Some(old.metadata.uid),
            dry_run: self.dry_run == Some(true),
            ..Ask::new(&self.namespace, old.metadata.name, action)
        }))
    }

    pub fn is_health_check_delete(&self) -> bool {
        self.operation == "DELETE"
            && self.resource.group == NodeHealthCheck::group(&())
            && self.resource.resource == NodeHealthCheck::plural(&())
    }

    /// Whether this is the deletion of a NodeHealthCheck in mid-repair, which its CRD's own rules cannot see.
    pub fn abandons_repair(&self) -> Result<bool> {
        if !self.is_health_check_delete() {
            return Ok(false);
        }
        #[derive(Deserialize)]
        struct Check {
            status: Option<NhcStatus>,
        }
        let old = self.old_object.context("it has no NodeHealthCheck")?;
        let old: Check = serde_json::from_str(old.get()).map_err(|error| unreadable("NodeHealthCheck", &error))?;
        Ok(old.status.is_some_and(|status| status.is_busy()))
    }

    fn eviction(&self) -> Result<Ask> {
        let eviction = Eviction::from_json(self.object.context("it has no object")?.get().as_bytes())?;
        Ok(Ask {
            uid: eviction.uid().map(Into::into),
            resource_version: eviction.resource_version().map(Into::into),
            // `dryRun` stands for the query alone, and kubectl asks in the body.
            dry_run: self.dry_run == Some(true) || eviction.is_dry_run(),
            token: eviction.grant().map(Into::into),
            ..Ask::new(&self.namespace, &self.name, Action::Evict)
        })
    }

    pub fn answer(&self, verdict: &Verdict) -> String {
        let response = json!({
            "uid": self.uid,
            "allowed": verdict.denial.is_none(),
            "status": verdict.denial,
            "warnings": verdict.warnings,
        });
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string()
    }
}

fn pod(object: Option<&RawValue>) -> Result<Pod> {
    serde_json::from_str(object.context("it has no pod")?.get()).map_err(|error| unreadable("Pod", &error))
}

/// Says where, and leaves out the parser's quotation of its input.
fn unreadable(kind: &str, error: &serde_json::Error) -> anyhow::Error {
    anyhow!("not a valid {kind} at line {}, column {}", error.line(), error.column())
}
