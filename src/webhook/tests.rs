use serde_json::{Value, json};

use super::paths::{Namespaces, Scope};
use super::pod_write::{CLEANERS, CONTROLLER_MANAGER};
use super::registration::Hook;
use super::*;
use crate::api::zdb::Action;
use crate::gate::Ask;

fn pod(conditions: &[(&str, &str, &str)]) -> Value {
    let conditions =
        conditions.iter().map(|(name, status, reason)| json!({"type": name, "status": status, "reason": reason}));
    json!({
        "metadata": {"name": "db-0", "uid": "u0"},
        "spec": {
            "containers": [{"image": "db:1"}],
            "initContainers": [{"image": "setup:1"}, {"image": "mesh:1", "restartPolicy": "Always"}],
        },
        "status": {"phase": "Running", "conditions": conditions.collect::<Vec<_>>()},
    })
}

fn ready() -> Value {
    pod(&[("Ready", "True", "")])
}

fn lowered() -> Value {
    pod(&[("Ready", "True", ""), ("InPlaceUpdateReady", "False", "StartInPlaceUpdate")])
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    object.pointer_mut(parent).unwrap()[key] = value;
    object
}

fn request(operation: &str, sub_resource: &str, old: Value, new: Value) -> Value {
    json!({
        "uid": "r", "resource": {"group": "", "resource": "pods"}, "subResource": sub_resource, "operation": operation,
        "namespace": "shop", "name": "db-0", "userInfo": {"username": "ada"}, "oldObject": old, "object": new,
        "options": {}, "dryRun": false,
    })
}

fn ask(request: Value) -> Option<Ask> {
    Review::parse(json!({"request": request}).to_string().as_bytes()).unwrap().ask().unwrap()
}

fn action(request: Value) -> Option<Action> {
    ask(request).map(|ask| ask.action)
}

#[test]
fn an_eviction_is_a_dry_run_if_the_query_or_the_body_says_so() {
    let evict = |options| request("CREATE", "eviction", Value::Null, json!({"deleteOptions": options}));
    assert!(!ask(evict(json!({}))).unwrap().dry_run);
    assert!(ask(evict(json!({"dryRun": ["All"]}))).unwrap().dry_run);
    assert!(ask(with(evict(json!({})), "/dryRun", json!(true))).unwrap().dry_run);
}

#[test]
fn deleting_a_serving_pod_is_judged_under_its_stored_name() {
    let of_collection = with(request("DELETE", "", ready(), Value::Null), "/name", json!(""));
    let ask = ask(of_collection).unwrap();
    assert_eq!((ask.action, ask.pod.as_str(), ask.uid.as_deref()), (Action::Delete, "db-0", Some("u0")));
}

#[test]
fn pods_that_are_down_may_always_be_deleted() {
    for down in [
        pod(&[("Ready", "False", "")]),
        with(lowered(), "/spec/readinessGates", json!([{"conditionType": "InPlaceUpdateReady"}])),
        with(ready(), "/metadata/deletionTimestamp", json!("2030-01-01T00:00:00Z")),
        with(ready(), "/status/phase", json!("Failed")),
    ] {
        assert_eq!(action(request("DELETE", "", down, Value::Null)), None);
    }
}

#[test]
fn clean_up_is_never_judged_but_a_controllers_rollout_is() {
    let by = |user: &str, pod| with(request("DELETE", "", pod, Value::Null), "/userInfo/username", json!(user));
    for cleaner in CLEANERS {
        assert_eq!(action(by(cleaner, ready())), None);
    }
    assert_eq!(action(with(by("system:node:a", ready()), "/userInfo/groups", json!(["system:nodes"]))), None);

    let shared = by(CONTROLLER_MANAGER, ready());
    let tainted = pod(&[("Ready", "True", ""), ("DisruptionTarget", "True", "DeletionByTaintManager")]);
    assert_eq!(action(shared.clone()), Some(Action::Delete));
    assert_eq!(action(with(shared.clone(), "/name", json!(""))), None);
    assert_eq!(action(with(shared, "/options/propagationPolicy", json!("Background"))), None);
    assert_eq!(action(by(CONTROLLER_MANAGER, tainted.clone())), None);

    // kubectl names a propagation policy too.
    assert_eq!(
        action(with(by("ada", tainted), "/options/propagationPolicy", json!("Background"))),
        Some(Action::Delete)
    );
}

#[test]
fn an_in_place_update_is_judged_at_its_first_disruptive_write_only() {
    let image = |pod, container: &str| with(pod, &format!("/spec/{container}/image"), json!("new:2"));
    let judged = Some(Action::InPlaceUpdate);
    for (sub_resource, old, new, expected) in [
        ("status", ready(), lowered(), judged),
        ("", lowered(), image(lowered(), "containers/0"), None),
        ("", ready(), image(ready(), "containers/0"), judged),
        ("", ready(), image(ready(), "initContainers/1"), judged),
        ("", ready(), image(ready(), "initContainers/0"), None),
        ("", ready(), with(ready(), "/metadata/labels", json!({"a": "b"})), None),
        ("status", ready(), pod(&[("Ready", "False", "")]), None),
    ] {
        assert_eq!(action(request("UPDATE", sub_resource, old, new.clone())), expected, "{new}");
    }
}

#[test]
fn other_resources_are_none_of_the_webhooks_business() {
    let secret = with(request("DELETE", "", json!({}), Value::Null), "/resource/resource", json!("secrets"));
    assert_eq!(action(secret), None);
}

#[test]
fn a_secret_is_read_as_editors_save_it_and_never_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}0123456789abcdef\r\n").unwrap();
    assert_eq!(Paths::load(Some(file.path())).unwrap().verify("/admit/0123456789abcdef"), Some(Scope::Unrestricted));
    for bad in ["tiny", "0123456789abcdef/tiny"] {
        std::fs::write(&file, bad).unwrap();
        let error = Paths::load(Some(file.path())).err().unwrap().to_string();
        assert!(error.contains("16 or more") && !error.contains("tiny"), "{error}");
    }
}

#[test]
fn delete_is_judged_if_the_lowered_condition_is_no_readiness_gate() {
    assert_eq!(action(request("DELETE", "", lowered(), Value::Null)), Some(Action::Delete));
}

#[test]
fn pod_without_spec_or_status_is_unreadable() {
    for field in ["spec", "status"] {
        let mut old = ready();
        old.as_object_mut().unwrap().remove(field);
        let body = json!({"request": request("DELETE", "", old, Value::Null)}).to_string();
        assert!(Review::parse(body.as_bytes()).unwrap().ask().is_err(), "{field}");
    }
}

fn delete_health_check(old: Value) -> Value {
    let resource = json!({"group": "remediation.medik8s.io", "resource": "nodehealthchecks"});
    with(request("DELETE", "", old, Value::Null), "/resource", resource)
}

#[test]
fn unreadable_health_check_is_not_taken_for_idle() {
    for (old, expected) in [
        (json!({}), Some(false)),
        (json!({"status": {"unhealthyNodes": [{"name": "a"}]}}), Some(true)),
        (json!({"status": {"unhealthyNodes": [{"name": "a"}], "conditions": 1}}), None),
        (Value::Null, None),
    ] {
        let body = json!({"request": delete_health_check(old)}).to_string();
        assert_eq!(Review::parse(body.as_bytes()).unwrap().abandons_repair().ok(), expected, "{body}");
    }
}

/// A Ready pod whose `container` has 1 CPU and 1Gi, with this resize policy for memory.
fn resizable(container: &str, memory_policy: &str) -> Value {
    let policies = json!([
        {"resourceName": "cpu", "restartPolicy": "NotRequired"},
        {"resourceName": "memory", "restartPolicy": memory_policy},
    ]);
    let pod = with(ready(), &format!("/spec/{container}/resizePolicy"), policies);
    with(pod, &format!("/spec/{container}/resources"), json!({"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {}}))
}

#[test]
fn resize_is_judged_only_if_it_restarts_a_running_container() {
    let judged = Some(Action::InPlaceUpdate);
    for (container, policy, field, expected) in [
        ("containers/0", "RestartContainer", "requests/memory", judged),
        ("containers/0", "RestartContainer", "limits/memory", judged),
        ("containers/0", "RestartContainer", "requests/cpu", None),
        ("containers/0", "NotRequired", "requests/memory", None),
        ("initContainers/1", "RestartContainer", "requests/memory", judged),
        ("initContainers/0", "RestartContainer", "requests/memory", None),
    ] {
        // Before Kubernetes 1.32, a resize is an update of the pod itself.
        for subresource in ["resize", ""] {
            let old = resizable(container, policy);
            let new = with(old.clone(), &format!("/spec/{container}/resources/{field}"), json!("2"));
            assert_eq!(action(request("UPDATE", subresource, old, new)), expected, "{container} {policy} {field}");
        }
    }
}

#[test]
fn resize_of_a_pod_level_limit_restarts_containers_that_inherit_it() {
    let old = resizable("containers/0", "RestartContainer");
    let new = with(old.clone(), "/spec/resources", json!({"limits": {"memory": "2Gi"}}));
    assert_eq!(action(request("UPDATE", "resize", old, new)), Some(Action::InPlaceUpdate));
}

const SECRET: &str = "0123456789abcdef";

#[test]
fn altered_path_fails_verification() {
    let (paths, shop) = (Paths::new(Some(SECRET)), Namespaces::One("shop".into()));
    let path = paths.sign(Hook::Evictions, &shop);
    assert_eq!(paths.verify(&path), Some(Scope::Pods(Hook::Evictions, shop.clone())));
    for altered in [
        path.replace("shop", "bank"),
        path.replace("shop", "0.of.1"),
        path.replace("shop", "0.of.0"),
        path.replace("evictions", "deletes"),
        format!("{path}/"),
        Paths::new(None).sign(Hook::Evictions, &shop),
        "/admit".into(),
    ] {
        assert_eq!(paths.verify(&altered), None, "{altered}");
    }
}

#[test]
fn path_authorizes_only_its_operation_and_namespaces() {
    let paths = Paths::new(Some(SECRET));
    let authorizes = |path: &str, request: &Value| {
        let body = json!({"request": request}).to_string();
        paths.authorizes(&paths.verify(path).unwrap(), &Review::parse(body.as_bytes()).unwrap())
    };
    let (delete, health_check) = (request("DELETE", "", ready(), Value::Null), delete_health_check(json!({})));
    for (hook, namespace, expected) in
        [(Hook::Deletes, "shop", true), (Hook::Deletes, "bank", false), (Hook::Evictions, "shop", false)]
    {
        for namespaces in [Namespaces::One(namespace.into()), paths.get_shard(namespace, 64)] {
            assert_eq!(authorizes(&paths.sign(hook, &namespaces), &delete), expected, "{hook:?} {namespaces}");
        }
    }
    assert!(authorizes("/admit/nodehealthchecks", &health_check));
    assert!(!authorizes("/admit/nodehealthchecks", &delete));
}
