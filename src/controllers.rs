//! The controllers, which one replica at a time runs.
//!
//! Each is a future that never ends and is dropped when the lead is lost, so none may rely on finishing a step.

use std::sync::Arc;

use clap::ValueEnum;
use futures_util::FutureExt;
use futures_util::future::select_all;
use kube::{Api, Client};

use self::lease::Candidate;
use crate::config::{Config, Controller};
use crate::events::Events;
use crate::gate::Gate;
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::view::View;
use crate::webhook::paths::Paths;

mod lease;
mod nhc;
mod webhook_scope;
mod zau;
pub mod zdb;

/// What the controllers are given.
pub struct Controllers {
    pub config: Arc<Config>,
    pub client: Client,
    pub view: Arc<View>,
    pub ledger: Arc<Ledger>,
    pub gate: Arc<Gate>,
    pub metrics: Arc<Metrics>,
    pub events: Events,
    pub webhook_paths: Arc<Paths>,
}

impl Controllers {
    /// Stands for election and runs the controllers while leading. After `stop`, hands over the Lease.
    pub async fn run(self, stop: impl Future) {
        let config = &self.config;
        if config.runs(Controller::None) {
            stop.await;
            return;
        }
        let leases = Api::namespaced(self.client.clone(), self.namespace());
        let mut candidate = Candidate::new(leases, config.lease_name.clone(), config.lease_duration);
        tokio::select! {
            () = candidate.lead(|| self.lead()) => {}
            _ = stop => {}
        }
        candidate.resign().await;
    }

    async fn lead(&self) {
        let Self { config, client, webhook_paths, .. } = self;
        let mut running = Vec::new();
        for controller in Controller::value_variants().iter().filter(|controller| config.runs(**controller)) {
            running.push(match controller {
                Controller::Zdb => zdb::run(self.ledger.clone()).boxed(),
                Controller::Nhc => {
                    let registry = self.metrics.registry.clone();
                    nhc::run(client.clone(), self.events.clone(), registry, &config.nhc_lease_namespace).boxed()
                }
                Controller::Zau => zau::run(self).boxed(),
                Controller::None => continue,
            });
        }
        if let Some(name) = &config.webhook_configuration {
            running.push(webhook_scope::run(client.clone(), &self.view, name, self.namespace(), webhook_paths).boxed());
        }
        select_all(running).await;
    }

    fn namespace(&self) -> &str {
        self.config.lease_namespace.as_deref().unwrap_or(self.client.default_namespace())
    }
}
