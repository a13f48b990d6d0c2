//! Prometheus metrics. Label values come from the cluster's objects or a fixed list, never from a request.

mod budgets;

use std::sync::Arc;

use prometheus::{
    Histogram, IntCounterVec, IntGauge, Registry, TextEncoder, core::Collector, exponential_buckets, histogram_opts,
    opts,
};

use crate::{ledger::Ledger, view::View};

pub struct Metrics {
    /// Controllers register their own collectors here.
    pub registry: Registry,
    pub decision_duration: Histogram,
    pub upstream_duration: Histogram,
    pub held: IntGauge,
    evictions: IntCounterVec,
    view: Arc<View>,
    ledger: Arc<Ledger>,
}

/// The labels of one decision. The last three are empty when no budget is involved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decision<'a> {
    pub allowed: bool,
    pub reason: &'static str,
    pub namespace: &'a str,
    pub budget: &'a str,
    pub zone: &'a str,
}

impl Metrics {
    pub fn new(view: Arc<View>, ledger: Arc<Ledger>) -> Arc<Self> {
        Arc::new(Self::register(view, ledger).expect("the metrics have valid, distinct names"))
    }

    fn register(view: Arc<View>, ledger: Arc<Ledger>) -> prometheus::Result<Self> {
        let seconds =
            |name, help| Histogram::with_opts(histogram_opts!(name, help, exponential_buckets(0.000_025, 4.0, 11)?));
        let metrics = Self {
            registry: Registry::new(),
            decision_duration: seconds(
                "zonegate_decision_duration_seconds",
                "Time to refuse a disruption or record its grant, apart from any time that it was held.",
            )?,
            upstream_duration: seconds(
                "zonegate_upstream_duration_seconds",
                "Time that the apiserver took to disrupt a pod.",
            )?,
            held: IntGauge::new("zonegate_held_requests", "Evictions that are being held until a budget frees.")?,
            evictions: IntCounterVec::new(
                opts!("zonegate_evictions_total", "Decisions on evictions and other disruptions."),
                &["decision", "reason", "namespace", "budget", "zone"],
            )?,
            view,
            ledger,
        };
        metrics.registry.register(Box::new(metrics.decision_duration.clone()))?;
        metrics.registry.register(Box::new(metrics.upstream_duration.clone()))?;
        metrics.registry.register(Box::new(metrics.held.clone()))?;
        metrics.registry.register(Box::new(metrics.evictions.clone()))?;
        Ok(metrics)
    }

    pub fn count(&self, Decision { allowed, reason, namespace, budget, zone }: Decision) {
        let decision = if allowed { "allowed" } else { "rejected" };
        self.evictions.with_label_values(&[decision, reason, namespace, budget, zone]).inc();
    }

    /// The text that `/metrics` serves, in pieces that are made as they are asked for.
    pub fn render(&self) -> impl Iterator<Item = String> + use<> {
        self.forget_deleted_budgets();
        let registered = TextEncoder::new().encode_to_string(&self.registry.gather());
        let registered = registered.expect("gathered families are not empty");
        std::iter::once(registered).chain(budgets::families(&self.view, &self.ledger))
    }

    fn forget_deleted_budgets(&self) {
        for series in self.evictions.collect().iter().flat_map(|family| family.get_metric()) {
            let labels: std::collections::HashMap<_, _> =
                series.get_label().iter().map(|l| (l.name(), l.value())).collect();
            let (namespace, budget) = (labels["namespace"], labels["budget"]);
            if !budget.is_empty()
                && self.view.budget(namespace, budget).is_none()
                && self.view.pdb(namespace, budget).is_none()
            {
                self.evictions.remove(&labels).ok();
            }
        }
    }
}
