//! `zonegate drain`: cordons nodes, then evicts their pods zone by zone, as widely as the budgets allow.
//!
//! It judges each eviction on live reads before it sends it, so it keeps to one zone even where no gate stands in its
//! way. It remembers its grants in [`Record`] and its pods' budgets in [`Coverage`]; a second run can do without both.

mod calls;
mod coverage;
mod leftovers;
mod outcome;
mod progress;
mod queueing;
mod record;
mod replacements;
mod verify;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use tokio::{
    signal::ctrl_c,
    time::{sleep, timeout},
};

use self::{
    calls::Reply,
    coverage::Coverage,
    leftovers::Leftovers,
    outcome::{End, Outcome},
    progress::Progress,
    record::Record,
    replacements::Replacements,
    verify::ZdbGenerations,
};
use super::{
    AT_ONCE,
    output::few,
    targets::{Census, Selection, Site, Stuck, Target},
    wave::{Books, Focus, Move, PdbName, Queue, Tally},
};
use crate::{
    api::names::Uid,
    budget::{LONG_DOWN, Pdb},
    config,
};

/// The most evictions sent on one look at the budgets.
const ROUND: usize = 100;

/// The least time between two looks.
const TICK: Duration = Duration::from_millis(50);

/// The next zone waits at most this long for a recovery that none of its own budgets asks for.
const ZONE_PATIENCE: Duration = Duration::from_secs(300);

/// How often owners that are not watched are read, and the drain's place in the gate's queue is renewed.
const UPKEEP: Duration = Duration::from_secs(5);

/// After this many refusals in a row, a pod no longer keeps the next one of its budget waiting.
const OVERTAKEN_AFTER: u32 = 4;

/// How long a drain that ends early may spend on listing the pods that are left.
const FINAL_LIST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Give up after this long, such as 30m. Without it, or with 0s: never
    #[arg(long, value_name = "DURATION", value_parser = config::duration)]
    timeout: Option<Duration>,

    /// How long each pod has to stop. If negative: what the pod asks for
    #[arg(long, value_name = "SECONDS", default_value_t = -1, allow_negative_numbers = true)]
    grace_period: i64,

    #[command(flatten)]
    selection: Selection,
}

/// An eviction that was deferred, or that the server did not accept.
struct Setback {
    times: u32,
    retry: Instant,
    message: String,
}

struct Drain<'a> {
    args: &'a Args,
    site: &'a Site,
    progress: Progress,
    record: Record,
    coverage: Coverage,
    /// The pods that were on the nodes just after the cordon. Later ones would come back as often as they were evicted.
    initial_pods: HashSet<Uid>,
    replacements: Replacements,
    focus: Focus,
    setbacks: HashMap<Uid, Setback>,
    last_eviction: Instant,
    outcome: Outcome,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let site = self.selection.open().await?;
        let Census { mut targets, ignored, objections } = self.selection.census(&site, |_| true, Timestamp::now());
        let (nodes, remaining) = (site.nodes.keys().cloned().collect(), targets.len());
        let outcome = Outcome {
            result: End::NotStarted,
            nodes,
            evicted: Vec::new(),
            blocked: objections,
            ignored,
            remaining,
            left: None,
        };
        let format = self.selection.common.output;
        if !outcome.blocked.is_empty() {
            return format.print(&outcome);
        }
        calls::require_rights(&site, &targets).await?;

        let mut drain = Drain {
            args: &self,
            site: &site,
            progress: Progress::new(format, &targets),
            record: Record::default(),
            coverage: Coverage::default(),
            initial_pods: targets.iter().map(|target| target.pod().uid.clone()).collect(),
            replacements: Replacements::default(),
            focus: Focus::default(),
            setbacks: HashMap::default(),
            last_eviction: Instant::now(),
            outcome,
        };
        drain.coverage.take_uncovered(&mut targets, Instant::now());
        let limit = self.timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
        let end = tokio::select! {
            end = drain.run() => end,
            () = sleep(limit) => Ok(End::TimedOut),
            _ = ctrl_c() => Ok(End::Interrupted),
        };
        drain.progress.finish();
        format.print(&drain.build_outcome(end?).await?)
    }
}

impl Drain<'_> {
    /// Lists what is left on the nodes. That decides whether they are drained, once all selected pods are gone.
    async fn build_outcome(self, end: End) -> Result<Outcome> {
        let mut outcome = Outcome { result: end, ..self.outcome };
        let leftovers = Leftovers::read(self.site, &self.args.selection, &self.initial_pods);
        if end != End::Drained {
            outcome.left = timeout(FINAL_LIST_TIMEOUT, leftovers).await.ok().and_then(Result::ok);
            return Ok(outcome);
        }
        tokio::select! {
            left = async { self.replacements.wait_until_placed(self.site).await; leftovers.await } => outcome.set_completed(left?),
            _ = ctrl_c() => outcome.result = End::Interrupted,
        }
        Ok(outcome)
    }

    /// Evicts the selected pods. [`End::Drained`] means that they are gone, whatever else is on the nodes.
    async fn run(&mut self) -> Result<End> {
        calls::cordon(self.site).await?;
        self.progress.cordoned(self.site);
        let node_pods = calls::list_node_pods(self.site, self.site.session.namespace.as_deref()).await?;
        self.initial_pods = node_pods.iter().map(|pod| pod.uid.clone()).collect();
        self.replacements = Replacements::new(self.site, &self.take_census().targets, &node_pods);
        let mut upkeep = Instant::now();
        loop {
            let started = Instant::now();
            let generations = ZdbGenerations::from_view(&self.site.session);
            let census = self.take_census();
            self.progress.update(&census.targets);
            self.outcome.remaining = census.targets.len();
            let is_due = upkeep <= started;
            if is_due {
                upkeep = started + UPKEEP;
            }
            let pause = TICK.max(started.elapsed() * 10);
            if let Err(why) = self.site.session.view.current() {
                self.progress.waiting(&format!("the cluster cannot be watched: {why}"));
            } else if census.targets.is_empty() && census.objections.is_empty() {
                if self.is_empty().await? {
                    self.outcome.blocked.clear();
                    return Ok(End::Drained);
                }
            } else if let Some(end) = self.round(census, &generations, is_due).await? {
                return Ok(end);
            }
            sleep(pause).await;
        }
    }

    fn take_census(&self) -> Census {
        self.args.selection.census(self.site, |pod| self.initial_pods.contains(&pod.uid), Timestamp::now())
    }

    /// Asks the apiserver, since the view may not have heard of a pod that arrived just before the cordon.
    async fn is_empty(&self) -> Result<bool> {
        let present = calls::list_node_pods(self.site, self.site.session.namespace.as_deref()).await?;
        let left: HashSet<_> =
            present.iter().map(|pod| &pod.uid).filter(|uid| self.initial_pods.contains(uid)).collect();
        let census = self.args.selection.census(self.site, |pod| left.contains(&pod.uid), Timestamp::now());
        Ok(census.ignored.len() == left.len())
    }

    /// Sends what may go now. Says how the drain ends if nothing ever will.
    async fn round(&mut self, census: Census, generations: &ZdbGenerations, is_upkeep: bool) -> Result<Option<End>> {
        let session = &self.site.session;
        let (leaving, mut waiting): (Vec<_>, Vec<_>) =
            census.targets.into_iter().partition(|it| it.pod().terminating || self.record.was_evicted(&it.pod().uid));
        let uncovered = self.coverage.take_uncovered(&mut waiting, Instant::now());
        self.progress.report_uncovered(&uncovered);
        let mut books = self.record.books(session, &waiting, is_upkeep).await;
        let present: HashSet<_> = waiting.iter().map(|target| &target.pod().uid).collect();
        self.setbacks.retain(|uid, _| present.contains(uid));
        let mut refused: BTreeMap<_, _> =
            waiting.iter().filter_map(|target| Some((target.pod().uid.clone(), self.refusal(target)?))).collect();
        let is_contested = (waiting.iter())
            .any(|it| self.setbacks.contains_key(&it.pod().uid) && self.focus.zone.as_ref() == Some(&it.zone));
        let now = Instant::now();
        let is_resting = |it: &Target, times| {
            self.setbacks.get(&it.pod().uid).is_some_and(|setback| setback.times >= times && now < setback.retry)
        };
        waiting.retain(|target| !is_resting(target, OVERTAKEN_AFTER));

        // A budget is charged, and a grant closed, only on a live read.
        let (mut read, mut unread) = (HashSet::default(), self.record.closing(&books));
        let (queue, mut wave, pdbs, recovery) = loop {
            if let Err(error) = self.record.confirm(session, &unread, &mut books).await {
                self.progress.waiting(&error.to_string());
                return Ok(None);
            }
            read.extend(unread);
            let recovery = match leaving.is_empty() {
                true => self.record.recovery(session, &books),
                false => Some(format!("stopping: {}", few(leaving.iter().map(Target::named)))),
            };
            // No older than what was just read, or a zone could look recovered and blocked at once.
            let pdbs = current_pdbs(self.site, &waiting);
            let is_busy = (recovery.is_some() || is_contested) && self.last_eviction.elapsed() < ZONE_PATIENCE;
            let (mut queue, mut focus) = (Queue::new(waiting.iter().cloned()), Focus { is_busy, ..self.focus.clone() });
            let wave = queue.wave(&mut Tally::new(&books, pdbs.clone(), Timestamp::now()), &mut focus, ROUND);
            let due = wave.iter().filter(|it| !is_resting(&it.target, 0) && !it.target.pod().is_leaving());
            unread =
                due.flat_map(|it| &it.charges).map(|(zdb, ..)| zdb).filter(|it| !read.contains(*it)).cloned().collect();
            if unread.is_empty() {
                self.focus = focus;
                break (queue, wave, pdbs, recovery);
            }
        };
        let is_idle = wave.is_empty();
        wave.retain(|it| !is_resting(&it.target, 0));
        self.defer_stale_moves(&mut wave, &books, generations).await;

        let tally = Tally::new(&books, pdbs, Timestamp::now());
        // An earlier setback says nothing about a pod that a budget now holds back, perhaps for good.
        queue.blocked(&tally).flat_map(|(_, lane)| lane).for_each(|target| _ = refused.remove(&target.pod().uid));
        let refused = refused.into_values().collect();
        self.outcome.blocked =
            [census.objections, uncovered, refused, queue.stuck(&tally)].into_iter().flatten().collect();
        let recovering_for = recovery.as_ref().map(|_| self.last_eviction.elapsed());
        if !wave.is_empty() {
            self.evict(wave, &books).await?;
        } else if is_idle && is_hopeless(&self.outcome.blocked, recovering_for) {
            return Ok(Some(End::Blocked));
        } else {
            let passing = self.outcome.blocked.iter().find(|stuck| stuck.waiting_helps);
            if let Some(why) = passing.map(|stuck| &stuck.reason).or(recovery.as_ref()) {
                self.progress.waiting(why);
            }
            if is_upkeep {
                let (client, grace) = (&session.client, self.args.grace_period);
                for taken in queueing::enter_gate_queues(client, &mut self.record, &queue, &tally, &books, grace).await
                {
                    self.note(&taken, Reply::Evicted)?;
                    self.progress.evicted(&[taken.target.named()]);
                }
            }
        }
        Ok(None)
    }

    /// Removes from `wave` each pod whose inputs a live read does not confirm. It is tried again after a backoff.
    async fn defer_stale_moves(&mut self, wave: &mut Vec<Move>, books: &Books, generations: &ZdbGenerations) {
        let stale = verify::find_stale_pods(&self.site.session, wave, books, generations).await;
        let stale = stale.unwrap_or_else(|error| {
            wave.iter().map(|taken| (taken.target.pod().uid.clone(), format!("{error:#}"))).collect()
        });
        wave.retain(|taken| !stale.contains_key(&taken.target.pod().uid));
        stale.into_iter().for_each(|(uid, message)| self.record_setback(uid, message));
    }

    fn record_setback(&mut self, uid: Uid, message: String) {
        let times = self.setbacks.get(&uid).map_or(1, |setback| setback.times + 1);
        let retry = Instant::now() + UPKEEP.min(TICK * 2u32.pow(times.min(10)));
        self.setbacks.insert(uid, Setback { times, retry, message });
    }

    fn refusal(&self, target: &Target) -> Option<Stuck> {
        let reason = self.setbacks.get(&target.pod().uid)?.message.clone();
        Some(Stuck { reason, waiting_helps: true, pods: vec![target.named()] })
    }

    async fn evict(&mut self, wave: Vec<Move>, books: &Books) -> Result<()> {
        let (client, grace) = (&self.site.session.client, self.args.grace_period);
        // Before anything is sent, so that each grant is older than its pod's replacement.
        let attempts: Vec<_> = wave.iter().map(|taken| (taken, self.record.grant(taken, books))).collect();
        let send = async |(taken, attempt): (&Move, String)| {
            (taken.target.pod().uid.clone(), attempt, calls::evict(client, &taken.target, grace, false).await)
        };
        let moves: HashMap<_, _> = wave.iter().map(|taken| (&taken.target.pod().uid, taken)).collect();
        let mut replies = stream::iter(attempts).map(send).buffer_unordered(AT_ONCE);
        let before = self.outcome.evicted.len();
        while let Some((uid, attempt, reply)) = replies.next().await {
            if matches!(reply, Reply::Refused(_)) {
                self.record.release(&attempt);
            }
            self.note(moves[&uid], reply)?;
        }
        self.progress.evicted(&self.outcome.evicted[before..]);
        Ok(())
    }

    fn note(&mut self, taken: &Move, reply: Reply) -> Result<()> {
        let (target, uid) = (&taken.target, &taken.target.pod().uid);
        match reply {
            Reply::Evicted => {
                self.record.evicted(taken);
                self.outcome.evicted.push(target.named());
                self.setbacks.remove(uid);
                self.last_eviction = Instant::now();
            }
            Reply::Refused(message) | Reply::Unknown(message) => self.record_setback(uid.clone(), message),
            Reply::Fatal(message) => bail!("cannot evict {}: {message}", target.named()),
        }
        Ok(())
    }
}

/// Whether all that is left needs a person. The drain's own evictions may yet change that, if they recover in time.
fn is_hopeless(blocked: &[Stuck], recovering_for: Option<Duration>) -> bool {
    let may_recover = recovering_for.is_some_and(|time| time < LONG_DOWN.unsigned_abs());
    !blocked.is_empty() && !may_recover && blocked.iter().all(|stuck| !stuck.waiting_helps)
}

fn current_pdbs(site: &Site, targets: &[Target]) -> HashMap<PdbName, Arc<Pdb>> {
    let names =
        targets.iter().flat_map(|it| it.subject.pdbs.iter().map(|pdb| (it.namespace.clone(), pdb.name.clone())));
    let names: HashSet<PdbName> = names.collect();
    names.into_iter().filter_map(|name| site.session.view.pdb(&name.0, &name.1).map(|pdb| (name, pdb))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacements_that_never_come_do_not_keep_a_blocked_drain_running() {
        let stuck = |waiting_helps| [Stuck { reason: String::new(), waiting_helps, pods: Vec::new() }];
        let times = [None, Some(Duration::from_mins(14)), Some(Duration::from_mins(15))];
        assert_eq!(times.map(|time| is_hopeless(&stuck(false), time)), [true, false, true]);
        assert!(!times.iter().any(|time| is_hopeless(&stuck(true), *time) || is_hopeless(&[], *time)));
    }
}
