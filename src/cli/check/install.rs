//! Whether zonegate is in a position to enforce the budgets: its CRD, its server and its webhook.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration},
    core::v1::Namespace,
};
use kube::{Api, api::ListParams};

use super::{Findings, Kind};
use crate::{
    api::zdb::Action,
    cli::{
        book::Book,
        output::few,
        session::{Session, failure},
    },
    ledger::{PRUNED, rivalry},
    view::labels::{Labels, Selector},
};

/// What the webhook must be sent for each action, and what passes if it is not.
const RULES: [(Action, &str, &str, &str); 4] = [
    (Action::Evict, "CREATE", "pods/eviction", "evictions that skip the proxy"),
    (Action::Delete, "DELETE", "pods", "deletes"),
    (Action::InPlaceUpdate, "UPDATE", "pods", "in-place updates"),
    (Action::InPlaceUpdate, "UPDATE", "pods/resize", "resizes"),
];

pub async fn check(report: &mut Findings, session: &Session, books: &[Book]) -> Result<()> {
    let is_pruned = session.is_pruned || (books.is_empty() && session.crd_drops_grants().await?);
    if is_pruned {
        report.add(Kind::AwsCrd, None, format!("No grant can be recorded: {PRUNED}."));
    }
    for zdb in books.iter().map(Book::zdb) {
        let (namespace, name) = (Some(&*zdb.namespace), &zdb.name);
        if zdb.rival.is_some() {
            report.add(Kind::AwsController, namespace, format!("zdb/{name}: {}.", rivalry(zdb)));
        } else if zdb.status.format.is_none() && zdb.writable && !is_pruned {
            let message = format!("zdb/{name} has no status from zonegate. Is `zonegate serve` running?");
            report.add(Kind::Unserved, namespace, message);
        }
    }
    if books.is_empty() { Ok(()) } else { check_webhook(report, session, books).await }
}

async fn check_webhook(report: &mut Findings, session: &Session, books: &[Book]) -> Result<()> {
    let api = Api::<ValidatingWebhookConfiguration>::all(session.client.clone());
    let configurations = match api.list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            report
                .unchecked
                .push("the webhook's scope, since you may not list validatingwebhookconfigurations.".into());
            return Ok(());
        }
        list => list.map_err(failure).context("cannot list webhook configurations")?,
    };
    let hooks = configurations.into_iter().flat_map(|configuration| configuration.webhooks.unwrap_or_default());
    let hooks: Vec<_> = hooks.filter(|hook| hook.name.contains("zonegate")).collect();
    let labels = namespace_labels(session).await;

    for (action, operation, resource, what) in RULES {
        let needing = books.iter().map(Book::zdb).filter(|zdb| zdb.guards(action)).map(|zdb| &*zdb.namespace);
        let is_guarded = |namespace: &&str| {
            let own = || [("kubernetes.io/metadata.name", *namespace)].into_iter().collect();
            let labels = labels.get(*namespace).cloned().unwrap_or_else(own);
            hooks.iter().any(|hook| sees(hook, operation, resource, &labels))
        };
        let needing: BTreeSet<_> = needing.collect();
        let unguarded: Vec<_> = needing.into_iter().filter(|namespace| !is_guarded(namespace)).collect();
        if !unguarded.is_empty() {
            let message = format!("In {}, {what} pass unchecked: they do not reach the webhook.", few(unguarded));
            report.add(Kind::Unguarded, session.namespace.as_deref(), message);
        }
    }
    Ok(())
}

/// As many as the user may read. The webhook's own selector needs only the name, which is known anyway.
async fn namespace_labels(session: &Session) -> BTreeMap<String, Labels> {
    let api = Api::<Namespace>::all(session.client.clone());
    let namespaces = match &session.namespace {
        Some(name) => api.get_metadata(name).await.into_iter().collect(),
        None => api.list_metadata(&ListParams::default()).await.map(|list| list.items).unwrap_or_default(),
    };
    let labelled = |meta: kube::api::ObjectMeta| Some((meta.name?, meta.labels?.into_iter().collect()));
    namespaces.into_iter().filter_map(|namespace| labelled(namespace.metadata)).collect()
}

/// A template has no rules and so sees nothing. The entries copied from it do.
fn sees(hook: &ValidatingWebhook, operation: &str, resource: &str, namespace: &Labels) -> bool {
    let lists = |list: &Option<Vec<String>>, items: &[&str]| list.iter().flatten().any(|it| items.contains(&&**it));
    let resources = [resource, "*/*", "pods/*", if resource == "pods" { "*" } else { resource }];
    let mut rules = hook.rules.iter().flatten();
    rules.any(|rule| lists(&rule.operations, &[operation, "*"]) && lists(&rule.resources, &resources))
        && hook.namespace_selector.as_ref().is_none_or(|selector| Selector::new(Some(selector)).matches(namespace))
}
