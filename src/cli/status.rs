//! `zonegate status`: each budget as a picture of its zones.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use console::{Style, Term};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{
    book::{Book, DownPod, protected},
    neighbours::Neighbours,
    output::{BAD, FAINT, Format, GOOD, PLAIN, Page, Report, WAITING, count, few, print},
    session::{self, Common, Reach, Session},
};
use crate::{
    api::{
        names::Zone,
        zdb::{Protect, Waiver},
    },
    budget::{Age, Amount},
};

const REFRESH: Duration = Duration::from_secs(1);

/// The length of the largest zone's bar.
const BAR: u32 = 12;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show only these budgets
    #[arg(value_name = "ZDB", value_parser = |text: &str| session::name(text.trim_start_matches("zdb/")))]
    budgets: Vec<String>,

    /// Keep the picture current
    #[arg(short, long)]
    watch: bool,

    /// Show every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Status {
    budgets: Vec<Budget>,
    #[serde(flatten)]
    neighbours: Neighbours,
    /// Why the picture may be out of date.
    stale: Option<String>,
    #[serde(skip)]
    namespace: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Budget {
    namespace: Arc<str>,
    name: Arc<str>,
    /// In pods.
    max_unavailable: u32,
    percent: Option<u32>,
    expected: u32,
    /// Down in no known zone.
    missing: u32,
    /// Why it refuses every available pod.
    fault: Option<String>,
    dry_run: bool,
    protect: Vec<Protect>,
    waivers: Vec<Waiver>,
    zones: Vec<ZoneRow>,
    down: Vec<DownPod>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ZoneRow {
    zone: Zone,
    available: u32,
    down: u32,
    /// Those of `down` that are under an open grant.
    granted: u32,
    allowed: u32,
    turn_since: Option<Timestamp>,
    waiting_since: Option<Timestamp>,
    settling_until: Option<Timestamp>,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let session = Session::open(&self.common, Reach::of(self.all_namespaces)).await?;
        let zdbs = session.zdbs();
        if let Some(name) = self.budgets.iter().find(|name| !zdbs.iter().any(|zdb| *zdb.name == ***name)) {
            bail!("there is no zdb/{name} {}", session.place());
        }
        let status = self.picture(&session, Neighbours::read_aloud(&session).await?);
        if self.watch { self.follow(&session, status).await } else { self.common.output.print(&status) }
    }

    fn picture(&self, session: &Session, neighbours: Neighbours) -> Status {
        let now = Timestamp::now();
        let mut zdbs = session.zdbs();
        zdbs.retain(|zdb| self.budgets.is_empty() || self.budgets.iter().any(|name| **name == *zdb.name));
        Status {
            budgets: zdbs.into_iter().map(|zdb| Budget::new(&Book::open(session, zdb, now), now)).collect(),
            neighbours: if self.budgets.is_empty() { neighbours } else { Neighbours::default() },
            stale: session.view.current().err().map(|why| why.to_string()),
            namespace: session.namespace.clone(),
        }
    }

    /// Redraws a terminal in place. Anything else is given a new picture whenever more than its ages has changed.
    async fn follow(&self, session: &Session, mut status: Status) -> Result<ExitCode> {
        let (terminal, format) = (Term::stdout(), self.common.output);
        let (mut shown, mut drawn) = (String::new(), 0);
        loop {
            let text = format.render(&status)?;
            if format == Format::Text && terminal.is_term() {
                terminal.clear_last_lines(drawn)?;
                let lines = fit(&text, terminal.size());
                print(&(lines.join("\n") + "\n"))?;
                drawn = lines.len();
            } else {
                let facts = serde_json::to_string(&status)?;
                if facts != shown {
                    let divider = if format == Format::Json || shown.is_empty() { "" } else { "---\n" };
                    print(&[divider, &text].concat())?;
                    shown = facts;
                }
            }
            tokio::time::sleep(REFRESH).await;
            session.poll(&session.zdbs()).await;
            let (neighbours, fault) = match Neighbours::read(session).await {
                Ok(neighbours) => (neighbours, None),
                Err(error) => (status.neighbours, Some(format!("{error:#}"))),
            };
            status = self.picture(session, neighbours);
            status.stale = status.stale.or(fault);
        }
    }
}

/// The lines that a terminal can show without scrolling or wrapping, either of which would spoil the next redraw.
fn fit(text: &str, (rows, columns): (u16, u16)) -> Vec<String> {
    let mut lines: Vec<String> =
        text.lines().map(|line| console::truncate_str(line, columns.into(), "…").into()).collect();
    let room = usize::from(rows).saturating_sub(2);
    if lines.len() > room + 1 {
        let hidden = lines.drain(room..).count();
        lines.push(format!("… and {hidden} more lines"));
    }
    lines
}

impl Budget {
    fn new(book: &Book, now: Timestamp) -> Self {
        let (standing, zdb) = (&book.standing, book.zdb());
        let zones = standing.zones.iter().map(|count| {
            let granted = count.down.iter().filter(|down| down.grant.is_some()).count() as u32;
            let turn = zdb.status.turn.as_ref().filter(|turn| turn.zone == count.zone && granted > 0);
            ZoneRow {
                zone: count.zone.clone(),
                available: count.available,
                down: count.down.len() as u32,
                granted,
                allowed: if book.trouble.is_some() { 0 } else { standing.allowed(count, now) },
                turn_since: turn.map(|turn| turn.since.0),
                waiting_since: standing.waiters(now).find(|waiter| waiter.zone == count.zone).map(|it| it.since.0),
                settling_until: standing.settled_at(count).filter(|until| now < *until),
            }
        });
        let placed = standing.zones.iter().flat_map(|it| it.down.iter().map(|down| DownPod::new(down, Some(&it.zone))));
        Self {
            namespace: zdb.namespace.clone(),
            name: zdb.name.clone(),
            max_unavailable: standing.max,
            percent: if let Amount::Percent(percent) = zdb.max_unavailable { Some(percent) } else { None },
            expected: standing.expected,
            missing: standing.missing,
            fault: book.trouble.as_deref().map(Into::into).or(standing.fault.clone()),
            dry_run: zdb.dry_run,
            protect: zdb.protect.clone(),
            waivers: zdb.waivers_at(now).cloned().collect(),
            zones: zones.collect(),
            down: standing.unplaced.iter().map(|down| DownPod::new(down, None)).chain(placed).collect(),
        }
    }

    fn headline(&self) -> (Style, String) {
        let disrupted: Vec<_> = self.zones.iter().filter(|row| row.down > 0).map(|row| &row.zone).collect();
        match (&self.fault, disrupted.as_slice()) {
            (Some(fault), _) => (BAD, format!("every zone is closed: {fault}")),
            _ if self.missing > 0 => {
                (BAD, format!("every zone is closed: {} down in no known zone", count(self.missing as usize, "pod")))
            }
            (_, [zone]) => (WAITING, format!("zone {zone} is disrupted")),
            (_, [_, ..]) => (BAD, format!("every zone is closed: pods are down in {}", few(disrupted))),
            _ if self.expected == 0 && self.zones.is_empty() => (FAINT, "it covers no pods".into()),
            _ if self.max_unavailable == 0 => (BAD, "every zone is closed: maxUnavailable is 0".into()),
            _ => (GOOD, "no pod is down".into()),
        }
    }

    fn write(&self, page: &mut Page, with_namespace: bool) {
        let (style, headline) = self.headline();
        let place = if with_namespace { format!(" in {}", self.namespace) } else { String::new() };
        page.gap().item(0, style.bold(), format!("zdb/{}{place}:", self.name), headline);

        let percent = self.percent.map_or_default(|percent| format!(" ({percent}%, rounded up)"));
        let expected = count(self.expected as usize, "pod");
        let mut terms = format!("{} of {expected} may be down{percent}, all in one zone.", self.max_unavailable);
        if !self.protect.is_empty() {
            terms += &format!(" It also guards {}.", protected(&self.protect));
        }
        if self.dry_run {
            terms += " It is a dry run, and refuses nothing.";
        }
        page.line(2, terms);

        let largest = self.zones.iter().map(|row| row.available + row.down).max().unwrap_or(0);
        let rows: Vec<_> = self.zones.iter().map(|row| row.cells(largest, page)).collect();
        if !rows.is_empty() {
            page.table(2, ["ZONE", "PODS", "AVAILABLE", "DOWN", "GRANTED", "ALLOWED", "TURN"], rows);
        }
        if !self.down.is_empty() {
            page.line(2, "Down:");
            DownPod::write_all(page, 4, &self.down);
        }
        for waiver in &self.waivers {
            page.item(2, PLAIN, "Waived:", waiver);
        }
    }
}

impl ZoneRow {
    fn cells(&self, largest: u32, page: &Page) -> [(Style, String); 7] {
        let turn = match (self.turn_since, self.waiting_since, self.settling_until) {
            (_, Some(since), _) => format!("waits {}", page.age(since)),
            (Some(since), ..) => format!("holds {}", page.age(since)),
            (.., Some(until)) => format!("settles {}", Age(until.duration_since(page.now))),
            _ => String::new(),
        };
        let number = |number: u32| (PLAIN, number.to_string());
        [
            (PLAIN, self.zone.to_string()),
            (if self.down > 0 { WAITING } else { GOOD }, self.bar(largest)),
            number(self.available),
            number(self.down),
            number(self.granted),
            number(self.allowed),
            (PLAIN, turn),
        ]
    }

    /// One cell for each pod, or to scale. A single pod that is down still shows.
    fn bar(&self, largest: u32) -> String {
        let cells = |pods: u32| (u64::from(pods) * u64::from(BAR)).div_ceil(largest.max(BAR).into()) as usize;
        let (granted, sick) = (cells(self.granted), cells(self.down - self.granted));
        let available =
            cells(self.available + self.down).saturating_sub(granted + sick).max(cells(self.available).min(1));
        ["█".repeat(available), "▒".repeat(granted), "░".repeat(sick)].concat()
    }
}

impl Report for Status {
    fn write(&self, page: &mut Page) {
        if let Some(why) = &self.stale {
            page.item(0, BAD, "Out of date:", why);
        }
        if self.budgets.is_empty() {
            let place =
                self.namespace.as_ref().map_or(".".into(), |name| format!(" in namespace {name}. -A shows all."));
            page.line(0, format!("There are no zone budgets{place}"));
        }
        self.budgets.iter().for_each(|budget| budget.write(page, self.namespace.is_none()));
        self.neighbours.write(page, self.namespace.is_none());
    }

    fn is_good(&self) -> bool {
        true
    }
}
