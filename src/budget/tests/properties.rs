//! The arithmetic against a model that knows each replica's whole story.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

/// What has happened to one replica.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Story {
    Available,
    Unready,
    Lost,
    Granted,
    Terminating,
    Gone,
    Unscheduled,
    StartingIn(usize),
}

fn story() -> impl Strategy<Value = Story> {
    use Story::*;
    prop_oneof![
        24 => Just(Available),
        6 => prop::sample::select(vec![Unready, Lost, Granted, Terminating, Gone, Unscheduled]),
        2 => (0..3_usize).prop_map(StartingIn),
    ]
}

fn config() -> ProptestConfig {
    ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn allowed_matches_the_model(stories in prop::array::uniform9(story()), limit in 0..5_u32, stateful: bool) {
        let mut world = World::new(if stateful { ordinals(9) } else { Expects::Count(9) }, max(limit));
        let (mut available, mut down) = ([0; 3], [0; 3]);
        for (ordinal, story) in stories.into_iter().enumerate() {
            let (name, zone) = (&format!("db-{ordinal}"), ordinal % 3);
            match story {
                Story::Available => available[zone] += 1,
                Story::Lost => world.remove(name),
                _ => down[zone] += 1,
            }
            if story == Story::Unready {
                world.set_ready(name, false);
            } else if !matches!(story, Story::Available | Story::Lost) {
                let attempt = Attempt { id: name, by: "", action: Action::Evict };
                let member = world.member(name).clone();
                let grant = world.standing().grant(&member, Some(&World::owner()), attempt, Cost::Allowance, world.now);
                world.zdb.status.grants.extend(grant);
                match story {
                    Story::Granted => {}
                    Story::Terminating => world.pod(name).terminating = true,
                    _ => world.remove(name),
                }
                match story {
                    Story::Unscheduled => world.add(name, None, false),
                    Story::StartingIn(zone) => world.add(name, Some(ZONES[zone]), false),
                    _ => {}
                }
            }
        }
        let model = [0, 1, 2].map(|zone| {
            let closed = stories.contains(&Story::Lost) || (0..3).any(|other| other != zone && down[other] > 0);
            if closed { 0 } else { limit.saturating_sub(down[zone]).min(available[zone]) }
        });
        let allowed = world.allowed();
        // A Deployment's replicas have no names, so a lost one can hide behind a replacement that is not its own.
        let ambiguous = !stateful && stories.contains(&Story::Lost) && stories.iter().any(|s| matches!(s, Story::StartingIn(_)));
        prop_assert!(allowed == model || ambiguous, "{allowed:?}, but the model allows {model:?}");
    }

    #[test]
    fn no_order_of_events_opens_two_zones_and_every_grant_closes(
        steps in prop::collection::vec((0..9_usize, 0..3_usize), 0..120),
        limit in 1..4_usize,
        kind in 0..3_usize,
    ) {
        let mut world = World::new([ordinals(9), Expects::Count(9), Expects::NoScale][kind].clone(), max(limit));
        // For each replica: how far it is through eviction and replacement, and the zone that lost it.
        let mut replicas = [(0, 0); 9];
        let finish = (0..36).map(|step| (step % 9, 0, false));
        for (ordinal, lands_in, may_evict) in steps.into_iter().map(|(ordinal, zone)| (ordinal, zone, true)).chain(finish) {
            let (name, (stage, lost_from)) = (&format!("db-{ordinal}"), &mut replicas[ordinal]);
            match *stage {
                0 if may_evict && world.grant(name, Action::Evict).is_ok() => {
                    *lost_from = ZONES.iter().position(|zone| world.member(name).zone.as_deref() == Some(zone)).unwrap();
                }
                0 => continue,
                1 => world.pod(name).terminating = true,
                2 => world.remove(name),
                3 => world.add(name, Some(ZONES[lands_in]), false),
                _ => world.set_ready(name, true),
            }
            *stage = (*stage + 1) % 5;
            world.close();
            let lost: Vec<_> = replicas.iter().filter(|(stage, _)| *stage > 0).map(|(_, zone)| zone).collect();
            prop_assert!(lost.len() <= limit && lost.iter().all(|zone| *zone == lost[0]), "{replicas:?}");
        }
        prop_assert!(world.close().is_empty());
    }
}
