use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    api::zau::{BatchPod, ZauStatus},
    budget::Pod,
    controllers::zau::{pace::tests::pace, status},
};

const NOW: Timestamp = Timestamp::constant(1_000, 0);

struct Fixture {
    set: Set,
    replicas: u32,
    members: Vec<Member>,
    pace: Pace,
    step: i32,
    last: Option<Batch>,
}

impl Fixture {
    /// Nine Ready old pods: a = {0, 3, 6}, b = {1, 4, 7}, c = {2, 5, 8}.
    fn nine() -> Self {
        Self::of(9, |ordinal| ["a", "b", "c"][ordinal as usize % 3], pace(2, "2.0").unwrap())
    }

    fn of(replicas: u32, zone: impl Fn(u32) -> &'static str, pace: Pace) -> Self {
        let member = |ordinal| Member {
            pod: Arc::new(Pod {
                name: format!("web-{ordinal}").into(),
                uid: format!("uid-{ordinal}").into(),
                version: 1,
                node: Some("node".into()),
                owner: None,
                revision: Some(Arc::new("old".into())),
                phase: Phase::Running,
                ready: true,
                terminating: false,
                updating: false,
                restarts: 0,
                created: Timestamp::UNIX_EPOCH,
                since: Timestamp::UNIX_EPOCH,
            }),
            zone: Some(zone(ordinal).into()),
            covered: true,
            repairing: false,
            node_gone: false,
        };
        let set = Set { name: "web".into(), update_revision: "new".into(), ..Set::default() };
        Self { set, replicas, members: (0..replicas).map(member).collect(), pace, step: 0, last: None }
    }

    fn edit(mut self, ordinals: &[u32], edit: impl Fn(&mut Pod)) -> Self {
        for member in self.members.iter_mut().filter(|member| ordinals.contains(&ordinal(member))) {
            edit(Arc::make_mut(&mut member.pod));
        }
        self
    }

    fn updated(self, ordinals: &[u32]) -> Self {
        self.edit(ordinals, |pod| {
            (pod.revision, pod.uid) = (Some(Arc::new("new".into())), format!("{}'", pod.uid).into())
        })
    }

    fn unready(self, ordinals: &[u32]) -> Self {
        self.edit(ordinals, |pod| pod.ready = false)
    }

    fn missing(mut self, ordinals: &[u32]) -> Self {
        self.members.retain(|member| !ordinals.contains(&ordinal(member)));
        self
    }

    fn zoneless(mut self, ordinals: &[u32]) -> Self {
        self.members.iter_mut().filter(|member| ordinals.contains(&ordinal(member))).for_each(|it| it.zone = None);
        self
    }

    fn at_step(self, step: i32) -> Self {
        Self { step, ..self }
    }

    fn ordered(self) -> Self {
        Self { set: Set { ordered: true, ..self.set }, ..self }
    }

    fn after_batch(self, ordinals: &[u32]) -> Self {
        let pods = ordinals.iter().map(|n| BatchPod { name: format!("web-{n}"), uid: format!("uid-{n}").into() });
        Self { last: Some(Batch { zone: None, at: MicroTime(NOW), pods: pods.collect() }), ..self }
    }

    fn plan(&self) -> Plan {
        let ordinals = 0..self.replicas;
        let roster = Roster::new(&self.set, std::slice::from_ref(&ordinals), &self.members);
        roster.plan(self.pace, self.step, self.last.as_ref(), NOW)
    }

    fn says(&self) -> String {
        let ordinals = |members: Vec<Member>| members.iter().map(ordinal).collect::<Vec<_>>();
        match self.plan() {
            Plan::Start(pods) => format!("start {:?}", ordinals(pods)),
            Plan::Resume(pods) => format!("resume {:?}", ordinals(pods)),
            Plan::Wait(wait) => format!("wait {}", wait.on[0]),
            Plan::NoZone(member) => format!("no zone {}", member.pod.name),
            plan => format!("{plan:?}"),
        }
    }

    fn roll(mut self) -> Vec<Vec<u32>> {
        let mut batches = Vec::new();
        while let Plan::Start(pods) = self.plan() {
            let batch: Vec<_> = pods.iter().map(ordinal).collect();
            self = self.after_batch(&batch).updated(&batch).edit(&batch, |pod| pod.ready = true);
            self.step += 1;
            batches.push(batch);
        }
        assert_eq!(self.plan(), Plan::Done);
        batches
    }
}

fn ordinal(member: &Member) -> u32 {
    member.pod.name["web-".len()..].parse().unwrap()
}

#[test]
fn thirty_pods_go_zone_by_zone_and_highest_ordinal_first() {
    let zone = |n| match n {
        28 | 27 | 22 | 19 | 17 | 15 | 10 | 8 | 6 | 1 => "zone-1",
        29 | 26 | 23 | 20 | 16 | 14 | 11 | 7 | 5 | 2 => "zone-2",
        _ => "zone-3",
    };
    let rest = "[29, 26, 23, 20], [16, 14, 11, 7], [5, 2], [25, 24, 21, 18], [13, 12, 9, 4], [3, 0]";
    let order = |factor| format!("{:?}", Fixture::of(30, zone, pace(4, factor).unwrap()).roll());
    assert_eq!(order("2.0"), format!("[[28], [27, 22], [19, 17, 15, 10], [8, 6, 1], {rest}]"));
    assert_eq!(order("0"), format!("[[28, 27, 22, 19], [17, 15, 10, 8], [6, 1], {rest}]"));
}

#[test]
fn a_batch_ends_at_the_zone_and_the_step_carries_over() {
    assert_eq!(Fixture::nine().says(), "start [6]");
    assert_eq!(Fixture::nine().updated(&[6]).at_step(1).says(), "start [3, 0]");
    assert_eq!(Fixture::nine().updated(&[6, 3]).at_step(1).says(), "start [0]");
    assert_eq!(Fixture::nine().updated(&[6, 3, 0]).at_step(2).says(), "start [7, 4]");
}

#[test]
fn old_pods_that_are_down_go_first_wherever_they_are() {
    assert_eq!(Fixture::nine().unready(&[0]).says(), "start [0]");
    assert_eq!(Fixture::nine().unready(&[4, 7]).says(), "start [7]");
    assert_eq!(Fixture::nine().unready(&[4, 2]).at_step(3).says(), "start [4]");
    assert_eq!(Fixture::nine().edit(&[5], |pod| pod.phase = Phase::Pending).zoneless(&[5]).says(), "start [5]");
}

#[test]
fn any_other_pod_that_is_not_available_stops_the_rollout() {
    assert_eq!(Fixture::nine().updated(&[4]).unready(&[4]).says(), "wait web-4 (not Ready in b)");
    assert_eq!(Fixture::nine().edit(&[8], |pod| pod.terminating = true).says(), "wait web-8 (Terminating in c)");
    assert_eq!(Fixture::nine().missing(&[7]).says(), "wait web-7 (missing)");
    assert_eq!(
        Fixture::nine().edit(&[1], |pod| pod.revision = None).unready(&[1]).says(),
        "wait web-1 (not Ready in b)"
    );
    let busy = Fixture::nine().edit(&[2], |pod| pod.updating = true);
    assert_eq!(busy.says(), "wait web-2 (updating in place in c)");
}

#[test]
fn pods_that_are_down_are_not_fed_to_a_revision_that_is_not_ready() {
    assert_eq!(Fixture::nine().after_batch(&[6]).updated(&[6]).unready(&[3, 6]).says(), "wait web-3 (not Ready in a)");
    assert_eq!(Fixture::nine().after_batch(&[6]).unready(&[3]).missing(&[6]).says(), "wait web-3 (not Ready in a)");
}

#[test]
fn trouble_elsewhere_does_not_hold_up_a_repair() {
    assert_eq!(Fixture::nine().updated(&[4]).unready(&[4, 6]).missing(&[8]).says(), "start [6]");
}

#[test]
fn an_ordered_set_is_repaired_from_its_lowest_ordinal() {
    assert_eq!(Fixture::nine().ordered().unready(&[4, 6]).says(), "start [4]");
    assert_eq!(Fixture::nine().ordered().after_batch(&[6]).unready(&[3]).missing(&[6]).says(), "start [3]");
    assert_eq!(
        Fixture::nine().ordered().after_batch(&[3]).unready(&[6]).missing(&[3]).says(),
        "wait web-6 (not Ready in a)"
    );
}

#[test]
fn min_ready_seconds_are_waited_out() {
    let ready_for = |seconds| {
        let mut nine =
            Fixture::nine().updated(&[6]).edit(&[6], |pod| pod.since = NOW - SignedDuration::from_secs(seconds));
        nine.set.min_ready = SignedDuration::from_secs(30);
        nine.says()
    };
    assert_eq!([ready_for(29), ready_for(30)], ["wait web-6 (within minReadySeconds in a)", "start [3]"]);
}

#[test]
fn surplus_pods_are_neither_replaced_nor_waited_for() {
    assert_eq!(Fixture { replicas: 6, ..Fixture::nine().unready(&[7]) }.says(), "start [3]");
}

#[test]
fn a_huge_scale_is_counted_and_not_listed() {
    let Plan::Wait(wait) = (Fixture { replicas: i32::MAX as u32, ..Fixture::nine() }).plan() else { panic!() };
    assert_eq!((wait.on.len(), wait.count), (4, i32::MAX as usize - 9));
}

#[test]
fn a_serving_pod_with_no_zone_is_reported_and_never_deleted() {
    assert_eq!(Fixture::nine().zoneless(&[6]).says(), "start [3]");
    assert_eq!(Fixture::nine().zoneless(&[0, 1, 2, 3, 4, 5, 6, 7, 8]).says(), "no zone web-8");
}

#[test]
fn a_batch_that_still_stands_is_the_only_thing_deleted() {
    let recorded = || Fixture::nine().at_step(5).after_batch(&[6, 3]);
    assert_eq!(recorded().says(), "resume [3, 6]");
    assert_eq!(recorded().missing(&[6]).says(), "resume [3]");
    assert_eq!(recorded().unready(&[4]).says(), "InDoubt");
    assert_eq!(recorded().edit(&[6, 3], |pod| pod.revision = Some(Arc::new("new".into()))).says(), "InDoubt");
    assert_eq!(recorded().updated(&[6, 3]).says(), "start [0]");
}

#[test]
fn a_turn_is_asked_for_only_when_another_zone_is_in_the_way() {
    let next = |fixture: Fixture| match fixture.plan() {
        Plan::Wait(wait) => wait.next.as_ref().map(ordinal),
        plan => panic!("{plan:?}"),
    };
    assert_eq!(next(Fixture::nine().updated(&[4]).unready(&[4])), Some(6));
    assert_eq!(next(Fixture::nine().updated(&[3]).unready(&[3])), None);
    assert_eq!(next(Fixture::nine().after_batch(&[0]).updated(&[6, 3, 0]).unready(&[0])), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn every_old_pod_is_replaced_once_and_no_batch_spans_zones(
        zones in prop::collection::vec(prop::sample::select(vec!["a", "b", "c"]), 1..40),
        unready in prop::collection::vec(0..40u32, 0..5),
        cap in 1..12usize,
        factor in prop::sample::select(vec!["0", "1", "1.5", "2"]),
        ordered: bool,
    ) {
        let replicas = zones.len() as u32;
        let mut fixture = Fixture::of(replicas, |n| zones[n as usize], pace(cap, factor).unwrap()).unready(&unready);
        fixture.set.ordered = ordered;
        let batches = fixture.roll();
        for batch in &batches {
            prop_assert!(batch.len() <= cap && batch.iter().all(|n| zones[*n as usize] == zones[batch[0] as usize]));
        }
        let mut order = batches.concat();
        prop_assert!(order.is_sorted_by_key(|n| !unready.contains(n)));
        order.sort();
        prop_assert_eq!(order, (0..replicas).collect::<Vec<_>>());
    }
}

#[test]
fn a_zone_with_no_old_pod_left_reads_zero() {
    let mut status = ZauStatus::default();
    let mut count = |Fixture { set, members, .. }| {
        status::count(&mut status, &set, &Roster::new(&set, std::slice::from_ref(&(0..9)), &members));
        (format!("{:?}", status.old_replicas), status.updated_replicas)
    };
    assert_eq!(count(Fixture::nine()), (r#"{"a": 3, "b": 3, "c": 3}"#.into(), Some(0)));
    assert_eq!(count(Fixture::nine().updated(&[6])), (r#"{"a": 2, "b": 3, "c": 3}"#.into(), Some(1)));
    assert_eq!(count(Fixture::nine().updated(&[6, 3, 0])), (r#"{"a": 0, "b": 3, "c": 3}"#.into(), Some(3)));
}
