//! Keeps the webhook configuration pointed at the namespaces that hold a budget.
//!
//! The webhook fails closed, so its scope is what an outage of zonegate blocks. It never includes zonegate's own
//! namespace or kube-system. A configuration that was deleted stays deleted: that is the emergency exit.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use self::namespaces::{GuardedNamespaces, NamespaceTracker};
use crate::api::FIELD_MANAGER;
use crate::view::View;
use crate::webhook::paths::Paths;

mod entries;
mod namespaces;

/// How often the cached budgets are compared with the scope.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The delay after a failed write.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// The bounds of the delay between consecutive repairs.
const MIN_REPAIR_DELAY: Duration = Duration::from_secs(1);
const MAX_REPAIR_DELAY: Duration = Duration::from_secs(60);
/// Watches are renewed this often, in seconds, so that a dead connection is noticed.
const WATCH_TIMEOUT: u32 = 20;

/// Keeps the configuration called `name` current. Never returns.
pub async fn run(client: Client, view: &View, name: &str, own_namespace: &str, paths: &Paths) {
    // Untyped, so that a write keeps the fields of newer Kubernetes versions.
    let resource = ApiResource::erase::<ValidatingWebhookConfiguration>(&());
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let writer = reflector::store::Writer::new(resource);
    let configurations = writer.as_reader();
    let named = watcher::Config::default().timeout(WATCH_TIMEOUT).fields(&format!("metadata.name={name}"));
    let mut events = pin!(watcher(api.clone(), named).default_backoff().reflect(writer));
    let mut tracker = None;
    let mut backoff = RepairBackoff::default();
    // The last resourceVersion and namespaces that need no further write.
    let mut reconciled = None;
    loop {
        if let Ok(Some(Err(error))) = timeout(POLL_INTERVAL, events.next()).await {
            warn!(configuration = name, %error, "cannot watch the webhook's configuration");
        }
        let Some(configuration) = configurations.state().pop() else { continue };
        let live = entries::as_slice(&configuration.data["webhooks"]);
        let tracker = tracker.get_or_insert_with(|| {
            NamespaceTracker::new(client.clone(), own_namespace, entries::list_guarded_namespaces(live))
        });
        let inputs = (configuration.metadata.resource_version.clone(), tracker.update(view).await);
        let (_, namespaces) = &inputs;
        if reconciled.as_ref() == Some(&inputs) || backoff.is_delayed(namespaces, Instant::now()) {
            continue;
        }
        let expected = entries::build_webhooks(live, namespaces, paths);
        if expected != live {
            match write_webhooks(&api, name, &configuration, expected).await {
                Ok(true) => {
                    info!(configuration = name, "updated the webhook's scope");
                    backoff.record_write(namespaces, Instant::now());
                }
                Ok(false) => {}
                Err(error) => {
                    warn!(configuration = name, %error, "cannot update the webhook's scope");
                    sleep(RETRY_DELAY).await;
                    continue;
                }
            }
        }
        reconciled = Some(inputs);
    }
}

/// Replaces the webhooks of this version of `configuration`. Returns false if it has changed or is deleted.
///
/// A merge patch cannot create the object. Server-side apply does not fit: a selector is atomic to it, and it cannot
/// remove a webhook in which another manager owns a field.
async fn write_webhooks(
    api: &Api<DynamicObject>,
    name: &str,
    configuration: &DynamicObject,
    webhooks: Vec<Value>,
) -> anyhow::Result<bool> {
    let patch = json!({"metadata": {"resourceVersion": configuration.metadata.resource_version}, "webhooks": webhooks});
    let options = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    match timeout(REQUEST_TIMEOUT, api.patch(name, &options, &Patch::Merge(&patch))).await {
        Ok(Ok(_)) => Ok(true),
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => Ok(false),
        Ok(Err(error)) => anyhow::bail!("{error}"),
        Err(_) => anyhow::bail!("PATCH timed out after {REQUEST_TIMEOUT:?}"),
    }
}

/// Bounds the write rate when another controller keeps changing zonegate's fields.
///
/// A repair is a write for the same namespaces as the last one. A write for other namespaces is never delayed.
#[derive(Default)]
struct RepairBackoff {
    last_write: Option<(GuardedNamespaces, Instant)>,
    delay: Duration,
}

impl RepairBackoff {
    fn is_delayed(&self, namespaces: &GuardedNamespaces, now: Instant) -> bool {
        self.is_repair_within(self.delay, namespaces, now)
    }

    fn record_write(&mut self, namespaces: &GuardedNamespaces, now: Instant) {
        self.delay = if self.is_repair_within(2 * MAX_REPAIR_DELAY, namespaces, now) {
            (2 * self.delay).clamp(MIN_REPAIR_DELAY, MAX_REPAIR_DELAY)
        } else {
            Duration::ZERO
        };
        self.last_write = Some((namespaces.clone(), now));
    }

    fn is_repair_within(&self, window: Duration, namespaces: &GuardedNamespaces, now: Instant) -> bool {
        self.last_write.as_ref().is_some_and(|(written, at)| written == namespaces && now < *at + window)
    }
}

#[cfg(test)]
mod tests;
