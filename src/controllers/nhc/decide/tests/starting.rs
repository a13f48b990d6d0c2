//! Whether a repair starts.

use super::*;

#[test]
fn a_majority_must_be_healthy_by_default() {
    for (nodes, need) in [(1, 1), (2, 2), (3, 2), (6, 4), (7, 4), (9, 5)] {
        for healthy in 0..nodes {
            let mut world = World::new(nodes - healthy, healthy);
            world.settle();
            assert_eq!(!world.created.is_empty(), healthy >= need, "{healthy} of {nodes}");
        }
    }
}

#[test]
fn a_quoted_min_healthy_is_a_number() {
    for (min_healthy, repairs) in [(json!("3"), 4), (json!(3), 4), (json!("4"), 0)] {
        let mut world = World::new(4, 3);
        world.spec["minHealthy"] = min_healthy;
        world.settle();
        assert_eq!(world.created.len(), repairs);
    }
}

#[test]
fn one_unhealthy_node_of_three_is_repaired() {
    let mut world = World::new(1, 2);
    world.settle();
    assert_eq!(world.created, ["Reboot/bad-0"]);
    assert_eq!(world.summary(), ("Remediating", 3, 2, 1, 1));
    assert_eq!(world.status.reason.as_deref(), Some("NHC is remediating 1 nodes"));
    assert_eq!(world.status.unhealthy_nodes[0].remediations[0].started, Time(at(0)));
    assert_eq!(world.leases["bad-0"].metadata.name.as_deref(), Some("node-bad-0"));
    world.now = at(30);
    assert_eq!(world.plan().status.last_update_time, Some(Time(at(0))));
}

#[test]
fn too_few_healthy_nodes_are_listed_and_left_alone() {
    let mut world = World::new(4, 3);
    world.settle();
    assert!(world.created.is_empty());
    assert_eq!(world.summary(), ("Enabled", 7, 3, 4, 0));
    assert!(world.noticed("RemediationSkipped", "minHealthy needs 4"));
}

#[test]
fn control_plane_nodes_are_repaired_one_at_a_time() {
    let mut world = World::new(3, 6);
    world.finalizers = true;
    world.label("bad-0", CONTROL_PLANE, "");
    world.label("bad-1", "node-role.kubernetes.io/master", "");
    world.settle();
    assert_eq!(world.created, ["Reboot/bad-0", "Reboot/bad-2"]);
    assert_eq!(world.summary(), ("Remediating", 9, 6, 3, 2));
    world.ready("bad-0", "True");
    world.settle();
    assert_eq!(world.created.len(), 2, "a remediation that is being deleted still counts");
    world.remedies.remove(0);
    world.settle();
    assert_eq!(world.created[2], "Reboot/bad-1");
}

#[test]
fn a_control_plane_node_waits_for_another_checks_repair_of_any_kind() {
    let mut world = World::new(1, 4);
    world.label("bad-0", CONTROL_PLANE, "");
    world.label("ok-0", CONTROL_PLANE, "");
    world.elsewhere.insert("ok-0".into());
    world.settle();
    assert!(world.created.is_empty() && world.noticed("RemediationSkipped", "waits for the repair of ok-0"));
}

#[test]
fn a_node_that_another_check_repairs_is_not_counted_healthy() {
    let mut world = World::new(1, 2);
    world.elsewhere.insert("ok-0".into());
    world.settle();
    assert_eq!(world.summary(), ("Enabled", 3, 1, 1, 0));
}

#[test]
fn a_node_without_conditions_is_not_counted_healthy() {
    let mut world = World::new(1, 2);
    world.node("ok-0").conditions.clear();
    world.settle();
    assert_eq!(world.summary(), ("Enabled", 3, 1, 1, 0));
}

#[test]
fn a_pause_freezes_repair_and_clean_up() {
    let mut world = World::new(1, 2);
    world.spec["pauseRequests"] = json!(["upgrade", "audit"]);
    world.settle();
    assert_eq!(world.summary(), ("Paused", 0, 0, 0, 0));
    assert_eq!(world.status.reason.as_deref(), Some("NHC is paused: upgrade,audit"));
    world.spec["pauseRequests"] = json!([]);
    world.settle();
    world.spec["pauseRequests"] = json!(["audit"]);
    world.ready("bad-0", "True");
    world.settle();
    assert_eq!((world.summary(), world.remedies.len()), (("Paused", 0, 0, 1, 1), 1));
}

#[test]
fn a_condition_must_outlast_its_duration() {
    let mut world = World::new(0, 3);
    world.spec["unhealthyConditions"] = json!([
        {"type": "Ready", "status": "False", "duration": "10s"},
        {"type": "Absent", "status": "Unknown", "duration": "0s"},
    ]);
    world.ready("ok-0", "False");
    for seconds in [8, 10] {
        world.now = at(seconds);
        world.settle();
        assert_eq!((world.summary(), world.plan().wake), (("Enabled", 3, 2, 0, 0), Some(at(10))));
    }
    world.now = at(11);
    world.settle();
    assert_eq!(world.created, ["Reboot/ok-0"]);
}
