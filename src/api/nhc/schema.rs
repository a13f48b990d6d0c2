//! The parts of the CRD's schema that are not derived, with their CEL rules. Size limits bound the cost of those rules.

use kube::core::Rule;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::json;

pub fn min_healthy(_: &mut SchemaGenerator) -> Schema {
    build_amount_schema("MinHealthy")
}

pub fn max_unhealthy(_: &mut SchemaGenerator) -> Schema {
    build_amount_schema("MaxUnhealthy")
}

/// A number of nodes, or a percentage of them.
fn build_amount_schema(name: &str) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "nullable": false,
        "pattern": "^((100|[0-9]{1,2})%|[0-9]+)$",
        "x-kubernetes-validations": [{
            "rule": "type(self) != int || self >= 0",
            "messageExpression": format!("'{name} must not be negative: %d'.format([self])"),
        }],
    })
}

/// A `LabelSelector`, with the checks that the apiserver makes of its own.
pub fn selector(_: &mut SchemaGenerator) -> Schema {
    const NAME: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
    const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
    let key = format!("^({DNS_LABEL}([.]{DNS_LABEL})*/)?{NAME}$");
    let invalid = |rule: &str, why: &str| json!({"rule": rule, "message": format!("Invalid selector: {why}")});
    let value = json!({
        "type": "string",
        "maxLength": 63,
        "x-kubernetes-validations": [invalid(&format!("self.matches('^({NAME})?$')"), "not a valid label value")],
    });
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {
            "matchLabels": {
                "description": "Labels that a node must have.",
                "type": "object",
                "maxProperties": 64,
                "additionalProperties": value,
                "x-kubernetes-validations": [invalid(&format!("self.all(k, k.matches('{key}'))"), "not a valid label key")],
            },
            "matchExpressions": {
                "description": "Requirements that a node's labels must meet.",
                "type": "array",
                "maxItems": 64,
                "items": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                    "required": ["key", "operator"],
                    "properties": {
                        "key": {"description": "The label's key.", "type": "string", "maxLength": 317},
                        "operator": {"description": "In, NotIn, Exists or DoesNotExist.", "type": "string"},
                        "values": {"description": "For In and NotIn.", "type": "array", "maxItems": 256, "items": value},
                    },
                    "x-kubernetes-validations": [
                        invalid(&format!("self.key.matches('{key}')"), "not a valid label key"),
                        invalid(
                            "self.operator in ['In', 'NotIn', 'Exists', 'DoesNotExist']",
                            "the operator must be In, NotIn, Exists or DoesNotExist",
                        ),
                        invalid(
                            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                            "In and NotIn need values, and other operators take none",
                        ),
                    ],
                },
            },
        },
    })
}

/// No two escalation steps agree in this field.
pub fn unique(field: &str, message: &str) -> serde_json::Value {
    let repeats = format!("has(a.{field}) && !self.exists_one(b, has(b.{field}) && b.{field} == a.{field})");
    json!({
        "rule": format!("!self.exists(a, {repeats})"),
        "messageExpression": format!("'{message} %s'.format([self.filter(a, {repeats})[0].{field}])"),
    })
}

/// A field of the spec cannot change while [`NhcStatus::is_busy`](super::NhcStatus::is_busy).
pub fn fixed_while_busy(field: &str, name: &str) -> Rule {
    let listed = |list| format!("has(oldSelf.status.{list}) && size(oldSelf.status.{list}) > 0");
    let busy = format!("has(oldSelf.status) && ({} || {})", listed("unhealthyNodes"), listed("inFlightRemediations"));
    let (new, old) = (format!("self.spec.{field}"), format!("oldSelf.spec.{field}"));
    Rule::new(format!("!({busy}) || (has({new}) ? has({old}) && {new} == {old} : !has({old}))"))
        .message(format!("{name} update prohibited due to running remediation").as_str())
}
