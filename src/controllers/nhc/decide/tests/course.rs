//! Escalation, leases, recovery and crashes.

use proptest::prelude::*;

use super::*;

#[test]
fn a_remedy_that_reports_failure_is_given_up_at_once() {
    let mut world = World::new(1, 2).escalating();
    world.run_to(5);
    world.remedies[0].succeeded = Some(false);
    world.settle();
    assert_eq!(world.remedies[0].timed_out, Some(at(5)));
    assert_eq!(world.status.unhealthy_nodes[0].remediations[0].timed_out, Some(Time(at(5))));
    assert_eq!(world.created, ["Reboot/bad-0", "Replace/bad-0"]);
}

#[test]
fn remedies_escalate_in_order_until_none_is_left() {
    let mut world = World::new(1, 2).escalating();
    world.run_to(300);
    world.remedies[0].succeeded = Some(true);
    assert_eq!((world.created.len(), world.lease("bad-0").lease_duration_seconds), (1, Some(360)));
    world.run_to(302);
    assert_eq!((world.created.len(), world.lease("bad-0").lease_duration_seconds), (2, Some(1860)));
    assert_eq!(world.lease("bad-0").acquire_time.as_ref().unwrap().0, at(0));
    assert_eq!(world.status.in_flight_remediations["bad-0"], Time(at(0)));
    world.run_to(2100);
    assert!(!world.noticed("NoTemplateLeft", "bad-0"));
    world.run_to(2104);
    assert!(world.noticed("NoTemplateLeft", "bad-0"));
    assert_eq!(world.remedies.len(), 2);
}

#[test]
fn a_step_that_was_given_up_is_not_repeated_when_its_object_is_deleted() {
    let mut world = World::new(1, 2).escalating();
    world.run_to(310);
    world.remedies.remove(0);
    world.settle();
    assert_eq!(world.created, ["Reboot/bad-0", "Replace/bad-0"]);
}

#[test]
fn a_step_that_starts_late_has_its_full_time() {
    let mut world = World::new(1, 2).escalating();
    world.settle();
    world.remedies[0].succeeded = Some(false);
    world.pass(usize::MAX);
    world.now = at(50_000);
    world.run_to(51_000);
    assert_eq!(world.remedies[1].timed_out, None);
}

#[test]
fn a_single_remedy_keeps_its_lease_for_half_an_hour() {
    let mut world = World::new(1, 2);
    for (seconds, renewed) in [(0, 0), (650, 601), (1800, 1202)] {
        world.run_to(seconds);
        assert_eq!(world.lease("bad-0").lease_duration_seconds, Some(660));
        assert_eq!(world.lease("bad-0").renew_time.as_ref().unwrap().0, at(renewed));
    }
    world.run_to(1801);
    assert!(world.leases.is_empty());
    assert_eq!(world.remedies[0].timed_out, Some(at(1801)));
    world.run_to(48 * 3600);
    assert!(!world.remedies[0].flagged_old);
    world.run_to(48 * 3600 + 1);
    assert!(world.remedies[0].flagged_old && world.leases.is_empty() && world.created.len() == 1);
}

#[test]
fn another_holders_lease_is_respected_until_it_expires() {
    let mut world = World::new(1, 2);
    let spec = json!({"holderIdentity": "maintenance", "leaseDurationSeconds": 100, "leaseTransitions": 4,
        "renewTime": format!("{:.6}", at(0)), "acquireTime": format!("{:.6}", at(-50))});
    for node in ["bad-0", "ok-0"] {
        world
            .leases
            .insert(node.into(), Lease { spec: serde_json::from_value(spec.clone()).unwrap(), ..Lease::default() });
    }
    world.run_to(100);
    assert_eq!(world.summary(), ("Enabled", 3, 2, 1, 0));
    assert!(world.noticed("RemediationSkipped", "leased to maintenance"));
    world.run_to(170);
    assert_eq!(world.created.len(), 1);
    assert_eq!(world.lease("bad-0").lease_transitions, Some(5));
    assert_eq!(world.lease("bad-0").acquire_time.as_ref().unwrap().0, at(161));
    assert!(world.leases.contains_key("ok-0"));
}

#[test]
fn another_holders_lease_without_an_expiry_is_respected() {
    let mut world = World::new(1, 2);
    let spec = LeaseSpec { holder_identity: Some("maintenance".into()), ..LeaseSpec::default() };
    world.leases.insert("bad-0".into(), Lease { spec: Some(spec), ..Lease::default() });
    world.run_to(1000);
    assert!(world.created.is_empty() && world.noticed("RemediationSkipped", "leased to maintenance"));
}

#[test]
fn a_remediation_that_is_not_ours_is_left_alone() {
    let mut world = World::new(1, 2);
    let foreign = |node: &str| Remedy { kind: "Reboot".into(), node: node.into(), ..Remedy::default() };
    world.remedies = vec![foreign("bad-0"), foreign("ok-0"), foreign("gone")];
    world.settle();
    assert_eq!((world.summary(), world.remedies.len()), (("Enabled", 3, 2, 1, 0), 3));
}

#[test]
fn a_rebooting_node_is_not_taken_for_a_recovered_one() {
    let mut world = World::new(0, 3);
    world.finalizers = true;
    world.ready("ok-0", "Unknown");
    world.run_to(301);
    world.ready("ok-0", "False");
    world.run_to(361);
    assert!(!world.remedies[0].deleting);
    assert_eq!(world.summary(), ("Remediating", 3, 2, 1, 1));
    world.ready("ok-0", "True");
    world.run_to(400);
    world.settle();
    assert!(world.remedies[0].deleting);
    assert_eq!(world.summary(), ("Remediating", 3, 2, 1, 1));
    assert_eq!(world.status.unhealthy_nodes[0].conditions_healthy_timestamp, Some(Time(at(361))));
    world.remedies.clear();
    world.settle();
    assert_eq!(world.summary(), ("Enabled", 3, 3, 0, 0));
    assert!(world.leases.is_empty() && world.created.len() == 1);
}

#[test]
fn a_new_repair_waits_for_the_clean_up_and_starts_from_the_first_step() {
    let mut world = World::new(1, 2).escalating();
    world.finalizers = true;
    world.run_to(310);
    world.ready("bad-0", "True");
    world.settle();
    world.ready("bad-0", "False");
    world.remedies.remove(1);
    world.run_to(700);
    assert_eq!(world.created.len(), 2);
    world.remedies.clear();
    world.settle();
    assert_eq!(world.created[2..], ["Reboot/bad-0"]);
    assert_eq!(world.lease("bad-0").acquire_time.as_ref().unwrap().0, at(700));
}

#[test]
fn an_excluded_node_is_listed_but_not_repaired() {
    for (value, summary) in [("true", ("Enabled", 3, 2, 1, 0)), ("false", ("Remediating", 3, 2, 1, 1))] {
        let mut world = World::new(1, 2);
        world.label("bad-0", "remediation.medik8s.io/exclude-from-remediation", value);
        world.settle();
        assert_eq!(world.summary(), summary);
    }
}

#[test]
fn nodes_that_vanish_or_are_deselected_leave_nothing_behind() {
    let mut world = World::new(3, 4);
    world.settle();
    world.remedies[2].deletes_node = true;
    world.label("bad-0", "pool", "b");
    world.nodes.retain(|name, _| name != "bad-1" && name != "bad-2");
    world.settle();
    assert_eq!(world.summary(), ("Enabled", 4, 4, 0, 0));
    assert_eq!(world.remedies.len(), 1, "the remediator that replaces its node may finish");
    world.remedies[0].succeeded = Some(true);
    world.settle();
    assert!(world.remedies.is_empty() && world.leases.is_empty());
}

#[test]
fn openshift_can_disable_or_postpone_repairs() {
    let mut world = World::new(1, 2);
    world.openshift.conflict = true;
    world.settle();
    assert_eq!(world.summary(), ("Disabled", 0, 0, 0, 0));
    assert_eq!(world.status.conditions[0].reason, "ConflictingMachineHealthCheckDetected");
    world.openshift = OpenShift { upgrading: true, ..OpenShift::default() };
    world.settle();
    assert_eq!((world.summary(), world.plan().wake), (("Enabled", 0, 0, 0, 0), Some(at(60))));
    world.openshift = OpenShift { handles_terminating: true, ..OpenShift::default() };
    world.node("bad-0").conditions.push(NodeCondition {
        kind: "Terminating".into(),
        status: "True".into(),
        since: Some(at(0)),
    });
    world.settle();
    assert_eq!(world.summary(), ("Enabled", 3, 3, 0, 0));
}

#[test]
fn a_spec_that_nothing_validated_disables_the_check_with_its_fault() {
    let with = |key: &str, value: &str| {
        let mut template = template("Reboot");
        template[key] = value.into();
        template
    };
    for (field, value, fault) in [
        ("minHealthy", json!(-10), "InvalidSpec: minHealthy: -10 is negative"),
        ("maxUnhealthy", json!(-1), "InvalidSpec: maxUnhealthy: -1 is negative"),
        ("healthyDelay", json!("--1s"), "not a duration"),
        ("stormCooldownDuration", json!("-1s"), "not a duration"),
        ("selector", json!({"matchExpressions": [{"key": "a", "operator": "Near"}]}), "Invalid selector"),
        ("unhealthyConditions", json!([{"type": "A", "status": "B", "duration": "soon"}]), "not a duration"),
        ("remediationTemplate", Value::Null, "set exactly one"),
        ("remediationTemplate", with("kind", "Reboot"), "followed by Template"),
        ("remediationTemplate", with("apiVersion", "a/b/c?d"), "valid apiVersion"),
        ("remediationTemplate", with("namespace", ".."), "namespace is not a valid name"),
        ("remediationTemplate", template("Metal3Remediation"), "openshift-machine-api"),
    ] {
        let mut world = World::new(1, 2);
        world.spec[field] = value;
        world.settle();
        assert_eq!((world.summary(), world.plan().wake), (("Disabled", 0, 0, 0, 0), Some(at(15))));
        assert!(world.status.reason.as_ref().unwrap().contains(fault), "{:?}", world.status.reason);
    }
}

#[test]
fn durations_beyond_the_calendar_never_run_out() {
    let mut world = World::new(1, 2).escalating();
    world.spec["escalatingRemediations"][1]["timeout"] = "999999999999h".into();
    world.run_to(1_000_000);
    assert_eq!(world.created, ["Reboot/bad-0"]);
}

#[test]
fn a_crash_after_any_write_repeats_no_remedy_and_loses_no_escalation() {
    for crashes in 0..4usize.pow(4) {
        let mut world = World::new(1, 2).escalating();
        let crash_then_settle = |world: &mut World| {
            (0..4).for_each(|pass| _ = world.pass(crashes / 4usize.pow(pass) % 4));
            world.settle();
        };
        crash_then_settle(&mut world);
        world.remedies[0].succeeded = Some(false);
        crash_then_settle(&mut world);
        world.ready("bad-0", "True");
        crash_then_settle(&mut world);
        assert_eq!(world.created, ["Reboot/bad-0", "Replace/bad-0"]);
        assert!(world.remedies.is_empty() && world.leases.is_empty() && !world.status.is_busy());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: prop::test_runner::RngSeed::Fixed(8), ..Default::default() })]

    #[test]
    fn every_remediation_is_in_the_status_and_only_one_is_on_the_control_plane(
        events in prop::collection::vec((0..3usize, 0..7u8, 0..6usize), 1..60),
    ) {
        let mut world = World::new(3, 4).escalating();
        world.finalizers = true;
        world.label("bad-0", CONTROL_PLANE, "");
        world.label("bad-1", CONTROL_PLANE, "");
        for (index, event, writes) in events {
            let name = format!("bad-{index}");
            match event {
                0..3 => world.ready(&name, ["True", "False", "Unknown"][usize::from(event)]),
                3 => world.remedies.retain(|remedy| !remedy.deleting || remedy.node != name),
                4 => world.remedies.iter_mut().filter(|r| r.node == name).for_each(|r| r.succeeded = Some(false)),
                _ => world.now = after(world.now, SignedDuration::from_secs(301)),
            }
            world.pass(writes);
            let on_control_plane: BTreeSet<_> = world.remedies.iter().filter(|r| r.control_plane).map(|r| &r.node).collect();
            prop_assert!(on_control_plane.len() <= 1);
            prop_assert!(world.remedies.iter().all(|r| world.status.in_flight_remediations.contains_key(&r.node)));
        }
        world.settle();
    }
}
