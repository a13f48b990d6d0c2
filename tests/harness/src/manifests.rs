//! Manifests to start from. A workload named `web` labels its pods `app=web`, and a budget named `web` selects them.
//!
//! Change a field by assignment, or with [`merge`].

use serde_json::{Value, json};

/// A pod with a container of this image runs, but never becomes Ready.
pub const BROKEN_IMAGE: &str = "example.com/app:broken";

/// The documents of a YAML or JSON text.
pub fn parse(yaml: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_str_multiple(yaml).unwrap_or_else(|error| panic!("{error}"));
    documents.into_iter().filter(|document| !document.is_null()).collect()
}

/// `base` with a JSON merge patch applied.
pub fn merge(base: Value, patch: Value) -> Value {
    let Value::Object(patch) = patch else { return patch };
    let mut merged = if let Value::Object(fields) = base { fields } else { Default::default() };
    for (key, value) in patch {
        let old = merged.remove(&key).unwrap_or_default();
        if !value.is_null() {
            merged.insert(key, merge(old, value));
        }
    }
    merged.into()
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A CRD that accepts anything, and whose status is written with the rest.
pub fn open_crd(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), spec)
}

pub fn selector(app: &str) -> Value {
    json!({"matchLabels": {"app": app}})
}

pub fn template(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "app", "image": "example.com/app:1"}]}})
}

fn workload(kind: &str, name: &str, spec: Value) -> Value {
    object("apps/v1", kind, name, merge(json!({"selector": selector(name), "template": template(name)}), spec))
}

/// Its pods start in parallel.
pub fn statefulset(name: &str, replicas: u32) -> Value {
    workload("StatefulSet", name, json!({"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel"}))
}

/// A StatefulSet that leaves its updates to a [`zau`].
pub fn on_delete(name: &str, replicas: u32) -> Value {
    merge(statefulset(name, replicas), json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))
}

/// It rolls out the StatefulSet of its own name, unless `spec` says otherwise.
pub fn zau(name: &str, spec: Value) -> Value {
    object("zonecontrol.k8s.aws/v1", "ZoneAwareUpdate", name, merge(json!({"statefulset": name}), spec))
}

pub fn deployment(name: &str, replicas: u32) -> Value {
    workload("Deployment", name, json!({"replicas": replicas}))
}

pub fn replicaset(name: &str, replicas: u32) -> Value {
    workload("ReplicaSet", name, json!({"replicas": replicas}))
}

pub fn replication_controller(name: &str, replicas: u32) -> Value {
    object("v1", "ReplicationController", name, json!({"replicas": replicas, "template": template(name)}))
}

/// [`Namespace::apply`](crate::Namespace::apply) confines it to the namespace's own nodes.
pub fn daemonset(name: &str) -> Value {
    workload("DaemonSet", name, json!({}))
}

pub fn job(name: &str, parallelism: u32) -> Value {
    let template = merge(template(name), json!({"spec": {"restartPolicy": "Never"}}));
    object("batch/v1", "Job", name, json!({"parallelism": parallelism, "backoffLimit": 1000, "template": template}))
}

/// A pod with no owner.
pub fn pod(name: &str, app: &str) -> Value {
    merge(template(app), json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}))
}

pub fn pdb(name: &str, max_unavailable: impl Into<Value>) -> Value {
    budget("policy/v1", "PodDisruptionBudget", name, max_unavailable.into())
}

pub fn zdb(name: &str, max_unavailable: impl Into<Value>) -> Value {
    budget("zonecontrol.k8s.aws/v1", "ZoneDisruptionBudget", name, max_unavailable.into())
}

fn budget(api_version: &str, kind: &str, name: &str, max_unavailable: Value) -> Value {
    object(api_version, kind, name, json!({"selector": selector(name), "maxUnavailable": max_unavailable}))
}
