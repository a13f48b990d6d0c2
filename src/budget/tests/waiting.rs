//! Turns, settling and waivers.

use super::*;

fn ask(world: &mut World, zones: &[&str]) {
    note_waiting(&mut world.zdb.status, zones.iter().map(|zone| (*zone).into()), world.now);
}

/// Lets time pass while `zones` keep asking.
fn keep_asking(world: &mut World, zones: &[&str], seconds: i64) {
    for _ in 0..seconds / 10 {
        ask(world, zones);
        world.pass(10);
    }
}

fn waive(world: &mut World, what: Value) {
    let mut waiver = json!({ "reason": "dead disk", "until": "2030-01-01T02:00:00.5Z" });
    waiver.as_object_mut().unwrap().extend(what.as_object().unwrap().clone());
    world.zdb.waivers = zdb(json!({ "waivers": [waiver] })).waivers;
}

#[test]
fn the_open_zone_yields_to_the_longest_waiter_which_then_has_a_whole_turn() {
    let mut world = World::new(ordinals(9), max(3));
    world.evict("db-0");
    keep_asking(&mut world, &["c"], 10);
    keep_asking(&mut world, &["b", "c"], 280);
    assert_eq!(world.allowed(), [2, 0, 0]);
    keep_asking(&mut world, &["b", "c"], 30);
    assert_eq!(world.why("db-3"), "zdb/db: zone c has waited 5m20s and goes next; a must wait.");
    world.add("db-0", Some("a"), true);
    world.close();
    assert_eq!(world.allowed(), [0, 0, 3]);
    world.evict("db-2");
    assert_eq!(world.allowed(), [0, 0, 2]);
}

#[test]
fn a_waiter_that_stops_asking_loses_its_place() {
    let mut world = World::new(ordinals(9), max(3));
    world.evict("db-0");
    keep_asking(&mut world, &["b"], 310);
    assert_eq!(world.allowed(), [0, 0, 0]);
    world.pass(45);
    assert_eq!(world.allowed(), [2, 0, 0]);
}

#[test]
fn a_zone_that_cannot_recover_is_not_made_to_yield_for_ever() {
    let mut world = World::new(ordinals(9), max(3));
    world.evict("db-0");
    keep_asking(&mut world, &["b"], 890);
    assert_eq!(world.allowed(), [0, 0, 0]);
    keep_asking(&mut world, &["b"], 10);
    assert_eq!(world.allowed(), [2, 0, 0]);
}

#[test]
fn other_zones_wait_while_a_recovered_one_settles() {
    let mut world = World::new(ordinals(9), json!({ "maxUnavailable": 2, "settleTime": "2m" }));
    world.set_ready("db-0", true);
    world.pass(10);
    assert_eq!(world.allowed(), [2, 0, 0]);
    assert_eq!(world.why("db-1"), "zdb/db: zone a is settling for another 111s; b must wait.");
    world.pass(111);
    assert_eq!(world.allowed(), [2, 2, 2]);
}

#[test]
fn a_waived_pod_is_not_counted_until_the_waiver_ends() {
    let deaths: [fn(&mut World); 2] = [|world| world.set_ready("db-0", false), |world| world.evict("db-0")];
    for (mut world, die) in deaths.into_iter().flat_map(|die| World::both(max(2)).map(|world| (world, die))) {
        die(&mut world);
        waive(&mut world, json!({ "pod": "db-0" }));
        assert_eq!(world.allowed(), [2, 2, 2]);
        world.evict("db-1");
        assert_eq!(world.allowed(), [0, 1, 0]);
        world.add("db-1", Some("b"), true);
        world.close();
        assert_eq!(world.allowed(), [2, 2, 2]);
        world.pass(3600);
        assert_eq!(world.allowed(), [1, 0, 0]);
    }
}

#[test]
fn a_waiver_does_not_hide_the_eviction_of_a_pod_that_came_back() {
    for what in [json!({ "pod": "db-0" }), json!({ "missingReplicas": 1 })] {
        for mut world in World::both(max(2)) {
            waive(&mut world, what.clone());
            world.evict("db-0");
            assert_eq!((world.close().len(), world.allowed()), (1, [1, 0, 0]));
        }
    }
}

#[test]
fn a_waived_grant_that_is_still_open_does_not_pay_for_a_new_loss() {
    for (mut world, is_replaced) in [false, true].into_iter().flat_map(|it| World::both(max(2)).map(|w| (w, it))) {
        world.set_ready("db-0", false);
        waive(&mut world, json!({ "pod": "db-0" }));
        world.grant("db-0", Action::Evict).unwrap();
        if is_replaced {
            world.remove("db-0");
            world.add("db-0", Some("a"), false);
        }
        world.set_ready("db-0", true);
        assert_eq!(world.grant("db-0", Action::Evict), Ok(Cost::Allowance));
        assert_eq!(world.allowed(), [1, 0, 0]);
    }
}

#[test]
fn waived_missing_replicas_let_a_drain_go_on() {
    for mut world in World::both(max(2)) {
        world.remove("db-0");
        world.remove("db-3");
        waive(&mut world, json!({ "missingReplicas": 1 }));
        assert_eq!(world.standing().missing, 1);
        waive(&mut world, json!({ "missingReplicas": 2 }));
        world.evict("db-1");
        assert_eq!((world.close().len(), world.allowed()), (1, [0, 1, 0]));
        world.add("db-1", Some("b"), true);
        assert_eq!((world.close().len(), world.allowed()), (0, [1, 2, 2]));
    }
}
