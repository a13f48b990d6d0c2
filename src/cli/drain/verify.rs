//! Checks against the apiserver that a wave was chosen from current inputs. No gate may be there to do so.
//!
//! The view says which ZDBs cover a pod, whether they are dry runs, and whether its node is down. While a watch lags,
//! each of these could let a Ready pod skip its budget. PDBs need no check, since the apiserver enforces them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, future::try_join, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};

use crate::{
    api::names::Uid,
    cli::{
        AT_ONCE,
        session::{Session, failure},
        wave::{Books, Move},
    },
};

/// For each namespace that has ZDBs, the generation of each by UID.
pub struct ZdbGenerations(HashMap<Arc<str>, BTreeMap<Uid, i64>>);

impl ZdbGenerations {
    /// The view's. Take it before matching pods: a later live read that equals it then shows that the match was current.
    pub fn from_view(session: &Session) -> Self {
        let mut namespaces = HashMap::<_, BTreeMap<_, _>>::default();
        for zdb in session.view.budgets().iter().map(|tracked| tracked.zdb()) {
            namespaces.entry(zdb.namespace.clone()).or_default().insert(zdb.uid.clone(), zdb.generation);
        }
        Self(namespaces)
    }
}

/// Returns the pods of `wave` that were chosen from stale inputs, by UID, each with a message that names the input.
///
/// `books` must hold a live count of each ZDB that `wave` charges.
pub async fn find_stale_pods(
    session: &Session,
    wave: &[Move],
    books: &Books,
    cached: &ZdbGenerations,
) -> Result<HashMap<Uid, String>> {
    let moves = || wave.iter().filter(|taken| !taken.target.pod().is_leaving());
    let namespaces = moves().map(|taken| &taken.target.namespace).collect();
    // A pod's labels matter only where a ZDB could select them.
    let selectable = || moves().filter(|taken| cached.0.contains_key(&taken.target.namespace));
    let locations = selectable().map(|taken| (&*taken.target.namespace, &*taken.target.node)).collect();
    let (live, versions) =
        try_join(read_zdb_generations(session, namespaces), read_pod_versions(session, locations)).await?;

    let find_stale_input = |Move { target, charges, .. }: &Move| {
        let (namespace, pod) = (&target.namespace, target.pod());
        if live.0.get(namespace) != cached.0.get(namespace) {
            Some(format!("a ZDB in namespace {namespace}"))
        } else if cached.0.contains_key(namespace) && versions.get(&pod.uid) != Some(&pod.version) {
            Some(format!("pod {}", target.named()))
        } else {
            let is_current =
                charges.iter().all(|(zdb, member, _)| books[zdb].scope.members().any(|live| live == member));
            (!is_current).then(|| format!("pod {} or node {}", target.named(), target.node))
        }
    };
    let stale = moves().filter_map(|taken| Some((taken.target.pod().uid.clone(), find_stale_input(taken)?)));
    Ok(stale
        .map(|(uid, input)| (uid, format!("{input} has changed, and the watch has not reported it yet.")))
        .collect())
}

async fn read_zdb_generations(session: &Session, namespaces: BTreeSet<&Arc<str>>) -> Result<ZdbGenerations> {
    let read = async |namespace: &Arc<str>| {
        let zdbs = session.view.read_budget_versions(namespace).await?;
        anyhow::Ok((namespace.clone(), zdbs.into_iter().map(|zdb| (zdb.uid.into(), zdb.generation)).collect()))
    };
    let mut all: HashMap<_, BTreeMap<_, _>> =
        stream::iter(namespaces).map(read).buffer_unordered(AT_ONCE).try_collect().await?;
    all.retain(|_, zdbs| !zdbs.is_empty());
    Ok(ZdbGenerations(all))
}

/// The `resourceVersion` of each pod in `locations`, which are pairs of a namespace and a node.
async fn read_pod_versions(session: &Session, locations: BTreeSet<(&str, &str)>) -> Result<HashMap<Uid, u64>> {
    let list = async |(namespace, node): (&str, &str)| {
        let api = Api::<Pod>::namespaced(session.client.clone(), namespace);
        let list = api.list_metadata(&ListParams::default().fields(&format!("spec.nodeName={node}"))).await;
        list.map_err(failure).with_context(|| format!("cannot list the pods of node {node}"))
    };
    let lists: Vec<_> = stream::iter(locations).map(list).buffer_unordered(AT_ONCE).try_collect().await?;
    let metadata = lists.into_iter().flatten().map(|pod| pod.metadata);
    Ok(metadata.filter_map(|pod| Some((pod.uid?.into(), pod.resource_version?.parse().ok()?))).collect())
}
