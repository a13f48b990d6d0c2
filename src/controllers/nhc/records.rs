//! What a pass knows of nodes and of remediation objects.

use std::{collections::BTreeMap, sync::Arc};

use compact_str::CompactString;
use k8s_openapi::{
    api::core::v1::{Node as NodeObject, ObjectReference},
    jiff::{SignedDuration, Timestamp},
};

use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
};

use crate::{
    api::{names::Uid, nhc::NodeHealthCheck},
    view::labels::Labels,
};

pub const CONTROL_PLANE_LABEL: &str = "remediation.medik8s.io/isControlPlaneNode";
pub const TIMED_OUT_ANNOTATION: &str = "remediation.medik8s.io/nhc-timed-out";
/// On a remediation: when `healthyDelay` began.
pub const HEALTHY_DELAY_ANNOTATION: &str = "remediation.medik8s.io/healthy-delay";
/// On a node, with any value: `healthyDelay` does not apply to its current repair.
pub const CONFIRMED_HEALTHY_ANNOTATION: &str = "remediation.medik8s.io/manually-confirmed-healthy";
pub const OLD_ANNOTATION: &str = "nodehealthcheck.medik8s.io/old-remediation-cr-flag";

/// Holds nothing that a heartbeat changes, so an equal record needs no pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub uid: Uid,
    pub labels: Labels,
    pub conditions: Vec<NodeCondition>,
    pub is_confirmed_healthy: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub kind: CompactString,
    pub status: CompactString,
    /// `lastTransitionTime`, which is optional.
    pub since: Option<Timestamp>,
}

pub type Nodes = BTreeMap<String, Arc<Node>>;

impl From<&NodeObject> for Node {
    fn from(object: &NodeObject) -> Self {
        let conditions =
            object.status.iter().flat_map(|status| &status.conditions).flatten().map(|held| NodeCondition {
                kind: held.type_.as_str().into(),
                status: held.status.as_str().into(),
                since: held.last_transition_time.as_ref().map(|time| time.0),
            });
        Self {
            uid: object.uid().unwrap_or_default().into(),
            labels: object.labels().iter().collect(),
            conditions: conditions.collect(),
            is_confirmed_healthy: object.annotations().contains_key(CONFIRMED_HEALTHY_ANNOTATION),
        }
    }
}

impl Node {
    pub fn is_control_plane(&self) -> bool {
        ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
            .iter()
            .any(|label| self.labels.get(label).is_some())
    }

    pub fn is_excluded(&self) -> bool {
        self.labels.get("remediation.medik8s.io/exclude-from-remediation") == Some("true")
    }
}

/// A remediation object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Remedy {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
    /// The same as `name`, unless a later medik8s operator made it.
    pub node: String,
    pub uid: String,
    pub created: Timestamp,
    /// This check made it.
    pub owned: bool,
    pub control_plane: bool,
    pub deleting: bool,
    /// The condition `Succeeded`, once it is `True` or `False`.
    pub succeeded: Option<bool>,
    /// The condition `PermanentNodeDeletionExpected` is `True`.
    pub deletes_node: bool,
    pub timed_out: Option<Timestamp>,
    pub flagged_old: bool,
    /// The value of [`HEALTHY_DELAY_ANNOTATION`], if it is a time.
    pub healthy_delay_start: Option<Timestamp>,
}

impl Remedy {
    /// Ownership is by the check's name and not its UID, so that a restored check takes up its old repairs.
    pub fn new(object: &DynamicObject, resource: &ApiResource, check: &str) -> Self {
        let condition = |kind: &str| {
            let conditions = object.data["status"]["conditions"].as_array()?;
            match conditions.iter().find(|condition| condition["type"] == kind)?["status"].as_str()? {
                "True" => Some(true),
                "False" => Some(false),
                _ => None,
            }
        };
        let annotation = |key: &str| object.annotations().get(key);
        let created = object.creation_timestamp().map(|time| time.0).unwrap_or_default();
        Self {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
            namespace: object.namespace(),
            name: object.name_any(),
            node: annotation("remediation.medik8s.io/node-name").cloned().unwrap_or_else(|| object.name_any()),
            uid: object.uid().unwrap_or_default(),
            created,
            owned: object.owner_references().iter().any(|owner| {
                owner.name == check
                    && owner.kind == NodeHealthCheck::kind(&())
                    && owner.api_version == NodeHealthCheck::api_version(&())
            }),
            control_plane: object.labels().contains_key(CONTROL_PLANE_LABEL),
            deleting: object.metadata.deletion_timestamp.is_some(),
            succeeded: condition("Succeeded"),
            deletes_node: condition("PermanentNodeDeletionExpected") == Some(true),
            timed_out: annotation(TIMED_OUT_ANNOTATION).map(|time| time.parse().unwrap_or(created)),
            flagged_old: annotation(OLD_ANNOTATION).is_some(),
            healthy_delay_start: annotation(HEALTHY_DELAY_ANNOTATION).and_then(|time| time.parse().ok()),
        }
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version.clone()),
            kind: Some(self.kind.clone()),
            namespace: self.namespace.clone(),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

/// `start + duration`, or the end of time.
pub fn after(start: Timestamp, duration: SignedDuration) -> Timestamp {
    start.checked_add(duration).unwrap_or(Timestamp::MAX)
}
