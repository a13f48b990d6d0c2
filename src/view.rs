//! The cluster as zonegate sees it: informers, and slim records indexed by budget.
//!
//! The view may lag, but it knows when a watch is broken. It decides nothing.

mod browse;
mod cache;
mod families;
mod index;
pub mod informer;
pub mod kruise;
pub mod labels;
mod list;
mod live;
mod live_nodes;
mod nodes;
pub mod objects;
pub mod owners;
pub mod proto;
mod scope;
mod tracked;
mod wire;

use std::{ops::Deref, sync::Arc};

use arc_swap::ArcSwap;
use bytes::Bytes;
use kube::Client;
use tokio::sync::watch;

pub use self::{
    cache::Cache,
    live::{BudgetVersion, LivePod},
    tracked::Tracked,
    wire::{Cause, Error},
};
use self::{
    informer::{Event, Health, Source},
    objects::{HEALTH_CHECKS, NODES, NodeObject, PDBS, PODS, PdbObject, PodObject, Repairs, ZDBS, decode_zdb},
    owners::KINDS,
};
use crate::{
    api::names::Zone,
    budget::{Member, Pdb, Pod, Zdb},
};

/// Why a polled owner is unreadable until it is first read.
pub const UNREAD: &str = "it has not been read yet";

/// A pod, and what covers it.
#[derive(Clone, Debug)]
pub struct Subject {
    pub pod: Arc<Pod>,
    /// Its node is under repair.
    pub repairing: bool,
    /// Its node has no Node object.
    pub node_gone: bool,
    /// In name order.
    pub pdbs: Vec<Arc<Pdb>>,
    /// In name order, each with the pod's zone under its topology key.
    pub budgets: Vec<(Arc<Tracked>, Option<Zone>)>,
    /// The ZDBs that covered it until they were deleted, less than `RECREATION_TIMEOUT` ago.
    pub deleted_budgets: Box<[Arc<Zdb>]>,
}

impl Subject {
    /// The pod as a budget that covers it sees it, in its zone under that budget's topology key.
    pub fn member(&self, zone: Option<Zone>) -> Member {
        Member { pod: self.pod.clone(), zone, covered: true, repairing: self.repairing, node_gone: self.node_gone }
    }
}

/// How a watch's fault ends until its first list is in.
const UNLISTED: &str = "are not listed yet";

type Currency = Result<(), Arc<str>>;

/// A [`Cache`] that informers keep current, and the live reads that confirm it.
pub struct View {
    client: Client,
    cache: Cache,
    watches: watch::Sender<Vec<(&'static str, Currency)>>,
    /// The first fault in `watches`.
    current: ArcSwap<Currency>,
}

impl Deref for View {
    type Target = Cache;
    fn deref(&self) -> &Cache {
        &self.cache
    }
}

impl View {
    /// Spawns the informers, for one namespace or for all.
    pub fn start(client: Client, namespace: Option<String>) -> Arc<Self> {
        Self::start_tapped(client, namespace, |_| ())
    }

    /// [`start`](Self::start), with each version of each pod shown to `tap` before it is applied.
    pub fn start_tapped(
        client: Client,
        namespace: Option<String>,
        tap: impl Fn(&Bytes) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let sources = [ZDBS, NODES, PODS, PDBS, HEALTH_CHECKS].into_iter().chain(KINDS.iter().map(|kind| kind.source));
        let unlisted = |source: Source| (source.name, Err(format!("{} {UNLISTED}", source.name).into()));
        let watches: Vec<_> = sources.map(unlisted).collect();
        let current = ArcSwap::from_pointee(first_fault(&watches));
        let view = Arc::new(Self { client, cache: Cache::default(), watches: watch::Sender::new(watches), current });

        view.follow(ZDBS, &namespace, &[], decode_zdb, Cache::on_zdb);
        view.follow(PDBS, &namespace, &[], PdbObject::decode, Cache::on_pdb);
        view.follow(NODES, &None, &[], NodeObject::decode, Cache::on_node);
        view.follow(HEALTH_CHECKS, &None, &[], Repairs::decode, Cache::on_repairs);
        // A new ZDB or node walks the pods and owners that are there before it, so those come second.
        let decode = move |pod| {
            tap(&pod);
            PodObject::decode(pod)
        };
        view.follow(PODS, &namespace, &[ZDBS, NODES], decode, Cache::on_pod);
        for (position, kind) in KINDS.iter().enumerate() {
            let apply = move |cache: &Cache, event| cache.on_owner(position, event);
            view.follow(kind.source, &namespace, &[ZDBS], move |object| kind.decode(object), apply);
        }
        view
    }

    /// Fails, saying which watch and why, before the first sync and while a watch is broken.
    pub fn current(&self) -> Result<(), Arc<str>> {
        Currency::clone(&self.current.load())
    }

    /// Returns once the view is current.
    pub async fn synced(&self) {
        self.wait_for(|_| true).await;
    }

    /// [`synced`](Self::synced), but it gives up at the first fault.
    pub async fn first_sync(&self) -> Result<(), Arc<str>> {
        let mut watches = self.watches.subscribe();
        loop {
            let faults: Vec<_> =
                watches.borrow_and_update().iter().filter_map(|(_, state)| state.clone().err()).collect();
            if faults.is_empty() {
                return Ok(());
            }
            faults.into_iter().find(|fault| !fault.ends_with(UNLISTED)).map_or(Ok(()), Err)?;
            let _ = watches.changed().await;
        }
    }

    /// Each watched resource, and whether its watch is healthy.
    pub fn watches(&self) -> Vec<(&'static str, bool)> {
        self.watches.borrow().iter().map(|(name, state)| (*name, state.is_ok())).collect()
    }

    async fn wait_for(&self, is_wanted: impl Fn(&str) -> bool) {
        let mut watches = self.watches.subscribe();
        // The sender outlives this call, so it cannot fail.
        let _ = watches.wait_for(|all| all.iter().all(|(name, state)| state.is_ok() || !is_wanted(name))).await;
    }

    fn follow<T: 'static>(
        self: &Arc<Self>,
        source: Source,
        namespace: &Option<String>,
        after: &'static [Source],
        decode: impl Fn(Bytes) -> Option<T> + Send + Sync + 'static,
        apply: impl Fn(&Cache, Event<T>) + Send + Sync + 'static,
    ) {
        let (view, namespace) = (self.clone(), namespace.clone());
        tokio::spawn(async move {
            // Should the informer panic, the view must not go on looking current.
            let _stopped = Stopped(&view, source.name);
            view.wait_for(|name| after.iter().any(|first| first.name == name)).await;
            let sink = |event: Event<T>| {
                let state = match &event {
                    Event::Health(Health::Broken(why)) => Some(Err(why.clone())),
                    Event::Health(_) => Some(Ok(())),
                    _ => None,
                };
                apply(&view.cache, event);
                state.into_iter().for_each(|state| view.report(source.name, state));
            };
            informer::run(view.client.clone(), source, namespace, decode, sink).await;
        });
    }

    fn report(&self, resource: &str, state: Currency) {
        let mut turned = false;
        self.watches.send_modify(|watches| {
            watches.iter_mut().filter(|(name, _)| *name == resource).for_each(|watch| watch.1 = state.clone());
            let current = first_fault(watches);
            turned = current.is_ok() != self.current.swap(Arc::new(current)).is_ok();
        });
        if turned {
            self.mark_all();
        }
    }
}

fn first_fault(watches: &[(&str, Currency)]) -> Currency {
    watches.iter().try_for_each(|(_, state)| state.clone())
}

struct Stopped<'a>(&'a View, &'static str);

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        self.0.report(self.1, Err(format!("the watch of {} has stopped", self.1).into()));
    }
}
