//! One ZoneAwareUpdate's loop: look, delete the next batch or say why not, wait.
//!
//! All that safety needs is in the status. What is kept here only spares requests, or times a doubt from first sight.

use std::{collections::HashSet, sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::runtime::events::EventType;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    alarm::Pause,
    batch::{self, Attempt, Fate},
    context::{Context, FOREIGN_CRD},
    pace::Pace,
    plan::{Plan, Roster, Wait, is_serving},
    records::{Set, Zau},
    status::{self, State, few},
    world::Input,
};
use crate::{
    api::{
        names::Uid,
        zau::{Batch, BatchPod, ZauStatus},
        zdb::Action,
    },
    budget::{GRANT_EXPIRY, Member},
};

/// How often a rollout that is under way looks again unprompted, and rewords its status.
const TICK: Duration = Duration::from_secs(1);
/// How often an alarm that pauses is read again, a failure is retried, and a turn is asked for.
const RETRY: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_secs(30);
/// Time for the watches to catch up with what a live read found.
const CATCH_UP: Duration = Duration::from_millis(200);

/// When to look again.
enum Next {
    /// When the ZoneAwareUpdate or its set changes.
    Idle,
    /// When a pod changes, too.
    Watch,
    /// Not before this.
    At(Instant),
}

struct Report(State, String);

pub struct Rollout {
    cx: Arc<Context>,
    /// The newest seen, from the watch or from a write's reply.
    zau: Arc<Zau>,
    /// The last batch that this process recorded, and those of its pods that it deleted.
    own: Option<(Batch, HashSet<Uid>)>,
    /// The stored batch's time, and when that was first seen.
    seen: Option<(MicroTime, Instant)>,
    /// What the alarms last said, for which generation, and when.
    reading: Option<(Result<(), Pause>, i64, Instant)>,
    asked_for_turn: Option<Instant>,
    written: Option<Instant>,
}

impl Rollout {
    pub async fn run(cx: Arc<Context>, mut inputs: watch::Receiver<Input>) {
        let zau = inputs.borrow().zau.clone();
        let mut changes = cx.view.changes(&zau.namespace);
        let mut this = Self { cx, zau, own: None, seen: None, reading: None, asked_for_turn: None, written: None };
        loop {
            changes.mark_unchanged();
            let input = inputs.borrow_and_update().clone();
            if input.zau.version > this.zau.version {
                this.zau = input.zau.clone();
            }
            match this.pass(&input).await {
                Next::At(time) => sleep_until(time).await,
                next => tokio::select! {
                    Ok(()) = inputs.changed() => {}
                    Ok(()) = changes.changed(), if matches!(next, Next::Watch) => {}
                    () = sleep(if matches!(next, Next::Watch) { TICK } else { IDLE }) => {}
                },
            }
        }
    }

    async fn pass(&mut self, input: &Input) -> Next {
        let mut status = self.zau.status.clone();
        let (Report(state, message), next) = match self.validate(input) {
            Ok((set, pace)) => self.advance(&set, pace, &mut status).await,
            Err(why) => (Report(State::Invalid, why), Next::Idle),
        };
        match self.report(status, state, message).await {
            Ok(true) => next,
            Ok(false) if matches!(next, Next::Idle) => Next::Watch,
            Ok(false) => next,
            Err(error) => {
                tracing::warn!(namespace = self.zau.namespace, zau = self.zau.name, "status not written: {error:#}");
                Next::At(Instant::now() + TICK)
            }
        }
    }

    fn validate(&self, input: &Input) -> Result<(Arc<Set>, Pace), String> {
        let zau = &self.zau;
        if let Some(fault) = &zau.fault {
            return Err(fault.clone());
        }
        let (_, _, name) = zau.target().ok_or("spec.statefulset is not set")?;
        let pace = Pace::try_from(&zau.spec)?;
        let set = input.set.clone().ok_or_else(|| format!("there is no StatefulSet named {name:.253} in its group"))?;
        if let Some(rival) = &input.rival {
            return Err(format!("zau/{rival} names statefulset/{name} too: delete one of the two"));
        }
        if !set.on_delete && !zau.is_dry_run() {
            return Err(format!("statefulset/{name} must have spec.updateStrategy.type: OnDelete"));
        }
        Ok((set, pace))
    }

    async fn advance(&mut self, set: &Arc<Set>, pace: Pace, status: &mut ZauStatus) -> (Report, Next) {
        let (ordinals, members) = match self.look(set) {
            Ok(found) => found,
            Err(why) => return (Report(State::WaitingForPods, why), Next::Watch),
        };
        let roster = Roster::new(set, &ordinals, &members);
        status::count(status, set, &roster);
        let step = status.update_step.unwrap_or(0);
        let plan = match status.batch.is_none() && roster.old().next().is_none() {
            true => Plan::Done,
            false => roster.plan(pace, step, status.batch.as_ref(), Timestamp::now()),
        };
        let resumed = matches!(plan, Plan::Resume(_));
        let report = match plan {
            Plan::Done => return self.finish(set, status).await,
            Plan::Wait(wait) => self.wait(wait, status).await,
            Plan::InDoubt => self.doubt(status),
            Plan::NoZone(Member { pod, .. }) => {
                let (node, label) = (pod.node.as_deref().unwrap_or_default(), set.as_budget(&self.zau).topology_key);
                Report(State::ZoneUnknown, format!("{} is on node {node}, which has no {label} label", pod.name))
            }
            Plan::Start(pods) | Plan::Resume(pods) => match self.read_alarms(&pods, status).await {
                Err(Pause::Firing(why)) => Report(State::AlarmFiring, why),
                Err(Pause::Unreadable(why)) => Report(State::AlarmUnreadable, why),
                Ok(()) if self.zau.is_dry_run() => Report(State::DryRun, format!("would delete {}", describe(&pods))),
                // Under AWS's CRD, which drops conditions and batches alike, it never gets past this.
                Ok(()) if status.conditions.is_empty() => Report(State::Updating, "starting".into()),
                Ok(()) => return self.delete(set, pace, pods, resumed, status).await,
            },
        };
        (report, Next::Watch)
    }

    /// The set's ordinals and pods, as the view has them but for deletions that it has yet to see.
    fn look(&self, set: &Set) -> Result<(Vec<std::ops::Range<u32>>, Vec<Member>), String> {
        self.cx.view.current().map_err(|why| format!("zonegate's view of the cluster is not current: {why}"))?;
        if !set.observed {
            return Err(format!("the controller of statefulset/{} has not seen its latest spec", set.name));
        }
        let (ordinals, mut members) = set.share_of(&self.cx.view.scope(&set.as_budget(&self.zau)))?;
        if let Some((_, deleted)) = &self.own {
            for member in members.iter_mut().filter(|member| deleted.contains(&member.pod.uid)) {
                Arc::make_mut(&mut member.pod).terminating = true;
            }
        }
        Ok((ordinals, members))
    }

    async fn finish(&self, set: &Set, status: &mut ZauStatus) -> (Report, Next) {
        status::finish(status);
        if set.on_delete
            && !self.zau.is_dry_run()
            && set.current_revision != set.update_revision
            && let Err(error) = self.cx.complete_set(&self.zau, set).await
        {
            return (Report(State::Failing, format!("{error:#}")), Next::At(Instant::now() + RETRY));
        }
        (Report(State::UpToDate, format!("all pods are at revision {}", set.update_revision)), Next::Idle)
    }

    async fn wait(&mut self, Wait { on, count, next }: Wait, status: &ZauStatus) -> Report {
        if let Some(next) = next.filter(|_| !self.zau.is_dry_run() && !within(self.asked_for_turn, RETRY)) {
            self.asked_for_turn = Some(Instant::now());
            if self.read_alarms(std::slice::from_ref(&next), status).await.is_ok() {
                // A rollout that asked only once all pods were up would wait for ever behind a long drain.
                self.cx.gate.queue_up(&self.zau.namespace, &next.pod.name, Action::Rollout);
            }
        }
        let own = status.batch.iter().flat_map(|batch| &batch.pods).any(|pod| on.iter().any(|it| it.pod == pod.name));
        Report(if own { State::Updating } else { State::WaitingForPods }, format!("waiting for {}", few(&on, count)))
    }

    /// Gives the last batch up once no request for it can still be on its way.
    fn doubt(&mut self, status: &mut ZauStatus) -> Report {
        let at = status.batch.as_ref().map(|batch| &batch.at);
        if self.seen.as_ref().map(|(at, _)| at) != at {
            self.seen = at.map(|at| (at.clone(), Instant::now()));
        }
        if !within(self.seen.as_ref().map(|(_, since)| *since), GRANT_EXPIRY) {
            (status.batch, self.own) = (None, None);
        }
        Report(
            State::WaitingForPods,
            "waiting up to 2m for deletions of the last batch that may be on their way".into(),
        )
    }

    /// No alarm holds back a rollback, or the replacement of pods that are down: it may be there for want of them.
    async fn read_alarms(&mut self, pods: &[Member], status: &ZauStatus) -> Result<(), Pause> {
        if status::is_rollback(status) || !pods.iter().any(is_serving) {
            return Ok(());
        }
        match &self.reading {
            Some((reading, generation, at)) if *generation == self.zau.generation && at.elapsed() < RETRY => {
                reading.clone()
            }
            _ => {
                let reading = self.cx.alarms.check(&self.zau.spec).await;
                // A quiet alarm is read again for each batch.
                let keep = reading.is_err() || self.zau.is_dry_run();
                self.reading = keep.then(|| (reading.clone(), self.zau.generation, Instant::now()));
                reading
            }
        }
    }

    async fn delete(
        &mut self,
        set: &Arc<Set>,
        pace: Pace,
        pods: Vec<Member>,
        resumed: bool,
        status: &mut ZauStatus,
    ) -> (Report, Next) {
        let (began, now) = (Instant::now(), Timestamp::now());
        let step = status.update_step.unwrap_or(0);
        // Within a zone, the view that shows our last batch replaced is new enough. Elsewhere nothing says so.
        let continues = |(own, _): &(Batch, _)| status.batch.as_ref() == Some(own) && own.zone == pods[0].zone;
        let confirm = (resumed || !self.own.as_ref().is_some_and(continues)).then_some((pace, step));
        let message = format!("deleting {}", describe(&pods));
        let mut record = status.clone();
        match &mut record.batch {
            Some(batch) if resumed => batch.at = MicroTime(now),
            _ => start_batch(&mut record, &pods, now),
        }
        status::say(&mut record, self.zau.generation, State::Updating, message.clone(), now);
        let (cx, zau, set) = (self.cx.clone(), self.zau.clone(), set.clone());
        let attempt = Arc::new(Attempt { cx, zau, set, pods, status: record, confirm, record: <_>::default() });
        let fates = attempt.run().await;

        let with_fate = |wanted: fn(&Fate) -> bool| {
            attempt.pods.iter().zip(&fates).filter(|(_, fate)| wanted(fate)).map(|(pod, _)| pod.clone()).collect()
        };
        let deleted: Vec<_> = with_fate(|fate| *fate == Fate::Deleted);
        let sent: Vec<_> = with_fate(|fate| matches!(fate, Fate::Deleted | Fate::Unknown(_)));
        if let Some(Ok((recorded, _))) = attempt.record.get() {
            (self.zau, self.written) = (recorded.clone(), Some(Instant::now()));
            // Pods that were surely not deleted leave the record, unless an earlier attempt put them there.
            if resumed || sent.len() == fates.len() {
                status.clone_from(&recorded.status);
            } else if let (Some(batch), false) = (&recorded.status.batch, sent.is_empty()) {
                start_batch(status, &sent, batch.at.0);
            }
            self.own = status.batch.clone().map(|batch| (batch, deleted.iter().map(|it| it.pod.uid.clone()).collect()));
        }
        if !deleted.is_empty() {
            self.announce(EventType::Normal, "BatchDeleted", format!("deleted {}", describe(&deleted)));
        }

        let failure = fates.iter().find_map(|fate| match fate {
            Fate::Failed(why) | Fate::Unknown(why) => Some(why.clone()),
            _ => None,
        });
        let refusal =
            fates.iter().find_map(|fate| if let Fate::Refused(why) = fate { Some(why.clone()) } else { None });
        match (failure, refusal) {
            (Some(why), _) => (Report(State::Failing, why), Next::At(began + RETRY / 2)),
            _ if !deleted.is_empty() => {
                (Report(State::Updating, format!("deleting {}", describe(&deleted))), Next::At(began))
            }
            (_, Some(why)) => (Report(State::WaitingForBudget, why), Next::At(began + batch::HOLD)),
            _ => (Report(State::Updating, message), Next::At(Instant::now() + CATCH_UP)),
        }
    }

    /// Stores the status if it has changed. False if that is still to be done.
    async fn report(&mut self, mut status: ZauStatus, state: State, message: String) -> anyhow::Result<bool> {
        let stored = &self.zau.status;
        status::say(&mut status, self.zau.generation, state, message.clone(), Timestamp::now());
        if status == *stored {
            return Ok(true);
        }
        let same_state = stored.state().is_some_and(|condition| condition.reason == state.as_str());
        let only_progress = same_state && status.batch == stored.batch;
        if only_progress && within(self.written, TICK) {
            return Ok(false);
        }
        let finished = state == State::UpToDate && stored.batch.is_some();
        let Some(zau) = self.cx.write_status(&self.zau, &status).await? else { return Ok(false) };
        (self.zau, self.written) = (zau, Some(Instant::now()));
        if self.zau.status.conditions.is_empty() {
            if self.cx.events.is_due(&self.zau.uid, Instant::now().into_std()) {
                self.announce(EventType::Warning, State::Invalid.as_str(), FOREIGN_CRD.into());
            }
        } else if finished
            || (!same_state && !matches!(state, State::UpToDate | State::Updating | State::WaitingForPods))
        {
            let kind = if state.needs_attention() { EventType::Warning } else { EventType::Normal };
            self.announce(kind, state.as_str(), message);
        }
        Ok(true)
    }

    fn announce(&self, kind: EventType, reason: &'static str, note: String) {
        tracing::info!(namespace = self.zau.namespace, zau = self.zau.name, reason, note, "rollout");
        self.cx.events.publish(self.zau.reference(), kind, reason, note);
    }
}

fn within(since: Option<Instant>, period: Duration) -> bool {
    since.is_some_and(|since| since.elapsed() < period)
}

fn start_batch(status: &mut ZauStatus, pods: &[Member], at: Timestamp) {
    let entries = pods.iter().map(|Member { pod, .. }| BatchPod { name: pod.name.to_string(), uid: pod.uid.clone() });
    status.batch = Some(Batch { zone: pods[0].zone.clone(), at: MicroTime(at), pods: entries.collect() });
    status.update_step = Some(status.update_step.unwrap_or(0).saturating_add(1));
    status.deleted_replicas = Some(pods.len() as i32);
}

fn describe(pods: &[Member]) -> String {
    let names = few(pods.iter().map(|member| &member.pod.name), pods.len());
    match &pods[0].zone {
        Some(zone) => format!("{names} in zone {zone}"),
        None => names,
    }
}
