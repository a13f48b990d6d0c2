use super::*;

#[test]
fn a_refusal_says_what_is_in_the_way() {
    let mut world = World::new(ordinals(9), max(2));
    world.evict("db-3");
    world.add("db-3", Some("a"), false);
    world.pass(14 * 60);
    assert_eq!(world.why("db-1"), "zdb/db: zone a is disrupted (db-3 Pending for 14m); b must wait.");
    world.grant("db-0", Action::Evict).unwrap();
    assert_eq!(
        world.why("db-6"),
        "zdb/db: zone a is at its limit of 2 down (db-3 Pending for 14m, db-0 being evicted for 0s)."
    );
    world.pass(3 * 86_400);
    assert!(world.why("db-1").ends_with("Waiting will not help: repair what is down, or waive it in spec.waivers."));
}

#[test]
fn a_refusal_names_a_few_pods_and_counts_the_rest() {
    let mut world = World::new(ordinals(14), max(2));
    assert_eq!(
        world.why("db-0"),
        "zdb/db: 5 pods are down in no known zone (db-9 missing, db-10 missing, db-11 missing, and 2 more); every zone must wait."
    );
}

#[test]
fn pods_that_are_down_pass_free_even_with_two_sick_zones() {
    let mut world = World::new(ordinals(9), max(1));
    world.set_ready("db-0", false);
    world.set_ready("db-1", false);
    world.pod("db-2").terminating = true;
    assert_eq!(
        ["db-0", "db-1", "db-2"].map(|pod| world.judge(pod)),
        [Ok(Cost::Free), Ok(Cost::Free), Ok(Cost::Nothing)]
    );
}

#[test]
fn a_ready_pod_that_is_only_marked_as_updating_waits_for_other_zones() {
    let mut world = World::new(ordinals(9), json!({ "maxUnavailable": 1, "settleTime": "1m" }));
    world.pod("db-0").updating = true;
    assert_eq!((world.judge("db-0"), world.judge("db-1")), (Ok(Cost::Allowance), Err(Obstacle::OtherZone("a".into()))));
    world.pod("db-1").updating = true;
    assert_eq!(world.judge("db-0"), Err(Obstacle::OtherZone("b".into())));
    assert!(world.why("db-0").contains("wait for each other"), "{}", world.why("db-0"));
    world.set_ready("db-1", false);
    assert_eq!(world.judge("db-1"), Ok(Cost::Free));
    world.pod("db-1").updating = false;
    world.set_ready("db-1", true);
    std::assert_matches!(world.judge("db-0"), Err(Obstacle::Settling(..)));
}

#[test]
fn marked_pods_of_one_zone_go_within_the_limit() {
    for (limit, expected) in [(0, Obstacle::Shut), (2, Obstacle::ZoneFull)] {
        let mut world = World::new(ordinals(9), max(limit));
        let pods = ["db-0", "db-3", "db-6"];
        pods.iter().for_each(|pod| world.pod(pod).updating = true);
        for pod in &pods[..limit] {
            assert_eq!(world.grant(pod, Action::Evict), Ok(Cost::Allowance));
            assert_eq!(world.judge(pod), Ok(Cost::Again));
        }
        assert_eq!(world.judge("db-6"), Err(expected));
    }
}

#[test]
fn a_marked_pod_that_its_owner_can_spare_is_deleted_beside_another_zone() {
    let spec = json!({ "maxUnavailable": 1, "protect": ["Delete"] });
    for smaller in [ordinals(7), Expects::Count(7)] {
        let mut world = World::new(smaller, spec.clone());
        for pod in ["db-7", "db-8"] {
            assert_eq!(world.grant(pod, Action::Delete), Ok(Cost::Spare));
            world.pod(pod).updating = true;
        }
        assert_eq!(world.grant("db-7", Action::Delete), Ok(Cost::Spare));
        world.pod("db-0").updating = true;
        assert_eq!(world.grant("db-0", Action::Delete), Err(Obstacle::OtherZone("b".into())));
    }
}

#[test]
fn if_healthy_budget_makes_a_running_unready_pod_wait_for_other_zones() {
    let mut world =
        World::new(ordinals(9), json!({ "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "IfHealthyBudget" }));
    world.set_ready("db-0", false);
    assert_eq!(world.judge("db-0"), Ok(Cost::Free));
    world.set_ready("db-1", false);
    assert_eq!(world.judge("db-0"), Err(Obstacle::OtherZone("b".into())));
    world.member("db-0").repairing = true;
    world.pod("db-1").phase = Phase::Pending;
    assert_eq!((world.judge("db-0"), world.judge("db-1")), (Ok(Cost::Free), Ok(Cost::Free)));
}

#[test]
fn a_budget_that_cannot_be_evaluated_refuses_and_says_why() {
    let bad_selector =
        json!({ "maxUnavailable": 1, "selector": { "matchExpressions": [{ "key": "a", "operator": "in" }] } });
    for (spec, why) in [
        (json!({}), "spec.maxUnavailable is not set"),
        (max(-1), "-1 is negative"),
        (max("150%"), "\"150%\" is neither a whole number nor a percentage"),
        (max("half\n"), "\"half\\n\" is neither"),
        (max(1_u64 << 40), "its spec cannot be read"),
        (bad_selector, "operator \"in\" is not In, NotIn, Exists or DoesNotExist"),
    ] {
        let mut world = World::new(ordinals(9), spec);
        assert!(world.why("db-0").contains(why), "{}", world.why("db-0"));
        assert_eq!(world.allowed(), [0, 0, 0]);
        world.set_ready("db-0", false);
        assert_eq!(world.judge("db-0"), Ok(Cost::Free));
    }
    let mut world = World::new(Expects::Unreadable("forbidden".into()), max(1));
    assert!(world.why("db-0").contains("owner set/db cannot be read: forbidden"));
}

#[test]
fn an_unreadable_spec_still_guards_what_it_protects() {
    for (protect, expected) in
        [(json!(null), [false, false]), (json!(["Delete"]), [true, false]), (json!(["Unknown"]), [true, true])]
    {
        let zdb = fixture::zdb(json!({ "maxUnavailable": 1_u64 << 40, "protect": protect }));
        assert!(zdb.fault.is_some());
        assert_eq!([Action::Delete, Action::InPlaceUpdate].map(|action| zdb.guards(action)), expected, "{protect}");
    }
}

#[test]
fn a_quoted_number_is_that_number() {
    assert_eq!(World::new(ordinals(9), max("2")).allowed(), [2, 2, 2]);
}

#[test]
fn a_node_without_the_zone_label_refuses_its_own_pods_only() {
    let mut world = World::new(ordinals(9), max(2));
    world.member("db-0").zone = None;
    assert!(world.why("db-0").contains("node node-a has no topology.kubernetes.io/zone label"));
    assert_eq!(world.judge("db-1"), Ok(Cost::Allowance));
}

#[test]
fn a_second_attempt_is_refused_once_another_zone_has_failed() {
    let mut world = World::new(ordinals(9), max(1));
    world.grant("db-0", Action::Evict).unwrap();
    assert_eq!(world.judge("db-0"), Ok(Cost::Again));
    world.set_ready("db-1", false);
    assert_eq!(world.judge("db-0"), Err(Obstacle::OtherZone("b".into())));
}

#[test]
fn scaling_down_may_delete_only_what_the_owner_can_spare() {
    let spec = json!({ "maxUnavailable": 0, "protect": ["Delete"] });
    for (smaller, pods) in [(ordinals(7), ["db-8", "db-7"]), (Expects::Count(7), ["db-0", "db-1"])] {
        let mut world = World::new(smaller, spec.clone());
        assert_eq!(pods.map(|pod| world.grant(pod, Action::Delete)), [Ok(Cost::Spare), Ok(Cost::Spare)]);
        assert_eq!(world.grant("db-2", Action::Delete), Err(Obstacle::Shut));
    }
}

#[test]
fn a_status_from_a_newer_release_is_never_overwritten() {
    let object = json!({ "metadata": {}, "spec": max(1), "status": { "format": 2 } });
    let zdb = Zdb::from(serde_json::from_str::<StoredZdb>(&object.to_string()).unwrap());
    assert!(!zdb.writable && zdb.fault.unwrap().contains("newer zonegate"));
}
