//! `zonegate check`: what would stall a drain or leave pods unguarded, found before the drain.

mod budgets;
mod install;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{
    book::Book,
    neighbours::Neighbours,
    output::{BAD, GOOD, Page, Report, WAITING, count},
    session::{Common, Reach, Session},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Check every namespace, and every node
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Kind {
    AwsCrd,
    AwsController,
    Unserved,
    Unguarded,
    Invalid,
    NeverOpens,
    Stalled,
    Overlap,
    NoZone,
    Rounding,
    LeftoverPdb,
    Unmanaged,
    InPlaceUnprotected,
    MatchesNothing,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Finding {
    /// `None` for the cluster as a whole.
    namespace: Option<Arc<str>>,
    kind: Kind,
    message: String,
}

#[derive(Default, Serialize)]
struct Findings {
    zdbs: usize,
    pdbs: usize,
    findings: Vec<Finding>,
    /// What could not be checked, for lack of a right.
    unchecked: Vec<String>,
    #[serde(skip)]
    namespace: Option<String>,
}

impl Findings {
    fn add(&mut self, kind: Kind, namespace: Option<&str>, message: String) {
        self.findings.push(Finding { namespace: namespace.map(Into::into), kind, message });
    }
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let session = Session::open(&self.common, Reach::of(self.all_namespaces)).await?;
        let now = Timestamp::now();
        let books: Vec<_> = session.zdbs().into_iter().map(|zdb| Book::open(&session, zdb, now)).collect();
        let mut report = Findings { zdbs: books.len(), namespace: session.namespace.clone(), ..<_>::default() };
        budgets::check(&mut report, &session, &books, now).await?;
        install::check(&mut report, &session, &books).await?;

        let neighbours = Neighbours::read_aloud(&session).await?;
        for rollout in &neighbours.rollouts {
            if let Some(fault) = &rollout.fault {
                report.add(
                    Kind::Invalid,
                    Some(&rollout.namespace),
                    format!("zau/{} cannot run: {fault}", rollout.name),
                );
            }
        }
        for check in neighbours.health_checks.iter().filter(|check| check.phase == "Disabled") {
            report.add(Kind::Invalid, None, format!("nhc/{} repairs nothing: {}", check.name, check.reason));
        }
        report.findings.sort();
        report.findings.dedup();
        self.common.output.print(&report)
    }
}

impl Report for Findings {
    fn write(&self, page: &mut Page) {
        for Finding { namespace, kind, message } in &self.findings {
            let place = namespace.as_ref().filter(|_| self.namespace.is_none());
            let place = place.map_or_default(|namespace| format!(" in {namespace}"));
            page.item(0, if *kind < Kind::Rounding { BAD } else { WAITING }, format!("{kind:?}{place}:"), message)
                .gap();
        }
        for what in &self.unchecked {
            page.item(0, WAITING, "Not checked:", what).gap();
        }
        let (style, lead) = match self.findings.len() {
            0 => (GOOD, "No findings".into()),
            findings => (BAD, count(findings, "finding")),
        };
        let place = self.namespace.as_ref().map_or_default(|namespace| format!(" of namespace {namespace}"));
        page.item(
            0,
            style.bold(),
            lead,
            format!("in {} and {}{place}.", count(self.zdbs, "ZDB"), count(self.pdbs, "PDB")),
        );
    }

    fn is_good(&self) -> bool {
        self.findings.is_empty()
    }
}
