//! What a drain shows while it runs: a bar for each zone on a terminal, and a line for each step anywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::{
    api::names::Zone,
    cli::{
        output::{BOLD, FAINT, Format, PLAIN, Page, clean, count, few, print},
        targets::{Named, Site, Stuck, Target, zone_name},
    },
};

/// A wait is put on record once it has lasted this long, and again at each [`REMINDER`].
const QUIET: Duration = Duration::from_secs(3);
const REMINDER: Duration = Duration::from_secs(60);

pub struct Progress {
    format: Format,
    bars: MultiProgress,
    zones: BTreeMap<Option<Zone>, ProgressBar>,
    footer: ProgressBar,
    next_report: Instant,
    reported_reasons: BTreeSet<String>,
}

impl Progress {
    pub fn new(format: Format, targets: &[Target]) -> Self {
        let style = |template: &str| ProgressStyle::with_template(template).expect("the template is valid");
        let (bars, totals) = (MultiProgress::new(), by_zone(targets));
        let width = totals.keys().map(|zone| clean(zone_name(zone.as_ref())).chars().count()).max().unwrap_or(0);
        let bar = |(zone, total): (Option<Zone>, u64)| {
            let style = style(&format!("{{prefix:{width}}} {{bar:30.green}} {{pos}}/{{len}} gone"));
            let bar = bars.add(ProgressBar::new(total).with_style(style));
            bar.set_prefix(clean(zone_name(zone.as_ref())));
            (zone, bar)
        };
        let zones = totals.into_iter().map(bar).collect();
        let footer = bars.add(ProgressBar::no_length().with_style(style("{elapsed_precise} {wide_msg}")));
        Self { format, bars, zones, footer, next_report: Instant::now() + QUIET, reported_reasons: BTreeSet::new() }
    }

    /// Standard output is kept for the report when that is JSON or YAML.
    fn say(&self, page: &Page) {
        // A reader that has gone away must not end a drain half-way.
        self.bars.suspend(|| match self.format {
            Format::Text => drop(print(&page.text)),
            Format::Json | Format::Yaml => drop(console::Term::stderr().write_str(&page.text)),
        });
    }

    pub fn cordoned(&self, site: &Site) {
        self.say(Page::new().item(0, BOLD, "Cordoned", few(site.nodes.keys())));
    }

    pub fn update(&self, remaining: &[Target]) {
        let remaining = by_zone(remaining);
        for (zone, bar) in &self.zones {
            bar.set_position(bar.length().unwrap_or(0).saturating_sub(remaining.get(zone).copied().unwrap_or(0)));
        }
        self.footer.tick();
    }

    pub fn evicted(&mut self, pods: &[Named]) {
        let mut pods: Vec<_> = pods.iter().collect();
        pods.sort_by_key(|it| (&it.zone, &it.namespace, &it.pod));
        for pods in pods.chunk_by(|a, b| a.zone == b.zone) {
            let text = format!("{} in {}: {}", count(pods.len(), "pod"), zone_name(pods[0].zone.as_ref()), few(pods));
            self.say(Page::new().item(0, PLAIN, "Evicted", text));
            self.footer.set_message("");
            self.next_report = Instant::now() + QUIET;
        }
    }

    pub fn waiting(&mut self, why: &str) {
        self.footer.set_message(clean(why));
        if self.next_report <= Instant::now() {
            self.say(Page::new().item(0, FAINT, "Waiting:", why));
            self.next_report = Instant::now() + REMINDER;
        }
    }

    /// Reports the pods that wait for a missing budget at once, and each budget only once.
    pub fn report_uncovered(&mut self, uncovered: &[Stuck]) {
        for stuck in uncovered {
            if self.reported_reasons.insert(stuck.reason.clone()) {
                self.say(Page::new().item(0, FAINT, "Waiting:", &stuck.reason));
                self.next_report = Instant::now() + REMINDER;
            }
        }
    }

    pub fn finish(&self) {
        self.zones.values().chain([&self.footer]).for_each(ProgressBar::finish_and_clear);
    }
}

fn by_zone(targets: &[Target]) -> BTreeMap<Option<Zone>, u64> {
    let mut counts = BTreeMap::new();
    targets.iter().for_each(|target| *counts.entry(target.zone.clone()).or_default() += 1);
    counts
}
