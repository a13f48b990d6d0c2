//! `maxUnhealthy` and `stormCooldownDuration`.

use super::*;

#[test]
fn the_stricter_of_min_healthy_and_max_unhealthy_applies() {
    for (min_healthy, max_unhealthy, most_repaired) in [
        (json!(null), json!(0), 0),
        (json!(null), json!(1), 1),
        (json!(null), json!("7"), 7),
        (json!(null), json!("25%"), 3),
        (json!(null), json!("100%"), 10),
        (json!("51%"), json!(1), 1),
        (json!("51%"), json!(7), 4),
    ] {
        for failed in 1..=10 {
            let mut world = World::new(failed, 10 - failed);
            (world.spec["minHealthy"], world.spec["maxUnhealthy"]) = (min_healthy.clone(), max_unhealthy.clone());
            world.settle();
            let expected = if failed <= most_repaired { failed } else { 0 };
            assert_eq!(world.created.len(), expected, "{failed} failed under {}", world.spec);
        }
    }
}

#[test]
fn max_unhealthy_above_the_node_count_starts_no_repair() {
    let mut world = World::new(3, 0);
    world.spec["maxUnhealthy"] = json!(4);
    world.settle();
    assert!(world.created.is_empty() && world.noticed("RemediationSkipped", "maxUnhealthy is 4, above the 3 selected"));
}

#[test]
fn max_unhealthy_with_machine_deletion_disables_the_check() {
    let mut world = World::new(1, 2);
    world.spec["maxUnhealthy"] = json!(1);
    world.spec["remediationTemplate"] = template("MachineDeletionRemediation");
    world.settle();
    assert!(world.created.is_empty() && world.noticed("Disabled", "use minHealthy"));
}

/// Two of five nodes are unhealthy, where one may be. The cooldown is 100 s.
fn start_storm() -> World {
    let mut world = World::new(2, 3);
    (world.spec["maxUnhealthy"], world.spec["stormCooldownDuration"]) = (json!(1), json!("100s"));
    world.run_to(500);
    assert_eq!(get_true_conditions(&world), ["StormActive"]);
    world
}

fn get_true_conditions(world: &World) -> Vec<&str> {
    let conditions = world.status.conditions.iter().filter(|condition| condition.status == "True");
    conditions.map(|condition| condition.type_.as_str()).collect()
}

#[test]
fn repairs_resume_when_the_cooldown_has_elapsed() {
    let mut world = start_storm();
    world.ready("bad-1", "True");
    world.run_to(600);
    assert_eq!((get_true_conditions(&world), world.created.len()), (vec!["StormActive", "StormCooldownActive"], 0));
    world.run_to(603);
    assert_eq!((get_true_conditions(&world), world.created.len()), (vec![], 1));
    assert!(world.noticed("StormRecoveryEnded", "repairs resume"));
}

#[test]
fn a_failure_during_the_cooldown_restarts_it() {
    let mut world = start_storm();
    world.ready("bad-1", "True");
    world.run_to(590);
    world.ready("ok-0", "False");
    world.run_to(595);
    assert_eq!(get_true_conditions(&world), ["StormActive"]);
    world.ready("ok-0", "True");
    world.run_to(695);
    assert!(world.created.is_empty());
    world.run_to(698);
    assert_eq!(world.created, ["Reboot/bad-0"]);
}

#[test]
fn the_cooldown_runs_with_no_unhealthy_node() {
    let mut world = start_storm();
    world.ready("bad-0", "True");
    world.ready("bad-1", "True");
    world.run_to(603);
    assert_eq!((get_true_conditions(&world), world.plan().wake), (vec![], None));
}

#[test]
fn conditions_that_do_not_last_their_duration_start_no_storm() {
    let mut world = World::new(0, 3);
    world.spec["stormCooldownDuration"] = json!("100s");
    world.ready("ok-0", "False");
    world.ready("ok-1", "False");
    world.run_to(300);
    assert_eq!(world.status.conditions.len(), 1);
}

#[test]
fn removing_storm_cooldown_duration_ends_the_cooldown() {
    let mut world = start_storm();
    world.ready("bad-1", "True");
    world.settle();
    world.spec["stormCooldownDuration"] = Value::Null;
    world.settle();
    assert_eq!((world.status.conditions.len(), world.created.len()), (1, 1));
}

#[test]
fn a_storm_during_a_pause_has_its_cooldown() {
    let mut world = World::new(2, 3);
    (world.spec["maxUnhealthy"], world.spec["stormCooldownDuration"]) = (json!(1), json!("100s"));
    world.spec["pauseRequests"] = json!(["incident"]);
    world.run_to(500);
    world.ready("bad-1", "True");
    world.spec["pauseRequests"] = json!([]);
    world.run_to(550);
    assert!(world.created.is_empty());
    world.run_to(650);
    assert_eq!(world.created.len(), 1);
}

#[test]
fn a_node_that_its_remediator_has_deleted_counts_as_unhealthy() {
    let mut world = World::new(1, 4);
    world.spec["maxUnhealthy"] = json!(1);
    world.settle();
    world.remedies[0].deletes_node = true;
    world.nodes.remove("bad-0");
    world.ready("ok-0", "False");
    world.run_to(1000);
    assert_eq!(world.created.len(), 1);
    world.remedies[0].succeeded = Some(true);
    world.run_to(1010);
    assert_eq!(world.created.len(), 2);
}
