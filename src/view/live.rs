//! Reads that go to the apiserver: to confirm what the view says, and for owners that it does not watch.
//!
//! The view only hints at what to read. A pod that a hint misses is counted as missing, never as available.

use std::sync::Arc;

use foldhash::HashSet;
use futures_util::{StreamExt, TryStreamExt, future::try_join, stream};
use k8s_openapi::{
    api::autoscaling::v1::Scale,
    apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList},
};
use prost::Message;
use serde::de::DeserializeOwned;

use super::{
    Subject, View,
    index::Index,
    informer::Source,
    labels::Labels,
    nodes::Node,
    objects::{PODS, PodObject, ZDBS, decode_zdb},
    owners::{Custom, KINDS, OwnerState, count, group_and_version, kind_of},
    proto,
    wire::{self, Cause, Error, Format},
};
use crate::{
    api::names::OwnerRef,
    budget::{Expects, Owner, Pod, Scope, Zdb},
};

pub(super) const READS_AT_ONCE: usize = 16;

/// Where a kind is served.
struct Served {
    collection: String,
    has_scale: bool,
}

/// A pod as the apiserver returned it, with its node.
#[derive(Clone)]
pub struct LivePod {
    pub pod: Arc<Pod>,
    labels: Labels,
    node: Option<Arc<Node>>,
}

/// One generation of one ZDB's spec.
#[derive(Clone, Debug)]
pub struct BudgetVersion {
    pub name: String,
    pub uid: String,
    pub generation: i64,
}

impl View {
    /// The pod as it is now. Its node is read too, if the view's copy would make a Ready pod count as down.
    pub async fn read_pod(&self, namespace: &str, name: &str) -> Result<Option<LivePod>, Error> {
        let object = PODS.get(&self.client, Some(namespace), name, PodObject::decode).await;
        let Some(PodObject { pod, labels, .. }) = object.map_err(|cause| cause.during("read the pod"))? else {
            return Ok(None);
        };
        let mut node = pod.node.as_ref().and_then(|name| self.node(name));
        let is_suspect = node.as_ref().is_none_or(|node| node.is_repairing() || node.is_gone());
        if let Some(name) = pod.node.as_ref().filter(|_| is_suspect && pod.ready) {
            node = self.read_nodes(&HashSet::from_iter([name.clone()])).await?.remove(name);
        }
        Ok(Some(LivePod { pod: pod.into(), labels, node }))
    }

    /// Matches `live` against the view's budgets.
    pub fn match_pod(&self, namespace: &str, live: &LivePod) -> Subject {
        self.read(namespace, |index| index.subject(live.pod.clone(), (&live.labels).into(), live.node.as_deref()))
    }

    /// [`read_pod`](Self::read_pod), then [`match_pod`](Self::match_pod).
    pub async fn read_subject(&self, namespace: &str, pod: &str) -> Result<Option<Subject>, Error> {
        Ok(self.read_pod(namespace, pod).await?.map(|live| self.match_pod(namespace, &live)))
    }

    /// The ZDBs that `namespace` holds now.
    pub async fn read_budget_versions(&self, namespace: &str) -> Result<Vec<BudgetVersion>, Error> {
        let mut versions = Vec::new();
        let push = |object| {
            let proto::Key { name, uid, generation, .. } =
                proto::Keyed::decode(object).map_err(|_| Cause::Undecodable)?.meta;
            versions.push(BudgetVersion { name, uid, generation });
            Ok(())
        };
        let listed =
            Source { format: Format::MetadataList, ..ZDBS }.list(&self.client, Some(namespace), "", push).await;
        listed.map(|_| versions).map_err(|cause| cause.during("list zonedisruptionbudgets"))
    }

    pub async fn read_zdb(&self, namespace: &str, name: &str) -> Result<Option<Zdb>, Error> {
        let zdb = ZDBS.get(&self.client, Some(namespace), name, decode_zdb).await;
        zdb.map_err(|cause| cause.during(format!("read zdb/{name}")))
    }

    /// The budget's scope, from reads of its pods, owners, nodes and node repairs that all begin after this call.
    pub async fn read_scope(&self, zdb: &Zdb) -> Result<Scope, Error> {
        let mut scope = self.read_workloads(zdb).await?;
        let names = scope.members().filter(|m| !m.pod.is_finished()).filter_map(|m| m.pod.node.clone()).collect();
        let nodes = self.read_nodes(&names).await?;
        for member in scope.workloads.iter_mut().flat_map(|workload| &mut workload.pods) {
            if let Some(node) = member.pod.node.as_ref().and_then(|name| nodes.get(name)) {
                member.zone = node.zone(&zdb.topology_key);
                (member.repairing, member.node_gone) = (node.is_repairing(), node.is_gone());
            }
        }
        Ok(scope)
    }

    /// The budget's pods and owners as they are now, on the view's nodes.
    async fn read_workloads(&self, zdb: &Zdb) -> Result<Scope, Error> {
        let namespace = &*zdb.namespace;
        let (tops, mut unread, query): (Vec<_>, Vec<_>, _) = self.read(namespace, |index| {
            let reach = index.reach(zdb, &[]);
            (reach.tops().cloned().collect(), reach.owners().cloned().collect(), reach.query())
        });
        let mut asked = HashSet::default();
        let (mut index, mut states) =
            try_join(self.read_pods(namespace, &query), self.read_owners(namespace, unread)).await?;
        loop {
            for state in states {
                asked.insert(state.owner.id.uid.clone());
                self.keep_polled(namespace, state.clone());
                index.apply_owner(state, 0);
            }
            unread = index.reach(zdb, &tops).tops().filter(|owner| !asked.contains(&owner.uid)).cloned().collect();
            if unread.is_empty() {
                return Ok(index.reach(zdb, &tops).scope(|_| false));
            }
            states = self.read_owners(namespace, unread).await?;
        }
    }

    /// Reads the scope's polled owners into the view. One that cannot be read becomes unreadable there.
    pub async fn poll_owners(&self, scope: &Scope, namespace: &str) {
        let owners = scope.workloads.iter().filter_map(|workload| workload.owner.clone());
        let polled: Vec<_> = owners.filter(|owner| owner.polled).collect();
        let poll = |owner: Arc<Owner>| async move {
            let state = self.read_owner(namespace, &owner.id).await;
            self.keep_polled(namespace, state.unwrap_or_else(|cause| self.unreadable(&owner.id, &cause)));
        };
        stream::iter(polled).for_each_concurrent(READS_AT_ONCE, poll).await;
    }

    fn keep_polled(&self, namespace: &str, mut state: OwnerState) {
        if !state.owner.polled {
            return;
        }
        self.write(namespace, |index| {
            let uid = state.owner.id.uid.clone();
            let known = index.families.by_owner.get(&uid).and_then(|family| family.state.as_ref());
            if let Expects::Unreadable(_) = state.owner.expects {
                // Its template may be all that keeps it in scope.
                state.template = known.and_then(|known| known.template.clone());
            }
            // A watch may have begun during the read, and knows better.
            if !self.is_watched(&state.owner.id) && known.is_none_or(|known| known.owner.polled) {
                index.apply_owner(state, 0);
                index.families.prune(&uid);
            }
        });
    }

    async fn read_pods(&self, namespace: &str, query: &str) -> Result<Index, Error> {
        let mut index = Index::default();
        let apply = |object| {
            let object = PodObject::decode(object).ok_or(Cause::Undecodable)?;
            index.apply_pod(object, |name| self.node(name), 0);
            Ok(())
        };
        let listed = PODS.list(&self.client, Some(namespace), query, apply).await;
        listed.map(|_| index).map_err(|cause| cause.during("list pods"))
    }

    async fn read_owners(&self, namespace: &str, owners: Vec<OwnerRef>) -> Result<Vec<OwnerState>, Error> {
        let read = |id: OwnerRef| async move {
            match self.read_owner(namespace, &id).await {
                Err(cause) if cause.code() == Some(403) => Ok(self.unreadable(&id, &cause)),
                state => state.map_err(|cause| cause.during(format!("read {id}"))),
            }
        };
        stream::iter(owners).map(read).buffer_unordered(READS_AT_ONCE).try_collect().await
    }

    async fn read_owner(&self, namespace: &str, id: &OwnerRef) -> Result<OwnerState, Cause> {
        let state = match kind_of(id).map(|kind| &KINDS[kind]) {
            Some(kind) => {
                let object =
                    kind.source.get(&self.client, Some(namespace), &id.name, |object| kind.decode(object)).await?;
                object.map(|object| object.state).filter(|state| state.owner.id.uid == id.uid)
            }
            None => self.read_custom(namespace, id).await?,
        };
        Ok(self.flag(state.unwrap_or_else(|| OwnerState::new(id.clone(), Expects::Nothing, None))))
    }

    fn unreadable(&self, id: &OwnerRef, cause: &Cause) -> OwnerState {
        self.flag(OwnerState::new(id.clone(), Expects::Unreadable(cause.to_string()), None))
    }

    fn flag(&self, mut state: OwnerState) -> OwnerState {
        Arc::make_mut(&mut state.owner).polled = !self.is_watched(&state.owner.id);
        state
    }

    /// `None` if it is gone.
    async fn read_custom(&self, namespace: &str, id: &OwnerRef) -> Result<Option<OwnerState>, Cause> {
        let Some(served) = self.discover(namespace, id).await? else { return Ok(None) };
        let path = wire::path([&*id.name]).map(|name| served.collection + &name);
        let object = self.get::<Custom>(path.clone()).await?;
        let Some(object) = object.filter(|object| object.metadata.uid == id.uid) else { return Ok(None) };
        let expects = if served.has_scale {
            let Some(scale) = self.get::<Scale>(path.map(|path| path + "/scale")).await? else { return Ok(None) };
            Expects::Count(scale.spec.and_then(|spec| spec.replicas).map_or(0, count))
        } else if object.is_finished() {
            Expects::Nothing
        } else {
            Expects::NoScale
        };
        Ok(Some(object.state(id.clone(), expects)))
    }

    /// `None` if no version of its group serves the kind.
    async fn discover(&self, namespace: &str, id: &OwnerRef) -> Result<Option<Served>, Cause> {
        let (group, version) = group_and_version(id);
        if let Some(served) = self.discover_in(version, namespace, id).await? {
            return Ok(Some(served));
        }
        // A reference outlives the version that it names.
        let group = self.get::<APIGroup>(wire::path(["apis", group])).await?;
        for other in group.into_iter().flat_map(|group| group.versions) {
            if let Some(served) = self.discover_in(&other.version, namespace, id).await? {
                return Ok(Some(served));
            }
        }
        Ok(None)
    }

    async fn discover_in(&self, version: &str, namespace: &str, id: &OwnerRef) -> Result<Option<Served>, Cause> {
        let group = group_and_version(id).0;
        let all = self.get::<APIResourceList>(wire::group_version(group, version)).await?.unwrap_or_default().resources;
        Ok(all.iter().find(|resource| resource.kind == id.kind && !resource.name.contains('/')).and_then(|resource| {
            let collection =
                wire::collection(group, version, resource.namespaced.then_some(namespace), &resource.name)?;
            let scale = format!("{}/scale", resource.name);
            Some(Served { collection, has_scale: all.iter().any(|resource| resource.name == scale) })
        }))
    }

    async fn get<T: DeserializeOwned>(&self, path: Option<String>) -> Result<Option<T>, Cause> {
        wire::get(&self.client, Format::Json, path, wire::json).await
    }
}
