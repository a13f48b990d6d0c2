//! The `ZoneAwareUpdate` resource.
//!
//! The schema is a superset of AWS's. Their fields accept whatever theirs do, so a bad value in one is reported in
//! the `Valid` condition. Stored objects must open in every later release: add optional fields only.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{Condition, MicroTime},
    util::intstr::IntOrString,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{Uid, Zone};

/// The condition that is false while the spec or the StatefulSet rules a rollout out.
pub const VALID: &str = "Valid";

/// The condition that is true when no old pod is left. Until then it says what the rollout is waiting for.
pub const COMPLETE: &str = "Complete";

/// Replaces a StatefulSet's pods in growing batches, one zone after another.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "zonecontrol.k8s.aws",
    version = "v1",
    kind = "ZoneAwareUpdate",
    shortname = "zau",
    namespaced,
    status = "ZauStatus",
    doc = "Replaces a StatefulSet's pods in growing batches, one zone after another.",
    printcolumn = r#"{"name":"StatefulSet","type":"string","jsonPath":".spec.statefulset"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Complete\")].reason"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updatedReplicas"}"#,
    printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".status.replicas"}"#,
    printcolumn = r#"{"name":"Zone","type":"string","jsonPath":".status.batch.zone"}"#,
    printcolumn = r#"{"name":"Why","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Complete\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ZauSpec {
    /// The name of a StatefulSet in this namespace. Its update strategy must be OnDelete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statefulset: Option<String>,
    /// The StatefulSet's API group. Default: apps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statefulset_group: Option<SetGroup>,
    /// The largest batch. A percentage is of the replicas of all zones, rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<IntOrString>,
    /// How batches grow from one pod: a quoted number, at least "1". With "0", every batch is the largest.
    #[serde(default = "default_factor")]
    pub exponential_factor: String,
    /// The name of a CloudWatch alarm, composite or metric. The rollout pauses while its state is ALARM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_rollout_alarm: Option<String>,
    /// A PromQL query for the server that zonegate is configured with. The rollout pauses while it returns anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub pause_rollout_query: Option<String>,
    /// Go on whatever the alarm and the query say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore_alarm: Option<bool>,
    /// Delete nothing, and report the batch that would go next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
    /// The node label that names a pod's zone. Default: topology.kubernetes.io/zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub topology_key: Option<String>,
}

fn default_factor() -> String {
    "2.0".into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SetGroup {
    #[default]
    #[serde(rename = "apps")]
    Apps,
    #[serde(rename = "apps.kruise.io")]
    Kruise,
}

/// How far the rollout has come, and the record that a successor resumes it from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ZauStatus {
    /// The generation of the spec that this status is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The last revision that all pods had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_revision: Option<String>,
    /// The revision that is being rolled out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_revision: Option<String>,
    /// The revision that all pods had before currentRevision. A return to either is a rollback, which no alarm pauses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<String>,
    /// Pods that are still to be replaced, for each zone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub old_replicas: BTreeMap<String, i32>,
    /// How many pods the StatefulSet should have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// How many of them are at updateRevision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_replicas: Option<i32>,
    /// How many batches this rollout has deleted. It returns to 0 at the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_step: Option<i32>,
    /// How many pods the last batch deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_replicas: Option<i32>,
    /// An alarm is firing or cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_rollout: Option<bool>,
    /// The last batch. It is written before its pods are deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
    /// Valid, and Complete, which says what the rollout is waiting for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl ZauStatus {
    /// The `Complete` condition: its reason is the rollout's state, and its message what it is waiting for.
    pub fn state(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == COMPLETE)
    }
}

/// Pods that were deleted together, or may yet be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    /// Absent for pods that were down and in no zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
    /// When deletions were last sent for it.
    pub at: MicroTime,
    pub pods: Vec<BatchPod>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BatchPod {
    pub name: String,
    pub uid: Uid,
}
