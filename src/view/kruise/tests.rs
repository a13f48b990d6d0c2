use serde_json::{Value, json};

use super::*;
use crate::view::proto::{Condition, Container, Pair, Running, Time};

fn expects(kind: &Kind, spec: Value, status: Value) -> Expects {
    let object = json!({"metadata": {"name": "web", "uid": "u"}, "spec": spec, "status": status});
    kind.decode(object.to_string().into()).unwrap().state.owner.expects.clone()
}

#[test]
fn pods_take_the_first_unreserved_ordinals() {
    for (replicas, reserved, start, pods) in [
        (3, json!([1]), 0, vec![0, 2, 3]),
        (2, json!([1]), 0, vec![0, 2]),
        (4, json!([1, 3]), 0, vec![0, 2, 4, 5]),
        (4, json!([1, 3]), 2, vec![2, 4, 5, 6]),
        (4, json!([1, "3-5"]), 0, vec![0, 2, 6, 7]),
        (2, json!(["2-6", 0, "1-3", "8"]), 0, vec![7, 9]),
        (1, json!(["0-2000000000"]), 0, vec![2_000_000_001]),
        (0, json!(null), 0, vec![]),
    ] {
        let spec = json!({"replicas": replicas, "reserveOrdinals": reserved, "ordinals": {"start": start}});
        let Expects::Ordinals(ranges) = expects(&STATEFUL_SET, spec.clone(), json!({})) else { panic!("{spec}") };
        assert_eq!(ranges.into_iter().flatten().collect::<Vec<u32>>(), pods, "{spec}");
    }
}

#[test]
fn a_spec_that_makes_no_sense_is_unreadable() {
    for spec in [json!({"reserveOrdinals": ["5-3"]}), json!({"reserveOrdinals": [-1]}), json!({"replicas": "3"})] {
        std::assert_matches!(expects(&STATEFUL_SET, spec.clone(), json!({})), Expects::Unreadable(_), "{spec}");
    }
}

#[test]
fn clone_sets_and_daemon_sets_expect_a_count() {
    assert_eq!(expects(&CLONE_SET, json!({"replicas": 5}), json!({"replicas": 7})), Expects::Count(5));
    assert_eq!(expects(&CLONE_SET, json!({}), json!(null)), Expects::Count(1));
    assert_eq!(expects(&DAEMON_SET, json!({}), json!({"desiredNumberScheduled": 4})), Expects::Count(4));
}

fn pair(key: &str, value: &str) -> Pair {
    Pair { key: key.to_owned().into(), value: value.to_owned().into() }
}

/// A Ready pod whose container `app` is asked to run `spec`, and runs `image` with `id`.
fn pod(spec: &'static str, image: &'static str, id: &'static str) -> Pod {
    let mut pod = Pod::default();
    pod.spec.containers.push(Container { name: "app".into(), image: spec.into() });
    let status = ContainerStatus { name: "app".into(), image: image.into(), image_id: id.into(), ..<_>::default() };
    pod.status.containers.push(status);
    pod.status.conditions.push(Condition { kind: "Ready".into(), status: "True".into(), ..<_>::default() });
    pod
}

fn steady() -> Pod {
    pod("app:1", "app:1", "A")
}

fn is_updating_with(mut pod: Pod, key: &str, value: &str) -> bool {
    pod.meta.annotations.push(pair(key, value));
    is_updating(&pod)
}

#[test]
fn a_lowered_gate_outranks_ready() {
    for (gate, status, updating) in
        [(IN_PLACE_READY, "False", true), (POD_READY, "False", true), (IN_PLACE_READY, "True", false)]
    {
        let mut pod = steady();
        pod.status.conditions.push(Condition { kind: gate.into(), status: status.into(), ..<_>::default() });
        assert_eq!(is_updating(&pod), updating, "{gate}={status}");
    }
}

#[test]
fn labels_can_take_a_ready_pod_out() {
    for (key, value, updating) in [
        (LIFECYCLE_LABEL, "PreparingDelete", true),
        (LIFECYCLE_LABEL, "Updated", true),
        (LIFECYCLE_LABEL, "Normal", false),
        ("unavailable-pod.kruise.io/drained", "true", true),
    ] {
        let mut pod = steady();
        pod.meta.labels.push(pair(key, value));
        assert_eq!(is_updating(&pod), updating, "{key}={value}");
    }
}

#[test]
fn an_update_lasts_until_the_container_runs_its_new_image() {
    let state = json!({"revision": "r2", "lastContainerStatuses": {"app": {"imageID": "A"}}});
    for (pod, updating) in [
        (pod("app:2", "app:1", "A"), true),
        (pod("app:2", "docker.io/app:2", "B"), false),
        (pod("app:2", "app:2", "A"), false),
        (pod("app", "app:latest", "A"), false),
        (pod("app:2", "docker.io/library/app:2", "A"), false),
        (pod("team/app", "docker.io/team/app:latest", "A"), false),
        (pod("registry:5000/app", "registry:5000/app:latest", "A"), false),
        (pod("app:1", "example.com/app:1", "A"), true),
        (pod("app:2@A", "sha256:C", "A"), false),
        (pod("app:1@B", "app:1", "A"), true),
        (Pod::default(), true),
    ] {
        for key in STATE {
            assert_eq!(is_updating_with(pod.clone(), key, &state.to_string()), updating, "{key} {pod:?}");
        }
        let sidecars = json!({"done": {}, "logs": state}).to_string();
        assert_eq!(is_updating_with(pod.clone(), SIDECAR_STATES, &sidecars), updating, "sidecar {pod:?}");
    }
}

/// The record of an update that began at second 100 and left the image ID `A` unchanged.
fn retag_state() -> Value {
    json!({"updateTimestamp": "1970-01-01T00:01:40Z", "lastContainerStatuses": {"app": {"imageID": "A"}}})
}

#[test]
fn a_retag_is_complete_once_the_readiness_gate_is_raised_again() {
    for (seconds, updating) in [(99, true), (100, false)] {
        let mut pod = pod("app:2", "app:1", "A");
        let gate = Condition { kind: IN_PLACE_READY.into(), status: "True".into(), changed: Time { seconds } };
        pod.status.conditions.push(gate);
        assert_eq!(is_updating_with(pod.clone(), STATE[0], &retag_state().to_string()), updating, "{seconds}");
        let sidecars = json!({"logs": retag_state()}).to_string();
        assert!(is_updating_with(pod, SIDECAR_STATES, &sidecars), "a SidecarSet does not use the gate");
    }
}

#[test]
fn a_retag_is_complete_once_the_container_has_restarted() {
    // The record is from the sidecar's first upgrade, and the hash from its latest, at second 200.
    for (restarts, seconds, updating) in [(1, 150, true), (0, 200, true), (1, 200, false)] {
        let mut pod = pod("app:2", "app:1", "A");
        pod.meta.annotations.push(pair(SIDECAR_HASHES, r#"{"logs":{"updateTimestamp":"1970-01-01T00:03:20Z"}}"#));
        pod.status.containers[0].restarts = restarts;
        pod.status.containers[0].state.running = Some(Running { started: Time { seconds } });
        let sidecars = json!({"logs": retag_state()}).to_string();
        assert_eq!(is_updating_with(pod, SIDECAR_STATES, &sidecars), updating, "{restarts} restarts, at {seconds}");
    }
}

#[test]
fn a_grace_period_a_further_batch_or_a_garbled_state_is_an_unfinished_update() {
    for (key, value) in [
        (GRACE[0], "{}"),
        (GRACE[1], "{}"),
        (STATE[0], r#"{"nextContainerImages":{"app":"app:2"}}"#),
        (STATE[0], "{"),
        (SIDECAR_STATES, "["),
    ] {
        assert!(is_updating_with(steady(), key, value), "{key}={value}");
    }
}

#[test]
fn an_image_name_that_the_runtime_normalised_is_no_update() {
    assert!(!is_updating(&pod("app:1", "docker.io/library/app:1", "A")));
}
