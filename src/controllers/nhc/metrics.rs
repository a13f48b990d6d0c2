//! medik8s's three metrics, under its names, derived from the statuses that the controller writes.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, core::Collector};

use crate::api::nhc::NhcStatus;

const LABELS: [&str; 3] = ["name", "namespace", "remediation"];
const BUCKETS: [f64; 10] = [30., 60., 120., 180., 240., 300., 600., 1200., 2400., 3600.];

/// Registered while it lives, so that only the leader exports them.
pub struct Metrics {
    registry: Registry,
    ongoing: IntGaugeVec,
    duration: HistogramVec,
    old: IntCounterVec,
    started: Mutex<BTreeMap<[String; 3], Timestamp>>,
}

impl Metrics {
    pub fn new(registry: Registry) -> prometheus::Result<Self> {
        let ongoing = Opts::new("nodehealthcheck_ongoing_remediation", "1 while the remediation is in progress.");
        let duration = HistogramOpts::new(
            "nodehealthcheck_unhealthy_node_duration_seconds",
            "The time from a remediation's start to the end of its node's repair.",
        );
        let old = Opts::new("nodehealthcheck_old_remediation_cr", "Remediations that have lasted over 48 hours.");
        let this = Self {
            registry,
            ongoing: IntGaugeVec::new(ongoing, &LABELS)?,
            duration: HistogramVec::new(duration.buckets(BUCKETS.into()), &LABELS)?,
            old: IntCounterVec::new(old, &LABELS[..2])?,
            started: Mutex::default(),
        };
        this.collectors().into_iter().try_for_each(|collector| this.registry.register(collector))?;
        Ok(this)
    }

    /// Takes the statuses of all checks.
    pub fn update<'a>(&self, statuses: impl Iterator<Item = &'a NhcStatus>, now: Timestamp) {
        let remediations = statuses.flat_map(|status| &status.unhealthy_nodes).flat_map(|node| {
            node.remediations.iter().map(|known| {
                let [namespace, kind] = [&known.resource.namespace, &known.resource.kind].map(Clone::clone);
                ([node.name.clone(), namespace.unwrap_or_default(), kind.unwrap_or_default()], known.started.0)
            })
        });
        let mut started = self.started.lock();
        for (labels, start) in std::mem::replace(&mut *started, remediations.collect()) {
            if !started.contains_key(&labels) {
                self.ongoing.with_label_values(&labels).set(0);
                self.duration.with_label_values(&labels).observe(now.duration_since(start).as_secs_f64());
            }
        }
        started.keys().for_each(|labels| self.ongoing.with_label_values(labels).set(1));
    }

    pub fn count_old(&self, node: &str) {
        self.old.with_label_values(&[node, ""]).inc();
    }

    fn collectors(&self) -> [Box<dyn Collector>; 3] {
        [Box::new(self.ongoing.clone()), Box::new(self.duration.clone()), Box::new(self.old.clone())]
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        self.collectors().into_iter().for_each(|collector| _ = self.registry.unregister(collector));
    }
}
