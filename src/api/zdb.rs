//! The `ZoneDisruptionBudget` resource.
//!
//! The schema is a superset of AWS's. Their fields accept whatever theirs do, so a bad value in one is reported in
//! the `Valid` condition; only the fields that zonegate adds are validated by the apiserver.
//! Stored objects must open in every later release: add optional fields, never rename or retype one.

use std::collections::BTreeMap;

use compact_str::CompactString;
use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{Condition, LabelSelector, MicroTime, Time},
    util::intstr::IntOrString,
};
use k8s_openapi::jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{OwnerRef, Uid, Zone};

/// The value of `status.format` that this release writes.
pub const FORMAT: i32 = 1;

/// The node label that names a zone unless `spec.topologyKey` says otherwise.
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

const DURATION: &str = r"^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$";

/// Lets many pods be disrupted at once, provided that all of them are in one zone.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "zonecontrol.k8s.aws",
    version = "v1",
    kind = "ZoneDisruptionBudget",
    shortname = "zdb",
    namespaced,
    status = "ZdbStatus",
    doc = "Lets many pods be disrupted at once, provided that all of them are in one zone.",
    printcolumn = r#"{"name":"Max unavailable","type":"string","jsonPath":".spec.maxUnavailable"}"#,
    printcolumn = r#"{"name":"Allowed","type":"string","jsonPath":".status.disruptionsAllowed"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Healthy\")].reason"}"#,
    printcolumn = r#"{"name":"Why","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Healthy\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ZdbSpec {
    /// The pods that this budget covers. `{}` covers the whole namespace; leaving it out covers nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// How many pods of one zone may be down. A percentage is of the expected pods of all zones, rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<IntOrString>,
    /// Refuse nothing, and report what would have been refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
    /// The node label that names a pod's zone. Default: topology.kubernetes.io/zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub topology_key: Option<String>,
    /// Whether a Running, unready pod may always go (the default), or waits while another zone has a pod down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy_pod_eviction_policy: Option<UnhealthyPolicy>,
    /// How long other zones wait after a pod of a zone turns Ready, such as 2m. Default: not at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION))]
    pub settle_time: Option<String>,
    /// How long a zone waits before the open zone must yield to it. Default: 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION))]
    pub turn_time: Option<String>,
    /// Pods and missing replicas that are not counted as down, for a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100))]
    pub waivers: Option<Vec<Waiver>>,
    /// What needs a grant besides evictions. It takes the webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protect: Option<Vec<Protect>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UnhealthyPolicy {
    AlwaysAllow,
    IfHealthyBudget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Protect {
    Delete,
    InPlaceUpdate,
}

/// Stops counting one pod, or some missing replicas, as down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.pod) != has(self.missingReplicas)", "message": "set exactly one of pod and missingReplicas"}
]))]
#[serde(rename_all = "camelCase")]
pub struct Waiver {
    /// The pod's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub pod: Option<String>,
    /// How many absent or unscheduled replicas to overlook.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub missing_replicas: Option<i32>,
    /// Why this is safe.
    #[schemars(length(min = 1, max = 256))]
    pub reason: String,
    /// When the waiver ends, such as 2030-01-31T12:00:00Z.
    pub until: Time,
}

/// The counts for each zone, and the ledger's durable record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ZdbStatus {
    /// The version of this record's layout. A status without it was not written by zonegate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<i32>,
    /// The generation of the spec that the counts were made for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Pods that have a grant and are not yet terminating, with the time of the grant.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub disrupted_pods: BTreeMap<String, Time>,
    /// How many more pods may go, for each zone.
    #[serde(default, skip_serializing_if = "PerZone::is_empty")]
    #[schemars(with = "BTreeMap<String, i32>")]
    pub disruptions_allowed: PerZone,
    /// Available pods, for each zone.
    #[serde(default, skip_serializing_if = "PerZone::is_empty")]
    #[schemars(with = "BTreeMap<String, i32>")]
    pub current_healthy: PerZone,
    /// Pods that are down, for each zone.
    #[serde(default, skip_serializing_if = "PerZone::is_empty")]
    #[schemars(with = "BTreeMap<String, i32>")]
    pub current_unhealthy: PerZone,
    /// Pods that must stay available, for each zone.
    #[serde(default, skip_serializing_if = "PerZone::is_empty")]
    #[schemars(with = "BTreeMap<String, i32>")]
    pub desired_healthy: PerZone,
    /// Pods that are available or down, for each zone.
    #[serde(default, skip_serializing_if = "PerZone::is_empty")]
    #[schemars(with = "BTreeMap<String, i32>")]
    pub expected_pods: PerZone,
    /// Pods that are down in no known zone. Any closes all zones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_pods: Option<i32>,
    /// Open grants, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// How many grants have ever been recorded. A replica can tell from it that it missed some.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issued: Option<i64>,
    /// The zone that was last opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    /// Zones that are waiting for their turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Waiter>,
    /// The waivers that are in force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waivers: Vec<Waiver>,
    /// Owners of kinds that zonegate does not watch, so that one with no pods left is still counted after a restart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<OwnerRef>,
    /// Valid, Healthy and DisruptionAllowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// A number for each zone, in name order. It is stored as a map, which in memory would be four times as large.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<CompactString, i32>", into = "BTreeMap<CompactString, i32>")]
pub struct PerZone(pub Box<[(CompactString, i32)]>);

impl PerZone {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<BTreeMap<CompactString, i32>> for PerZone {
    fn from(map: BTreeMap<CompactString, i32>) -> Self {
        let mut counts = Vec::with_capacity(map.len());
        counts.extend(map);
        Self(counts.into())
    }
}

impl From<PerZone> for BTreeMap<CompactString, i32> {
    fn from(counts: PerZone) -> Self {
        counts.0.into_iter().collect()
    }
}

/// Leave for one attempt to disrupt one pod. While it is open, it is one pod down in its zone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// Unique to the attempt.
    pub id: String,
    pub pod: String,
    pub uid: Uid,
    pub zone: Zone,
    /// The pod's top-level owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<OwnerRef>,
    /// Who asked.
    pub by: String,
    pub at: MicroTime,
    pub action: Action,
    /// The pod was down already, or surplus, and took no allowance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub free: bool,
    /// It is free, and its pod counted as down in its zone: it was neither surplus nor another pod's replacement.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_down: bool,
    /// How many pods the owner had, where its scale does not say when the pod has been replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_pods: Option<i32>,
    /// The pod's container restarts before an in-place update.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<i64>,
    /// The end of a waiver that named the pod while it was available. That waiver does not cover this grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub despite_waiver: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Evict,
    Rollout,
    Delete,
    InPlaceUpdate,
}

/// A zone's turn to be disrupted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Turn {
    pub zone: Zone,
    pub since: MicroTime,
}

/// A zone that was refused because of another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Waiter {
    pub zone: Zone,
    pub since: MicroTime,
    pub last_asked: MicroTime,
}

impl std::fmt::Display for Waiver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.pod {
            Some(pod) => write!(f, "pod {}", pod.escape_debug())?,
            None => write!(f, "{} missing", self.missing_replicas.unwrap_or_default())?,
        }
        write!(f, " until {}: {:?}", self.until.0, self.reason)
    }
}

/// `time` as it reads back once stored, so that an unchanged status compares equal.
pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
