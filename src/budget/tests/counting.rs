use super::*;

/// Applies `change` to nine pods with `maxUnavailable: 2`, under a StatefulSet and under a Deployment.
#[track_caller]
fn assert_allowed(expected: [u32; 3], change: impl Fn(&mut World)) {
    for mut world in World::both(max(2)) {
        change(&mut world);
        assert_eq!(world.allowed(), expected, "{:?}", world.expects);
    }
}

#[test]
fn every_zone_is_open_while_all_pods_are_available() {
    assert_allowed([2, 2, 2], |_| ());
}

#[test]
fn crashing_surge_pods_block_nothing() {
    assert_allowed([2, 2, 2], |world| {
        world.add("db-9", Some("a"), false);
        world.add("db-10", Some("b"), false);
    });
}

#[test]
fn one_pod_down_closes_the_other_zones() {
    assert_allowed([1, 0, 0], |world| world.set_ready("db-0", false));
    assert_allowed([1, 0, 0], |world| world.pod("db-0").terminating = true);
    assert_allowed([1, 0, 0], |world| world.pod("db-0").updating = true);
    assert_allowed([1, 0, 0], |world| world.member("db-0").repairing = true);
    assert_allowed([1, 0, 0], |world| drop(world.grant("db-0", Action::Evict)));
}

#[test]
fn a_grant_its_pod_and_its_replacement_count_once_in_the_grants_zone() {
    assert_allowed([1, 0, 0], |world| world.evict("db-0"));
    for zone in [None, Some("a"), Some("b")] {
        assert_allowed([1, 0, 0], |world| {
            world.evict("db-0");
            world.add("db-0", zone, false);
        });
    }
}

#[test]
fn a_deployments_replacement_may_start_while_the_old_pod_terminates() {
    let mut world = World::new(Expects::Count(9), max(2));
    world.grant("db-0", Action::Evict).unwrap();
    world.pod("db-0").terminating = true;
    world.add("db-x", Some("b"), false);
    assert_eq!(world.allowed(), [1, 0, 0]);
}

#[test]
fn a_grant_does_not_hide_an_old_pod_that_fails_elsewhere() {
    for replacement_is_ready in [false, true] {
        assert_allowed([0, 0, 0], |world| {
            world.evict("db-0");
            world.add("db-0", Some("a"), replacement_is_ready);
            world.set_ready("db-1", false);
        });
    }
}

#[test]
fn two_attempts_on_one_pod_count_once() {
    assert_allowed([1, 0, 0], |world| {
        assert_eq!(world.grant("db-0", Action::Evict), Ok(Cost::Allowance));
        assert_eq!(world.grant("db-0", Action::Evict), Ok(Cost::Again));
    });
}

#[test]
fn two_sick_zones_close_everything() {
    assert_allowed([0, 0, 0], |world| ["db-0", "db-1"].into_iter().for_each(|pod| world.set_ready(pod, false)));
}

#[test]
fn a_new_replica_closes_everything_until_it_has_a_zone() {
    for (nine, ten) in [(ordinals(9), ordinals(10)), (Expects::Count(9), Expects::Count(10))] {
        let mut world = World::new(nine, max(2));
        world.expects = ten;
        assert_eq!(world.allowed(), [0, 0, 0]);
        world.add("db-9", None, false);
        assert_eq!(world.allowed(), [0, 0, 0]);
        world.remove("db-9");
        world.add("db-9", Some("b"), false);
        assert_eq!(world.allowed(), [0, 1, 0]);
    }
}

#[test]
fn a_pod_that_vanishes_or_finishes_without_a_grant_closes_everything() {
    assert_allowed([0, 0, 0], |world| world.remove("db-4"));
    assert_allowed([0, 0, 0], |world| world.pod("db-4").phase = Phase::Failed);
}

#[test]
fn a_percentage_is_of_all_zones_and_rounds_up() {
    for (percent, max_pods) in [("33%", 3), ("34%", 4)] {
        for world in World::both(max(percent)) {
            assert_eq!((world.standing().max, world.allowed()), (max_pods, [3, 3, 3]));
        }
    }
    assert_eq!((Amount::Percent(40).of(3), Amount::Percent(30).of(1)), (2, 1));
}

#[test]
fn a_selector_may_pick_only_some_of_an_owners_pods() {
    for mut world in World::both(max("50%")) {
        for pod in ["db-6", "db-7", "db-8"] {
            world.member(pod).covered = false;
        }
        world.set_ready("db-7", false);
        assert_eq!((world.standing().expected, world.allowed()), (6, [2, 2, 2]));
        world.remove("db-7");
        assert_eq!(world.allowed(), [0, 0, 0]);
    }
}

#[test]
fn an_owner_that_expects_nothing_misses_nothing() {
    let mut world = World::new(Expects::Nothing, max(2));
    world.remove("db-0");
    assert_eq!(world.allowed(), [2, 2, 2]);
}

#[test]
fn a_vast_replica_count_is_counted_without_being_listed() {
    let standing = World::new(ordinals(i32::MAX as u32), max("10%")).standing();
    assert_eq!((standing.missing, standing.unplaced.len()), (i32::MAX as u32 - 9, 201));
}
