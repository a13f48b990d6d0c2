//! Which requests the apiserver should send to the webhook: the rule and the match conditions of each pod webhook.
//!
//! A match condition may send a request that `pod_write` then allows, but must never hold back one that it would judge.

use serde_json::{Value, json};

use super::pod_write::{CLEANERS, CONTROLLER_MANAGER, NODE_CLEAN_UP, NODES};
use super::resize::RESTART_CONTAINER;
use crate::api::zdb::Action;
use crate::view::kruise::{ANNOUNCEMENTS, IN_PLACE_READY, LIFECYCLE_LABEL};

/// One of the three pod webhooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hook {
    Evictions,
    Deletes,
    Updates,
}

impl Hook {
    pub const ALL: [Self; 3] = [Self::Evictions, Self::Deletes, Self::Updates];

    /// Its segment in a path, and the first label of its template's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Evictions => "evictions",
            Self::Deletes => "deletes",
            Self::Updates => "updates",
        }
    }

    /// A namespace needs this hook if one of its budgets guards this action.
    pub fn action(self) -> Action {
        match self {
            Self::Evictions => Action::Evict,
            Self::Deletes => Action::Delete,
            Self::Updates => Action::InPlaceUpdate,
        }
    }

    fn operation(self) -> &'static str {
        match self {
            Self::Evictions => "CREATE",
            Self::Deletes => "DELETE",
            Self::Updates => "UPDATE",
        }
    }

    fn resources(self) -> &'static [&'static str] {
        match self {
            Self::Evictions => &["pods/eviction"],
            Self::Deletes => &["pods"],
            Self::Updates => &["pods", "pods/status", "pods/resize"],
        }
    }

    /// Whether its rule matches this request on a pod. `subresource` is empty for the pod itself.
    pub fn matches(self, operation: &str, subresource: &str) -> bool {
        let mut subresources = self.resources().iter().map(|it| it.split_once('/').map_or("", |(_, name)| name));
        operation == self.operation() && subresources.any(|name| name == subresource)
    }

    /// States every field that the apiserver would default, so that the stored rules compare equal.
    pub fn build_rules(self) -> Value {
        json!([{
            "apiGroups": [""], "apiVersions": ["v1"], "operations": [self.operation()], "resources": self.resources(),
            "scope": "Namespaced",
        }])
    }

    pub fn build_match_conditions(self) -> Vec<Value> {
        match self {
            Self::Evictions => vec![],
            Self::Deletes => {
                let has_gate = format!(
                    "oldObject.spec.?readinessGates.orValue([]).exists(g, g.conditionType == '{IN_PLACE_READY}')"
                );
                vec![not_kubelet(), serving(&format!(" && {has_gate}")), not_clean_up()]
            }
            Self::Updates => vec![not_kubelet(), serving(""), disrupts()],
        }
    }
}

fn named(name: &str, expression: String) -> Value {
    json!({"name": name, "expression": expression})
}

/// CEL for "some condition `c` of `pod` has this type and status, and passes `also`".
fn has_condition(pod: &str, name: &str, status: &str, also: &str) -> String {
    format!("{pod}.?status.?conditions.orValue([]).exists(c, c.type == '{name}' && c.status == '{status}'{also})")
}

fn not_kubelet() -> Value {
    named("not-a-kubelet", format!("!('{NODES}' in request.userInfo.?groups.orValue([]))"))
}

/// CEL for "Ready, unless its in-place condition is `False` and it passes `also`".
fn serving(also: &str) -> Value {
    let ready = has_condition("oldObject", "Ready", "True", "");
    let lowered = has_condition("oldObject", IN_PLACE_READY, "False", "");
    named("pod-is-serving", format!("!has(oldObject.metadata.deletionTimestamp) && {ready} && !({lowered}{also})"))
}

fn not_clean_up() -> Value {
    let reason = format!(" && c.?reason.orValue('') in {NODE_CLEAN_UP:?}");
    let node = has_condition("oldObject", "DisruptionTarget", "True", &reason);
    let expression = format!(
        "!(request.userInfo.username in {CLEANERS:?}) && !(request.userInfo.username == '{CONTROLLER_MANAGER}' \
         && (request.?name.orValue('') == '' || has(request.options.propagationPolicy) || {node}))"
    );
    named("not-clean-up", expression)
}

fn disrupts() -> Value {
    let differ = |list| {
        let images = |pod| format!("{pod}.spec.?{list}.orValue([]).map(c, c.image)");
        format!("{} != {}", images("object"), images("oldObject"))
    };
    let lowers = has_condition("object", IN_PLACE_READY, "False", "");
    let [old, new] =
        ["oldObject", "object"].map(|pod| format!("{pod}.metadata.?labels[?'{LIFECYCLE_LABEL}'].orValue('')"));
    let announces = format!("{new} in {:?} && {new} != {old}", ANNOUNCEMENTS.map(|(state, _)| state));
    let restarts = ["containers", "initContainers"].map(|list| format!("{} || {}", differ(list), resizes(list)));
    named("disrupts", format!("{lowers} || {announces} || {}", restarts.join(" || ")))
}

/// CEL for "a container of `list` has a restarting resize policy `p` whose resource changes".
fn resizes(list: &str) -> String {
    let changes = |old: &str, new: &str, field: &str| {
        format!("{old}.?resources.?{field}[?p.resourceName] != {new}.?resources.?{field}[?p.resourceName]")
    };
    format!(
        "object.spec.?{list}.orValue([]).exists(c, c.?resizePolicy.orValue([]).exists(p, \
         p.restartPolicy == '{RESTART_CONTAINER}' && oldObject.spec.{list}.exists(o, o.name == c.name && \
         ({} || {} || {}))))",
        changes("o", "c", "requests"),
        changes("o", "c", "limits"),
        changes("oldObject.spec", "object.spec", "limits"),
    )
}
