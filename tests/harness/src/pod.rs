//! Reading pods, and the statuses that a kubelet would give them.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

/// The name of any object.
pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The UID of any object.
pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

pub fn node(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Running, Ready and not terminating.
pub fn is_available(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && is_ready(pod) && !is_terminating(pod)
}

pub(crate) fn owner(pod: &Value) -> &Value {
    &pod["metadata"]["ownerReferences"][0]
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";

/// A strategic merge patch of `pods/status`, which fits this UID only.
pub(crate) fn status_patch(pod: &Value, phase: &str, ready: bool) -> Value {
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let status = if ready { "True" } else { "False" };
    let conditions =
        ["Ready", "ContainersReady"].map(|it| json!({"type": it, "status": status, "lastTransitionTime": now}));
    let state = match phase {
        "Running" => json!({"running": {"startedAt": now}}),
        "Pending" => json!({"waiting": {"reason": "ContainerCreating"}}),
        _ => json!({"terminated": {"exitCode": i32::from(phase != "Succeeded"), "finishedAt": now}}),
    };
    let container = |it: &Value| {
        json!({
            "name": it["name"], "image": it["image"], "imageID": it["image"], "restartCount": 0,
            "ready": ready, "started": phase == "Running", "state": state,
        })
    };
    let containers: Vec<_> = items(&pod["spec"]["containers"]).map(container).collect();
    json!({
        "metadata": {"uid": uid(pod)},
        "status": {"phase": phase, "conditions": conditions, "containerStatuses": containers},
    })
}
