//! Which namespaces each hook must guard.
//!
//! A cached budget adds its namespace at once. Only a live read removes one, since the cache may lack a budget.
//! That read waits for `RECREATION_TIMEOUT`, during which the gate still refuses for a deleted budget.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::{Client, Resource};
use serde::Deserialize;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::REQUEST_TIMEOUT;
use crate::api::zdb::ZoneDisruptionBudget;
use crate::budget::{RECREATION_TIMEOUT, StoredZdb, Zdb};
use crate::view::View;
use crate::webhook::registration::Hook;

pub type GuardedNamespaces = BTreeSet<(Hook, Arc<str>)>;

pub struct NamespaceTracker<'a> {
    client: Client,
    own_namespace: &'a str,
    /// The guarded hooks and namespaces. One that no cached budget needs has the time at which to confirm its removal.
    guarded: BTreeMap<(Hook, Arc<str>), Option<Instant>>,
}

impl<'a> NamespaceTracker<'a> {
    /// `guarded` is the scope that the previous leader left.
    pub fn new(client: Client, own_namespace: &'a str, guarded: GuardedNamespaces) -> Self {
        let mut tracker = Self { client, own_namespace, guarded: BTreeMap::new() };
        tracker.mark_needed(guarded);
        tracker
    }

    pub async fn update(&mut self, view: &View) -> GuardedNamespaces {
        let budgets: Vec<_> = view.budgets().iter().map(|tracked| tracked.zdb()).collect();
        let now = Instant::now();
        for removal_time in self.guarded.values_mut() {
            removal_time.get_or_insert(now + RECREATION_TIMEOUT);
        }
        self.mark_needed(budgets.iter().flat_map(|zdb| list_needed_hooks(zdb)));
        let expired = self.guarded.iter().filter(|(_, removal_time)| removal_time.is_some_and(|time| time <= now));
        let expired: GuardedNamespaces = expired.map(|(key, _)| key.clone()).collect();
        if !expired.is_empty() && view.current().is_ok() {
            match self.list_budgets(&expired).await {
                Ok(budgets) => {
                    self.guarded.retain(|key, _| !expired.contains(key));
                    self.mark_needed(budgets.iter().flat_map(list_needed_hooks));
                }
                Err(error) => {
                    warn!(%error, "cannot list budgets, so the webhook's scope does not shrink");
                    self.mark_needed(expired);
                }
            }
        }
        self.guarded.keys().cloned().collect()
    }

    fn mark_needed(&mut self, needed: impl IntoIterator<Item = (Hook, Arc<str>)>) {
        let exempt = [self.own_namespace, "kube-system"];
        let needed = needed.into_iter().filter(|(_, namespace)| !exempt.contains(&&**namespace));
        self.guarded.extend(needed.map(|key| (key, None)));
    }

    /// Reads at least the budgets of `namespaces`, live and in one request.
    async fn list_budgets(&self, namespaces: &GuardedNamespaces) -> anyhow::Result<Vec<Zdb>> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<StoredZdb>,
        }
        let names: BTreeSet<&str> = namespaces.iter().map(|(_, name)| &**name).collect();
        let only_namespace = names.first().copied().filter(|_| names.len() == 1);
        let request = http::Request::get(ZoneDisruptionBudget::url_path(&(), only_namespace)).body(Vec::new())?;
        match timeout(REQUEST_TIMEOUT, self.client.request::<List>(request)).await {
            Ok(Ok(list)) => Ok(list.items.into_iter().map(Zdb::from).collect()),
            Ok(Err(error)) => anyhow::bail!("{error}"),
            Err(_) => anyhow::bail!("LIST timed out after {REQUEST_TIMEOUT:?}"),
        }
    }
}

fn list_needed_hooks(zdb: &Zdb) -> impl Iterator<Item = (Hook, Arc<str>)> {
    Hook::ALL.into_iter().filter(|hook| zdb.guards(hook.action())).map(|hook| (hook, zdb.namespace.clone()))
}
