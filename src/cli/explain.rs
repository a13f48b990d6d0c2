//! `zonegate explain`: the verdict that the gate would give on one pod, and what each budget has to do with it.

use std::process::ExitCode;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{
    book::{Book, DownPod, obstacle, protected},
    neighbours::Neighbours,
    output::{BAD, BOLD, GOOD, PLAIN, Page, Report, WAITING, count},
    session::{self, Common, Reach, Session},
};
use crate::{
    api::{
        names::Zone,
        zdb::{Action, ZONE_LABEL},
    },
    budget::{Cost, Member, Obstacle, Pdb, Pending, Phase, State},
    gate::{Denied, check_pdbs},
    view::Subject,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The pod's name
    #[arg(value_parser = |text: &str| session::name(text.trim_start_matches("pod/").trim_start_matches("pods/")))]
    pod: String,

    /// What is to be done to the pod
    #[arg(long, default_value = "evict")]
    action: Deed,

    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Deed {
    Evict,
    Delete,
    InPlaceUpdate,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    namespace: String,
    pod: String,
    node: Option<String>,
    zone: Option<Zone>,
    state: String,
    action: Action,
    allowed: bool,
    /// The message of the gate's refusal.
    message: Option<String>,
    waiting_helps: Option<bool>,
    /// What to do if waiting will not help.
    remedy: Option<&'static str>,
    budgets: Vec<Opinion>,
    #[serde(flatten)]
    neighbours: Neighbours,
}

/// What one budget says.
#[derive(Serialize)]
struct Opinion {
    budget: String,
    allows: bool,
    reason: String,
    blockers: Vec<DownPod>,
    #[serde(skip)]
    denied: Option<Denied>,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let session = Session::open(&self.common, Reach::Context).await?;
        let mut neighbours = Neighbours::read_aloud(&session).await?;
        let namespace = session.namespace.clone().unwrap_or_default();
        let subject = session.view.subject(&namespace, &self.pod);
        let subject = subject.with_context(|| format!("there is no pod {:?} {}", self.pod, session.place()))?;
        let action = match self.action {
            Deed::Evict => Action::Evict,
            Deed::Delete => Action::Delete,
            Deed::InPlaceUpdate => Action::InPlaceUpdate,
        };

        let now = Timestamp::now();
        let books: Vec<_> =
            subject.budgets.iter().map(|(tracked, _)| Book::open(&session, tracked.zdb(), now)).collect();
        let pdbs = subject.pdbs.iter().map(|pdb| Opinion::of_pdb(&session, pdb, &subject, action));
        let zdbs = (books.iter().zip(&subject.budgets))
            .map(|(book, (_, zone))| Opinion::of_zdb(book, &subject.member(zone.clone()), action, now));
        let budgets: Vec<_> = pdbs.chain(zdbs).collect();
        let denied = budgets.iter().find_map(|opinion| opinion.denied.clone());

        let pods = || books.iter().flat_map(|book| book.scope.members()).map(|it| &it.pod).chain([&subject.pod]);
        neighbours.rollouts.retain(|rollout| {
            let mut owners = pods().filter_map(|pod| pod.owner.as_ref());
            owners.any(|owner| owner.kind == "StatefulSet" && owner.name == rollout.statefulset)
        });
        neighbours.health_checks.retain(|check| {
            pods().filter_map(|pod| pod.node.as_deref()).any(|node| check.under_repair.iter().any(|it| it == node))
        });

        let node = subject.pod.node.clone();
        let labels = session.view.nodes().into_iter().find(|(name, _)| Some(name) == node.as_ref());
        self.common.output.print(&Explanation {
            zone: labels.and_then(|(_, labels)| labels.get(ZONE_LABEL).map(Zone::from)),
            node: node.as_deref().map(Into::into),
            state: match subject.pod.phase {
                Phase::Succeeded | Phase::Failed => "finished".into(),
                _ => State::of(&subject.member(None)).map_or("Ready".into(), |state| state.to_string()),
            },
            allowed: denied.is_none(),
            message: denied.as_ref().map(|denied| denied.in_words(&self.pod).message),
            waiting_helps: denied.as_ref().map(|denied| denied.remedy().is_none()),
            remedy: denied.as_ref().and_then(Denied::remedy),
            namespace,
            pod: self.pod,
            action,
            budgets,
            neighbours,
        })
    }
}

impl Opinion {
    fn allows(budget: String, reason: impl Into<String>) -> Self {
        Self { budget, allows: true, reason: reason.into(), blockers: Vec::new(), denied: None }
    }

    fn refuses(budget: String, denied: Denied, blockers: Vec<DownPod>) -> Self {
        let words = obstacle(&denied);
        let reason = words.strip_prefix(&format!("{budget}: ")).unwrap_or(&words).into();
        Self { budget, allows: false, reason, blockers, denied: Some(denied) }
    }

    fn of_pdb(session: &Session, pdb: &Pdb, subject: &Subject, action: Action) -> Self {
        let budget = format!("pdb/{}", pdb.name);
        match check_pdbs(&subject.pod, &subject.pdbs) {
            _ if action != Action::Evict => Self::allows(budget, "a PDB guards evictions only."),
            Ok(None) => Self::allows(budget, "the pod is not counted as healthy, so it costs nothing."),
            Ok(Some(_)) => {
                Self::allows(budget, format!("{} may go now.", count(pdb.allowed.unsigned_abs() as usize, "pod")))
            }
            Err(denied @ Denied::Pdb(..)) => Self::refuses(budget, denied, unhealthy(session, pdb)),
            Err(denied) => Self::refuses(budget, denied, Vec::new()),
        }
    }

    fn of_zdb(book: &Book, member: &Member, action: Action, now: Timestamp) -> Self {
        let (standing, zdb) = (&book.standing, book.zdb());
        let budget = format!("zdb/{}", zdb.name);
        if !zdb.guards(action) {
            return Self::allows(budget, format!("its spec.protect does not list {action:?}."));
        }
        let mut opinion = match book.judge(member, action, Pending::default(), now) {
            Ok(Cost::Nothing | Cost::Free) => Self::allows(budget, "the pod is down already, so it costs nothing."),
            Ok(Cost::Spare) => Self::allows(budget, "the pod's owner has all its replicas without it."),
            Ok(Cost::Again) => Self::allows(budget, "the pod has an open grant already."),
            Ok(Cost::Allowance) => {
                let zone = member.zone.as_ref().and_then(|zone| standing.zone(zone));
                let room = zone.map_or_default(|zone| {
                    format!("zone {} may lose {} now.", zone.zone, count(standing.allowed(zone, now) as usize, "pod"))
                });
                Self::allows(budget, room)
            }
            Err(denied) => {
                let blockers = blockers(&denied);
                Self::refuses(budget, denied, blockers)
            }
        };
        if zdb.dry_run && opinion.denied.take().is_some() {
            opinion.allows = true;
            opinion.reason.insert_str(0, "it is a dry run, and would otherwise refuse: ");
        }
        if action == Action::Evict && !zdb.protect.is_empty() {
            opinion.reason += &format!(" It also guards {}: see --action.", protected(&zdb.protect));
        }
        opinion
    }
}

/// All that must come back first, though a refusal names only the first obstacle's pods.
fn blockers(denied: &Denied) -> Vec<DownPod> {
    let Denied::Zdb(standing, obstacle, member) = denied else { return Vec::new() };
    if !matches!(obstacle, Obstacle::OtherZone(_) | Obstacle::Missing) {
        return standing
            .blockers(obstacle, member)
            .iter()
            .map(|down| DownPod::new(down, member.zone.as_ref()))
            .collect();
    }
    let others = standing.disrupted().filter(|count| Some(&count.zone) != member.zone.as_ref());
    let placed = others.flat_map(|count| count.down.iter().map(|down| DownPod::new(down, Some(&count.zone))));
    placed.chain(standing.unplaced.iter().map(|down| DownPod::new(down, None))).collect()
}

/// The pods of `pdb` that it does not count as healthy, longest first.
fn unhealthy(session: &Session, pdb: &Pdb) -> Vec<DownPod> {
    let subjects = session.view.subjects(|pod| !pod.is_finished() && (!pod.ready || pod.terminating));
    let covered = subjects.iter().filter(|(_, subject)| subject.pdbs.iter().any(|it| it.name == pdb.name));
    let down = covered.filter_map(|(_, subject)| {
        let (name, since) = (subject.pod.name.to_string(), Some(subject.pod.since));
        let state = State::of(&subject.member(None))?.to_string();
        Some(DownPod { name, zone: None, state, since, action: None, by: None })
    });
    let mut down: Vec<_> = down.collect();
    down.sort_by(|a, b| (a.since, &a.name).cmp(&(b.since, &b.name)));
    down
}

impl Report for Explanation {
    fn write(&self, page: &mut Page) {
        let done = match self.action {
            Action::Delete => "deleted",
            Action::InPlaceUpdate => "updated in place",
            Action::Evict | Action::Rollout => "evicted",
        };
        let (style, can) = match self.waiting_helps {
            None => (GOOD, "can"),
            Some(true) => (WAITING, "cannot"),
            Some(false) => (BAD, "cannot"),
        };
        page.item(0, style.bold(), format!("pod/{}", self.pod), format!("{can} be {done} now."));
        let node = self.node.as_ref().map_or_default(|node| format!(", on node {node}"));
        let node = if self.state.contains("under repair") { String::new() } else { node };
        let zone = self.zone.as_ref().map_or_default(|zone| format!(", in zone {zone}"));
        page.line(2, format!("It is {}{node}{zone}.", self.state));

        for Opinion { budget, allows, reason, blockers, .. } in &self.budgets {
            let (style, says) = if *allows { (GOOD, "allows it") } else { (BAD, "refuses") };
            // The refusal names a few pods in brackets, and the list below has them all.
            let halves = reason.split_once(" (").zip(reason.rsplit_once(')')).filter(|_| !blockers.is_empty());
            let reason = halves.map_or(reason.clone(), |((before, _), (_, after))| [before, after].concat());
            page.gap().item(0, style, budget, format!("{says}: {reason}"));
            if !blockers.is_empty() {
                page.line(2, "In the way:");
                DownPod::write_all(page, 4, blockers);
            }
        }
        if self.budgets.is_empty() {
            page.gap().line(0, "No budget covers it.");
        }
        self.neighbours.write(page, false);
        match (self.waiting_helps, self.remedy) {
            (_, Some(remedy)) => _ = page.gap().item(0, BOLD, "Waiting will not help:", format!("{remedy}.")),
            (Some(_), None) => _ = page.gap().item(0, PLAIN, "Waiting should help.", ""),
            (None, None) => {}
        }
    }

    fn is_good(&self) -> bool {
        self.allowed
    }
}
