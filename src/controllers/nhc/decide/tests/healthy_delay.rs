//! `healthyDelay` and its manual confirmation.

use super::*;

/// `bad-0` has a remediation, and turns Ready at time 10.
fn recover_under(healthy_delay: &str) -> World {
    let mut world = World::new(1, 2);
    world.spec["healthyDelay"] = json!(healthy_delay);
    world.run_to(10);
    world.ready("bad-0", "True");
    world.settle();
    world
}

#[test]
fn remediations_stay_until_the_delay_has_elapsed() {
    let mut world = recover_under("100s");
    world.run_to(110);
    assert_eq!(world.remedies[0].healthy_delay_start, Some(at(10)));
    assert_eq!(world.status.unhealthy_nodes[0].healthy_delayed, Some(true));
    assert_eq!(world.summary(), ("Remediating", 3, 2, 1, 1));
    world.run_to(113);
    assert_eq!((world.summary(), world.remedies.len()), (("Enabled", 3, 3, 0, 0), 0));
}

#[test]
fn a_zero_delay_is_no_delay() {
    for zero in ["0s", "-0s"] {
        assert!(recover_under(zero).remedies.is_empty(), "{zero}");
    }
}

#[test]
fn a_failure_during_the_delay_continues_the_same_repair() {
    let mut world = recover_under("100s");
    world.run_to(50);
    world.ready("bad-0", "False");
    world.run_to(500);
    let entry = &world.status.unhealthy_nodes[0];
    assert_eq!((&entry.conditions_healthy_timestamp, entry.healthy_delayed), (&None, None));
    assert_eq!((world.created.len(), world.remedies[0].healthy_delay_start), (1, None));
}

#[test]
fn a_failure_that_no_pass_saw_restarts_the_delay() {
    let mut world = recover_under("100s");
    world.now = at(200);
    world.ready("bad-0", "True");
    world.run_to(300);
    assert_eq!(world.remedies[0].healthy_delay_start, Some(at(200)));
}

#[test]
fn a_clean_up_after_the_delay_finishes_before_a_new_repair() {
    let mut world = recover_under("100s");
    world.finalizers = true;
    world.run_to(113);
    world.ready("bad-0", "False");
    world.run_to(500);
    assert!(world.remedies[0].deleting && world.created.len() == 1);
    world.remedies.clear();
    world.settle();
    assert_eq!(world.created.len(), 2);
}

#[test]
fn a_confirmation_ends_any_delay_and_is_then_removed() {
    for delay in ["1000h", "-1s"] {
        let mut world = recover_under(delay);
        world.run_to(100_000);
        assert_eq!(world.status.unhealthy_nodes[0].healthy_delayed, Some(true));
        world.node("bad-0").is_confirmed_healthy = true;
        world.settle();
        assert!(world.remedies.is_empty() && !world.nodes["bad-0"].is_confirmed_healthy, "{delay}");
    }
}

#[test]
fn a_confirmation_does_not_make_an_unhealthy_node_healthy() {
    let mut world = World::new(1, 2);
    world.spec["healthyDelay"] = json!("-1s");
    world.node("bad-0").is_confirmed_healthy = true;
    world.settle();
    assert!(world.remedies.len() == 1 && world.nodes["bad-0"].is_confirmed_healthy);
}
