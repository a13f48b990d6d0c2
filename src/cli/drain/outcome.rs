//! The report with which a drain ends.

use std::sync::Arc;

use serde::Serialize;

use super::leftovers::{LeftoverReason, Leftovers};
use crate::cli::{
    output::{BAD, GOOD, PLAIN, Page, Report, WAITING, count, few},
    targets::{Named, Stuck},
};

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum End {
    /// Only mirror pods and those of DaemonSets are left.
    Drained,
    /// The selected pods are gone, but a flag left out others.
    PartlyDrained,
    /// The selected pods are gone, but others came after the cordon.
    Incomplete,
    /// Pods need flags that were not given, so nothing was done.
    NotStarted,
    Blocked,
    TimedOut,
    Interrupted,
}

#[derive(Serialize)]
pub struct Outcome {
    pub result: End,
    pub nodes: Vec<Arc<str>>,
    pub evicted: Vec<Named>,
    pub blocked: Vec<Stuck>,
    pub ignored: Vec<Named>,
    /// How many pods should have left and are still there.
    pub remaining: usize,
    /// `None` if the drain did not start, or ended early and the list failed.
    pub left: Option<Leftovers>,
}

impl Outcome {
    /// Sets the result of a drain whose selected pods are all gone, from what is `left`.
    pub fn set_completed(&mut self, left: Leftovers) {
        self.remaining = left.count_unexpected();
        self.result = match self.remaining {
            0 if left.has_only_node_agents() => End::Drained,
            0 => End::PartlyDrained,
            _ => End::Incomplete,
        };
        self.blocked.clear();
        self.left = Some(left);
    }
}

impl Report for Outcome {
    fn write(&self, page: &mut Page) {
        let (evicted, nodes) = (count(self.evicted.len(), "pod"), count(self.nodes.len(), "node"));
        let (style, lead) = match self.result {
            End::Drained => (GOOD, "Drained"),
            End::PartlyDrained => (WAITING, "Partly drained:"),
            End::Incomplete => (BAD, "Incomplete:"),
            End::NotStarted => (BAD, "Not started:"),
            End::Blocked => (BAD, "Blocked:"),
            End::TimedOut => (BAD, "Timed out:"),
            End::Interrupted => (BAD, "Interrupted:"),
        };
        let text = match self.result {
            End::Drained => format!("{nodes}: {evicted} evicted."),
            End::PartlyDrained => format!("{evicted} evicted from {nodes}, which is all that the flags select."),
            End::NotStarted => "nothing was cordoned or evicted.".into(),
            _ => format!(
                "{evicted} evicted, {} still there. The nodes stay cordoned; run this again to go on.",
                self.remaining
            ),
        };
        page.item(0, style.bold(), lead, text);
        Stuck::write_all(page, &self.blocked);
        if let Some(left) = &self.left {
            write_leftovers(page, left);
        }
    }

    fn is_good(&self) -> bool {
        matches!(self.result, End::Drained | End::PartlyDrained)
    }
}

fn write_leftovers(page: &mut Page, left: &Leftovers) {
    for pods in left.pods.chunk_by(|a, b| a.reason == b.reason) {
        let reason = match pods[0].reason {
            LeftoverReason::NotEvicted => "not evicted",
            LeftoverReason::Terminating => "terminating",
            LeftoverReason::Arrived => "arrived after the cordon",
            LeftoverReason::TerminationSkipped => "terminating, past --skip-wait-for-delete-timeout",
            LeftoverReason::OtherNamespace => "outside --namespace",
            LeftoverReason::DaemonSet => "DaemonSet",
            LeftoverReason::Mirror => "mirror",
        };
        let lead = format!("{} left ({reason}):", count(pods.len(), "pod"));
        page.gap().item(0, PLAIN, lead, few(pods.iter().map(|pod| &pod.named)));
        if pods[0].reason == LeftoverReason::Arrived {
            page.line(2, "A pod that tolerates the cordon or sets nodeName can return each time that it is evicted.");
        }
    }
    if !left.covers_all_namespaces {
        page.gap().line(0, "Pods of other namespaces may be left: you may not list them.");
    }
}
