//! The `NodeHealthCheck` resource, compatible with medik8s's from v0.6.1 to v0.12.0.
//!
//! The apiserver enforces every rule for creating and updating one, in CEL. CEL cannot see a deletion, so that one
//! rule is [`NhcStatus::is_busy`], asked by the webhook.
//!
//! Every object in the spec preserves unknown fields. A pruned field could be a limit on repairs, so the controller
//! must see it: see [`find_unknown_fields`].

mod schema;
mod unknown_fields;

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::{
        apis::meta::v1::{Condition, LabelSelector, Time},
        util::intstr::IntOrString,
    },
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::schema::{fixed_while_busy, max_unhealthy, min_healthy, selector, unique};
pub use self::unknown_fields::find_unknown_fields;

const DURATION: &str = r"^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$";
const SIGNED_DURATION: &str = r"^-?([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$";

/// Asks a remediator to repair the nodes that stay unhealthy.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "remediation.medik8s.io",
    version = "v1alpha1",
    kind = "NodeHealthCheck",
    shortname = "nhc",
    status = "NhcStatus",
    doc = "Asks a remediator to repair the nodes that stay unhealthy.",
    validation = fixed_while_busy("selector", "selector"),
    validation = fixed_while_busy("remediationTemplate", "remediation template"),
    validation = fixed_while_busy("escalatingRemediations", "escalating remediations"),
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.observedNodes"}"#,
    printcolumn = r#"{"name":"Healthy","type":"integer","jsonPath":".status.healthyNodes"}"#,
    printcolumn = r#"{"name":"Why","type":"string","priority":1,"jsonPath":".status.reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.selector) && (has(self.selector.matchLabels) && size(self.selector.matchLabels) > 0 \
                 || has(self.selector.matchExpressions) && size(self.selector.matchExpressions) > 0)",
        "message": "Selector is mandatory",
    },
    {
        "rule": "has(self.remediationTemplate) \
                 || has(self.escalatingRemediations) && size(self.escalatingRemediations) > 0",
        "message": "Either RemediationTemplate or at least one EscalatingRemediations must be set",
    },
    {
        "rule": "!has(self.remediationTemplate) \
                 || !has(self.escalatingRemediations) || size(self.escalatingRemediations) == 0",
        "message": "RemediationTemplate and EscalatingRemediations usage is mutual exclusive",
    },
]))]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct NhcSpec {
    /// The nodes to check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "selector")]
    pub selector: Option<LabelSelector>,
    /// A node is unhealthy once it has had any one of these conditions for that one's duration.
    #[serde(default = "not_ready")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type", "status"]))]
    pub unhealthy_conditions: Vec<UnhealthyCondition>,
    /// No repair starts or escalates while fewer of the selected nodes are healthy. A percentage is rounded up.
    /// Without this and maxUnhealthy, it is 51%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "min_healthy")]
    pub min_healthy: Option<IntOrString>,
    /// No repair starts or escalates while more of the selected nodes are not healthy. A percentage is rounded up.
    /// If minHealthy is set too, both limits apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "max_unhealthy")]
    pub max_unhealthy: Option<IntOrString>,
    /// After too few nodes were healthy, how long enough of them must stay healthy before repairs resume.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION))]
    pub storm_cooldown_duration: Option<String>,
    /// How long a node must stay healthy before its remediations are deleted. If negative, they stay until the node
    /// has the annotation remediation.medik8s.io/manually-confirmed-healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = SIGNED_DURATION))]
    pub healthy_delay: Option<String>,
    /// The template of the one remedy. Set this or escalatingRemediations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remediation_template: Option<TemplateRef>,
    /// Remedies to try one after another. Set this or remediationTemplate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [
        unique("order", "EscalatingRemediation Order must be unique: found duplicate order"),
        unique(
            "remediationTemplate.kind",
            "Using multiple templates of same kind is not supported currently: duplicate template kind:",
        ),
    ]))]
    pub escalating_remediations: Vec<Escalation>,
    /// While this has an entry, nothing is started, escalated or cleaned up. Each entry says who wants the pause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pause_requests: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct UnhealthyCondition {
    /// The type of a node condition, such as Ready.
    #[serde(rename = "type")]
    #[schemars(length(min = 1))]
    pub type_: String,
    /// The status that is unhealthy, such as "False".
    #[schemars(length(min = 1))]
    pub status: String,
    /// How long the condition must last, such as 300s or 1.5h.
    #[schemars(regex(pattern = DURATION))]
    pub duration: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct Escalation {
    /// The template of this remedy. No two steps may have the same kind.
    pub remediation_template: TemplateRef,
    /// Steps run from the lowest order to the highest.
    pub order: i64,
    /// How long this remedy has before the next one starts. At least 1m.
    #[schemars(regex(pattern = DURATION), length(max = 64), extend("x-kubernetes-validations" = [{
        "rule": "duration(self) >= duration('1m')",
        "messageExpression": "'EscalatingRemediation Timeout must be at least one minute: found timeout ' + self",
    }]))]
    pub timeout: String,
}

/// An object whose `spec.template.spec` becomes the spec of each remediation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(default, rename_all = "camelCase")]
pub struct TemplateRef {
    /// The template's group and version.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    /// The template's kind. Without its suffix Template, it is the remediation's kind.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub kind: String,
    /// Where the template is, and where remediations are created.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The template's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Ignored.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// Ignored.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    /// Ignored.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field_path: String,
}

/// What the check sees, and the durable record of its repairs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NhcStatus {
    /// The nodes selected. 0 while the check is disabled or paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_nodes: Option<i64>,
    /// The selected nodes that have no unhealthy condition and no remediation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy_nodes: Option<i64>,
    /// The nodes that are unhealthy, or whose remediations still exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub unhealthy_nodes: Vec<UnhealthyNode>,
    /// The nodes under repair, with the time that each repair began.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub in_flight_remediations: BTreeMap<String, Time>,
    /// Disabled, StormActive and StormCooldownActive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Disabled, Paused, Remediating or Enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// Why the check is in that phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When this status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
}

impl NhcStatus {
    /// Deleting the check now would take its remediations with it, in mid-repair.
    pub fn is_busy(&self) -> bool {
        !self.unhealthy_nodes.is_empty() || !self.in_flight_remediations.is_empty()
    }

    /// The nodes under repair, in no order and with repeats. medik8s's later versions leave `inFlightRemediations` empty.
    pub fn get_repaired_nodes(&self) -> impl Iterator<Item = &String> {
        let remediated = self.unhealthy_nodes.iter().filter(|node| !node.remediations.is_empty());
        self.in_flight_remediations.keys().chain(remediated.map(|node| &node.name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnhealthyNode {
    /// The node's name.
    pub name: String,
    /// The remedies tried so far.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remediations: Vec<Remediation>,
    /// When the node recovered. It stays listed until its remediations are gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions_healthy_timestamp: Option<Time>,
    /// True while healthyDelay keeps the remediations of a node that has recovered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy_delayed: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Remediation {
    /// The object that the remediator acts on.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub resource: ObjectReference,
    /// When that object was created.
    pub started: Time,
    /// When this remedy was given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timed_out: Option<Time>,
    /// The template that the object was made from, where medik8s's operator recorded it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_name: Option<String>,
}

fn not_ready() -> Vec<UnhealthyCondition> {
    let entry =
        |status: &str| UnhealthyCondition { type_: "Ready".into(), status: status.into(), duration: "300s".into() };
    vec![entry("False"), entry("Unknown")]
}
