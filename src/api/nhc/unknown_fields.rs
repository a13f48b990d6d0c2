//! Finds the fields of a stored spec that this version's schema does not describe.

use std::sync::LazyLock;

use kube::CustomResourceExt;
use serde_json::Value;

use super::NodeHealthCheck;

/// The path of each unknown field, such as `spec.unhealthyConditions[0].reason`.
pub fn find_unknown_fields(spec: &Value) -> Vec<String> {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
        let mut crd = serde_json::to_value(NodeHealthCheck::crd()).expect("a CRD serializes to JSON");
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take()
    });
    let mut paths = Vec::new();
    collect_paths(spec, &SCHEMA, "spec", &mut paths);
    paths
}

fn collect_paths(value: &Value, schema: &Value, path: &str, paths: &mut Vec<String>) {
    match (value, &schema["properties"]) {
        (Value::Array(items), _) => {
            for (index, item) in items.iter().enumerate() {
                collect_paths(item, &schema["items"], &format!("{path}[{index}]"), paths);
            }
        }
        (Value::Object(fields), Value::Object(properties)) => {
            for (name, field) in fields {
                let path = format!("{path}.{name}");
                match properties.get(name) {
                    Some(schema) => collect_paths(field, schema, &path, paths),
                    None => paths.push(path),
                }
            }
        }
        // A scalar, or a map such as `matchLabels`, whose keys are not fields.
        _ => {}
    }
}
