//! A ZoneAwareUpdate under a ZDB, beside the StatefulSet controller's own rolling update.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use harness::{Change, Namespace, background, follow, json, manifests, pod};

use crate::{
    measure::{median, promptly},
    row::{Row, Target},
    stages::Stages,
};

const PODS: usize = 90;
const BATCH: usize = 30;
/// Short, for the baseline's sake. Real pods start more slowly, which favours fewer batches.
const START: Duration = Duration::from_millis(400);
const IMAGE: &str = "example.com/app:2";

/// One rollout, as a watch of its pods saw it.
#[derive(Default)]
struct Seen {
    /// Each pod's name, whether it is available, and whether it is new.
    pods: HashMap<String, (bool, bool)>,
    whole_since: Option<Instant>,
    /// From all pods being available to the next deletion.
    gaps: Vec<Duration>,
    ended: Option<Instant>,
}

impl Seen {
    fn record(&mut self, change: Change) {
        let (pods, exists) = match change {
            Change::Listed(pods) => (pods, true),
            Change::Applied(it) => (vec![it], true),
            Change::Deleted(it) => (vec![it], false),
        };
        for it in pods {
            let state = (exists && pod::is_available(&it), it["spec"]["containers"][0]["image"] == IMAGE);
            self.pods.insert(pod::name(&it).into(), state);
        }
        let new = self.pods.values().filter(|(_, new)| *new).count();
        if !self.pods.values().all(|(available, _)| *available) {
            self.gaps.extend(self.whole_since.take().map(|since| since.elapsed()));
        } else if new == PODS {
            self.ended.get_or_insert_with(Instant::now);
        } else if new > 0 {
            self.whole_since.get_or_insert_with(Instant::now);
        }
    }
}

/// The time from the new template until all pods have it and are available, and the gaps between batches.
async fn roll(ns: &Namespace) -> (Duration, Vec<Duration>) {
    let seen = Arc::new(Mutex::new(Seen::default()));
    let shared = seen.clone();
    let _following = background(follow(ns.admin.clone(), ns.path("pods"), move |it| shared.lock().unwrap().record(it)));
    promptly("the pods are listed", harness::PATIENCE, async || seen.lock().unwrap().pods.len() == PODS).await;
    ns.behave(|it| it.start_delay = START);
    let began = Instant::now();
    let template = json!({"spec": {"containers": [{"name": "app", "image": IMAGE}]}});
    ns.patch("statefulsets/web", json!({"spec": {"template": template}})).await;
    promptly("the rollout ends", Duration::from_secs(600), async || seen.lock().unwrap().ended.is_some()).await;
    let seen = seen.lock().unwrap();
    (seen.ended.unwrap() - began, seen.gaps.clone())
}

pub async fn ninety_pods(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.small().await;
    let (zoned, plain) = (stage.namespace("rollout").await, stage.namespace("rollout").await);
    plain.run(manifests::statefulset("web", PODS as u32)).await;
    zoned.run(manifests::on_delete("web", PODS as u32)).await;
    zoned.zdb("web", BATCH).await;
    zoned.budget(manifests::zau("web", json!({"maxUnavailable": BATCH}))).await;

    let referee = zoned.referee("app=web", BATCH).await;
    let (by_zone, gaps) = roll(&zoned).await;
    assert_eq!(referee.finish().await.losses, PODS);
    let (one_by_one, _) = roll(&plain).await;

    let note = format!("median of {}, longest {:.0?}", gaps.len(), gaps.iter().max().unwrap());
    vec![
        Row::time("Rollout of 90 pods, `maxUnavailable: 30`", by_zone)
            .against("RollingUpdate", one_by_one)
            .target(Target::Better(8.0))
            .note(format!("pods start in {START:?}")),
        Row::time("From a batch turning Ready to the next delete", median(gaps)).target(Target::AtMost(0.1)).note(note),
    ]
}
