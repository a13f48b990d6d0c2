use super::*;

const NONE: [&str; 0] = [];

#[test]
fn a_grant_closes_when_its_replacement_is_available_and_no_sooner() {
    for mut world in World::both(max(2)) {
        world.grant("db-0", Action::Evict).unwrap();
        world.pod("db-0").terminating = true;
        world.pass(3600);
        assert_eq!(world.close(), ["db-0"]);
        world.remove("db-0");
        assert_eq!(world.close(), ["db-0"]);
        world.add("db-0", Some("b"), false);
        assert_eq!(world.close(), ["db-0"]);
        world.set_ready("db-0", true);
        assert_eq!(world.close(), NONE);
    }
}

#[test]
fn a_grant_closes_when_its_replacement_is_no_longer_expected() {
    for smaller in [ordinals(8), Expects::Count(8), Expects::Nothing] {
        let mut world = World::new(ordinals(9), max(2));
        world.evict("db-8");
        world.expects = Expects::Unreadable("down".into());
        assert_eq!(world.close(), ["db-8"]);
        world.expects = smaller;
        assert_eq!(world.close(), NONE);
    }
}

#[test]
fn a_grant_whose_pod_stays_expires_after_two_minutes() {
    let mut world = World::new(ordinals(9), max(2));
    world.grant("db-0", Action::Evict).unwrap();
    world.pass(119);
    assert_eq!(world.close(), ["db-0"]);
    world.pass(1);
    assert_eq!(world.close(), NONE);
}

#[test]
fn as_many_grants_stay_open_as_the_owner_is_short_and_the_oldest_close() {
    let mut world = World::new(Expects::Count(9), max(3));
    ["db-0", "db-3", "db-6"].into_iter().for_each(|pod| world.evict(pod));
    world.add("db-x", Some("a"), true);
    assert_eq!(world.close(), ["db-3", "db-6"]);
}

#[test]
fn a_grant_that_was_never_used_keeps_no_other_open() {
    let mut world = World::new(Expects::Count(9), max(3));
    world.evict("db-0");
    world.grant("db-3", Action::Evict).unwrap();
    assert_eq!(world.close(), ["db-0", "db-3"]);
    world.add("db-x", Some("a"), true);
    assert_eq!(world.close(), ["db-3"]);
}

#[test]
fn an_owner_with_no_scale_is_short_until_it_has_as_many_as_before() {
    let mut world = World::new(Expects::NoScale, max(2));
    world.evict("db-0");
    world.evict("db-3");
    world.add("db-x", Some("b"), false);
    assert_eq!((world.close().len(), world.standing().disrupted().count()), (2, 1));
    world.set_ready("db-x", true);
    world.pod("db-1").phase = Phase::Succeeded;
    assert_eq!(world.close(), ["db-3"]);
    world.pass(599);
    assert_eq!(world.close(), ["db-3"]);
    world.pass(1);
    assert_eq!(world.close(), NONE);
}

#[test]
fn an_in_place_grant_closes_when_the_same_pod_is_back() {
    let mut world = World::new(ordinals(9), max(2));
    world.grant("db-0", Action::InPlaceUpdate).unwrap();
    assert_eq!(world.close(), ["db-0"]);
    world.pod("db-0").restarts = 1;
    world.set_ready("db-0", false);
    assert_eq!(world.close(), ["db-0"]);
    world.set_ready("db-0", true);
    assert_eq!(world.close(), NONE);
}

#[test]
fn evicting_a_replacement_that_never_started_does_not_move_the_loss_to_its_zone() {
    for (mut world, name) in World::both(max(2)).into_iter().zip(["db-0", "db-x"]) {
        world.evict("db-0");
        for _ in 0..3 {
            world.add(name, Some("b"), false);
            world.evict(name);
            assert_eq!((world.close(), world.allowed()), (vec!["db-0".to_owned()], [1, 0, 0]));
        }
    }
}

#[test]
fn one_zones_replacement_does_not_close_the_grant_of_another_that_fell_ill() {
    for (first, second) in [("db-x", "db-y"), ("db-y", "db-x")] {
        let mut world = World::new(Expects::Count(9), max(2));
        world.evict("db-0");
        world.add("db-x", Some("a"), false);
        world.set_ready("db-1", false);
        world.evict("db-1");
        world.add("db-y", Some("b"), false);
        world.set_ready(first, true);
        world.close();
        assert_eq!(world.allowed(), [0, 0, 0]);
        world.set_ready(second, true);
        assert_eq!((world.close().len(), world.allowed()), (0, [2, 2, 2]));
    }
}
