//! Series that are read from the view and the ledger at each scrape, so that they go when their budget goes.
//!
//! They are written straight as text. For 5,000 budgets the prometheus crate's model of them outweighs the whole view.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Write},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use crate::{
    budget::{Standing, Zdb, ZoneCount},
    ledger::{Book, Ledger, Page},
    view::View,
};

type Series<F> = (&'static str, &'static str, F);
type PerBudget = fn(&Page, Timestamp) -> f64;
type PerZone = fn(&Standing, &ZoneCount, Timestamp) -> u32;

/// The names that start with `zdb_` are those of AWS's controller.
const PER_BUDGET: [Series<PerBudget>; 8] = [
    ("zonegate_open_grants", "Open grants.", |page, _| page.standing.zdb.status.grants.len() as f64),
    ("zonegate_oldest_grant_age_seconds", "Age of the oldest open grant, or 0.", |page, now| {
        page.standing.zdb.status.grants.first().map_or(0.0, |grant| now.duration_since(grant.at.0).as_secs_f64())
    }),
    ("zonegate_oldest_waiter_age_seconds", "How long the longest-waiting zone has waited, or 0.", |page, now| {
        page.standing.waiters(now).next().map_or(0.0, |waiter| now.duration_since(waiter.since.0).as_secs_f64())
    }),
    ("zonegate_missing_pods", "Pods that are down in no known zone.", |page, _| page.standing.missing.into()),
    ("zonegate_waivers", "Waivers in force.", |page, now| page.standing.zdb.waivers_at(now).count() as f64),
    ("zonegate_zdb_valid", "1 if the budget can be evaluated and its grants recorded.", |page, _| {
        (page.standing.fault.is_none() && page.trouble.is_none()).into()
    }),
    ("zdb_status_zones_unhealthy", "Zones with a pod down.", |page, _| page.standing.disrupted().count() as f64),
    ("zdb_dryrun_enabled", "1 if spec.dryRun is set.", |page, _| page.standing.zdb.dry_run.into()),
];

const PER_ZONE: [Series<PerZone>; 5] = [
    ("zdb_status_current_healthy", "Available pods.", |_, zone, _| zone.available),
    ("zdb_status_current_unhealthy", "Pods that are down.", |_, zone, _| zone.down.len() as u32),
    ("zdb_status_desired_healthy", "Pods that must stay available.", |standing, zone, _| standing.desired(zone)),
    ("zdb_status_expected_pods", "Pods that are available or down.", |_, zone, _| zone.expected()),
    ("zdb_status_disruptions_allowed", "How many more pods may go.", Standing::allowed),
];

const BYPASSED: &str = "zonegate_ungated_disruptions_total";
const HEALTHY: &str = "zonegate_watch_healthy";

/// One family after another, each made when it is asked for, all from the same moment's counts.
pub(super) fn families(view: &View, ledger: &Ledger) -> impl Iterator<Item = String> + use<> {
    let now = Timestamp::now();
    let snapshot = |book: Arc<Book>| {
        let page = book.page().clone();
        let Zdb { namespace, name, .. } = &*page.standing.zdb;
        let labels = format!("namespace={},zdb={}", Quoted(namespace), Quoted(name));
        (labels, (page, book.bypassed()))
    };
    // By labels, since a budget and its namesake successor can both have a book for a moment.
    let budgets: Arc<BTreeMap<_, _>> = Arc::new(ledger.books().into_iter().map(snapshot).collect());

    let watches = view.watches().into_iter();
    let watches = watches.map(|(resource, current)| (format!("resource={}", Quoted(resource)), u8::from(current)));
    let healthy = family(HEALTHY, "1 while the watch on this resource is current.", "gauge", watches);
    let help = "Available, covered pods that were deleted or evicted without a grant.";
    let bypassed = family(BYPASSED, help, "counter", budgets.iter().map(|(labels, (_, bypassed))| (labels, bypassed)));
    let per_budget = PER_BUDGET.into_iter().map({
        let budgets = budgets.clone();
        move |(name, help, value)| {
            family(name, help, "gauge", budgets.iter().map(|(labels, (page, _))| (labels, value(page, now))))
        }
    });
    let per_zone = PER_ZONE.into_iter().map(move |(name, help, value)| {
        let series = budgets.iter().flat_map(|(labels, (page, _))| {
            page.standing.zones.iter().map(move |zone| {
                let labels = fmt::from_fn(move |f| write!(f, "{labels},zone={}", Quoted(&zone.zone)));
                (labels, value(&page.standing, zone, now))
            })
        });
        family(name, help, "gauge", series)
    });
    [healthy, bypassed].into_iter().chain(per_budget).chain(per_zone)
}

fn family(name: &str, help: &str, kind: &str, series: impl Iterator<Item = (impl Display, impl Display)>) -> String {
    let mut text = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    for (labels, value) in series {
        writeln!(text, "{name}{{{labels}}} {value}").expect("a String takes any text");
    }
    text
}

/// A label's value. The zone of a grant is whatever text a status holds.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    }
}

#[cfg(test)]
mod tests {
    use prometheus::{GaugeVec, TextEncoder, core::Collector, opts};

    use super::*;

    #[test]
    fn a_family_reads_as_the_prometheus_crate_would_write_it() {
        let zone = "a \"b\"\\\n";
        let gauge = GaugeVec::new(opts!("name", "Help."), &["zone"]).unwrap();
        gauge.with_label_values(&[zone]).set(1.5);
        let ours = family("name", "Help.", "gauge", [(format!("zone={}", Quoted(zone)), 1.5)].into_iter());
        assert_eq!(ours, TextEncoder::new().encode_to_string(&gauge.collect()).unwrap());
    }
}
