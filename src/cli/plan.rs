//! `zonegate plan`: the waves that `drain` would take. It only reads.
//!
//! The pods of each wave are taken to be replaced and available before the next. Whatever else is down stays down.

mod notes;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{
    book::Book,
    output::{BAD, BOLD, GOOD, PLAIN, Page, Report, WAITING, count, few},
    session::Session,
    targets::{Census, Named, Selection, Stuck, Target, zone_name},
    wave::{Books, Focus, Move, PdbName, Queue, Tally, is_up},
};
use crate::{
    api::names::{Uid, Zone},
    budget::{LONG_DOWN, Pdb, Phase, Zdb},
};

/// Text output joins the waves of one zone when there are more than this in a row.
const LISTED_WAVES: usize = 4;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    can_finish: bool,
    nodes: Vec<Arc<str>>,
    waves: Vec<Wave>,
    blocked: Vec<Stuck>,
    ignored: Vec<Named>,
    notes: Vec<String>,
    /// `drain` would not start.
    #[serde(skip)]
    lacks_flags: bool,
}

#[derive(Serialize)]
struct Wave {
    /// That of its available pods.
    zone: Option<Zone>,
    pods: Vec<Named>,
    /// All its pods are down already.
    #[serde(skip)]
    is_free: bool,
}

/// The budgets as the waves so far have left them.
struct Simulation<'a> {
    session: &'a Session,
    books: Books,
    pdbs: HashMap<PdbName, Arc<Pdb>>,
    now: Timestamp,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let site = self.selection.open().await?;
        let now = Timestamp::now();
        let Census { targets, ignored, objections: mut blocked } = self.selection.census(&site, |_| true, now);
        let lacks_flags = !blocked.is_empty();
        let (overdue, targets): (Vec<_>, Vec<_>) = targets.into_iter().partition(|target| is_overdue(target, now));
        if !overdue.is_empty() {
            let reason = "They are terminating, long past their grace period. Look at their finalizers and nodes, or \
                          pass --skip-wait-for-delete-timeout.";
            blocked.push(Stuck {
                reason: reason.into(),
                waiting_helps: false,
                pods: overdue.iter().map(Target::named).collect(),
            });
        }

        let mut simulation = Simulation::new(&site.session, &targets, now);
        let notes = notes::all(&site, &targets, &simulation.books);
        let (mut queue, mut focus, mut waves) = (Queue::new(targets), Focus::default(), Vec::new());
        loop {
            let wave = queue.wave(&mut simulation.tally(), &mut focus, usize::MAX);
            if wave.is_empty() {
                break;
            }
            let is_free = !wave.iter().any(|it| is_up(&it.target));
            let zone = focus.zone.clone().flatten().filter(|_| !is_free);
            waves.push(Wave { zone, is_free, pods: wave.iter().map(|it| it.target.named()).collect() });
            simulation.recover(&wave);
        }
        blocked.extend(queue.stuck(&simulation.tally()));

        let nodes = site.nodes.keys().cloned().collect();
        let plan = Plan { can_finish: blocked.is_empty(), nodes, waves, blocked, ignored, notes, lacks_flags };
        self.selection.common.output.print(&plan)
    }
}

fn is_overdue(target: &Target, now: Timestamp) -> bool {
    target.deletion_timestamp.is_some_and(|deadline| now.duration_since(deadline) > LONG_DOWN)
}

impl<'a> Simulation<'a> {
    fn new(session: &'a Session, targets: &[Target], now: Timestamp) -> Self {
        let mut books = Books::default();
        for (tracked, _) in targets.iter().flat_map(|target| &target.subject.budgets) {
            books.entry(tracked.uid().clone()).or_insert_with(|| {
                // Settling and turns cost time, but always end.
                let mut zdb = Zdb { settle_time: SignedDuration::ZERO, ..Zdb::clone(&tracked.zdb()) };
                zdb.status.waiting.clear();
                Book::open(session, zdb.into(), now)
            });
        }
        Self { session, books, pdbs: <_>::default(), now }
    }

    fn tally(&self) -> Tally<'_> {
        Tally::new(&self.books, self.pdbs.clone(), self.now)
    }

    /// Replaces the pods of `wave`. That leaves a budget as it was, unless a pod was down, granted or unmanaged.
    fn recover(&mut self, wave: &[Move]) {
        let mut changed = HashMap::<&Uid, HashSet<&Uid>>::default();
        for Move { target, charges, .. } in wave {
            let pod = target.pod();
            for (zdb, member, _) in charges {
                if !member.is_up() || pod.owner.is_none() || self.books[zdb].standing.is_granted(&pod.uid) {
                    changed.entry(zdb).or_default().insert(&pod.uid);
                }
            }
            let gain = target.gain();
            for pdb in target.subject.pdbs.iter().filter(|pdb| gain != 0 && pdb.sync_failure.is_none()) {
                let pdb = self.pdbs.entry((target.namespace.clone(), pdb.name.clone())).or_insert_with(|| pdb.clone());
                let pdb = Arc::make_mut(pdb);
                pdb.current_healthy = (pdb.current_healthy + gain).min(pdb.expected.max(pdb.current_healthy));
                pdb.allowed = if pdb.expected > 0 { (pdb.current_healthy - pdb.desired_healthy).max(0) } else { 0 };
            }
        }
        for (uid, moved) in changed {
            let Some(Book { standing, mut scope, .. }) = self.books.remove(uid) else { continue };
            for workload in &mut scope.workloads {
                let is_managed = workload.owner.is_some();
                workload.pods.retain(|it| !moved.contains(&it.pod.uid) || (is_managed && !it.pod.is_finished()));
                for member in workload.pods.iter_mut().filter(|member| moved.contains(&member.pod.uid)) {
                    let pod = Arc::make_mut(&mut member.pod);
                    (pod.phase, pod.ready, pod.terminating, pod.updating) = (Phase::Running, true, false, false);
                    (member.repairing, member.node_gone) = (false, false);
                }
            }
            let mut zdb = Zdb::clone(&standing.zdb);
            zdb.status.grants.retain(|grant| !moved.contains(&grant.uid));
            self.books.insert(uid.clone(), Book::count(self.session, zdb.into(), scope, self.now));
        }
    }
}

impl Report for Plan {
    fn write(&self, page: &mut Page) {
        let moved = count(self.waves.iter().map(|wave| wave.pods.len()).sum(), "pod");
        let (nodes, waves) = (count(self.nodes.len(), "node"), count(self.waves.len(), "wave"));
        let (style, verdict) = match self.blocked.iter().all(|stuck| stuck.waiting_helps) {
            _ if self.can_finish => (GOOD, "The drain can finish:"),
            _ if self.lacks_flags => (BAD, "The drain would not start without more flags:"),
            true => (WAITING, "The drain cannot finish yet:"),
            false => (BAD, "The drain cannot finish:"),
        };
        page.item(0, style.bold(), verdict, format!("{moved} can leave {nodes}, in {waves}.")).gap();

        let mut number = 1;
        for run in self.waves.chunk_by(|a, b| (&a.zone, a.is_free) == (&b.zone, b.is_free)) {
            for waves in run.chunks(if run.len() > LISTED_WAVES { run.len() } else { 1 }) {
                let place = if waves[0].is_free { "already down".into() } else { zone_name(waves[0].zone.as_ref()) };
                let sizes = || waves.iter().map(|wave| wave.pods.len());
                let (pods, last) = (count(sizes().sum(), "pod"), number + waves.len() - 1);
                let (lead, pace) = match sizes().max() {
                    Some(widest) if last > number => {
                        (format!("Waves {number}-{last}"), format!(", up to {widest} at a time"))
                    }
                    _ => (format!("Wave {number}"), String::new()),
                };
                let names = few(waves.iter().flat_map(|wave| &wave.pods));
                page.item(0, BOLD, lead, format!("({place}, {pods}{pace}): {names}"));
                number = last + 1;
            }
        }
        Stuck::write_all(page, &self.blocked);
        if !self.ignored.is_empty() {
            page.gap().item(0, PLAIN, format!("{} left alone:", count(self.ignored.len(), "pod")), few(&self.ignored));
        }
        for note in &self.notes {
            page.gap().item(0, WAITING, "Note:", note);
        }
    }

    fn is_good(&self) -> bool {
        self.can_finish
    }
}
