//! All that the view holds in memory: events in, records out, and no I/O.
//!
//! Locks are taken in this order: `subscribers`, a shard of `namespaces`, an index, `nodes`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use compact_str::CompactString;
use dashmap::DashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, watch};

use super::{
    Subject,
    index::Index,
    informer::{Event, Health},
    nodes::{Affected, Node, Nodes},
    objects::{NodeObject, PdbObject, PodObject, Repairs},
    owners::{KINDS, OwnerObject, kind_of},
    tracked::Tracked,
};
use crate::{
    api::names::OwnerRef,
    budget::{Pdb, Scope, Zdb},
};

#[derive(Default)]
struct Namespace {
    index: RwLock<Index>,
    changes: watch::Sender<()>,
}

impl Namespace {
    fn is_idle(&self) -> bool {
        self.index.read().is_empty() && self.changes.is_closed()
    }

    fn touch(&self) {
        // It fails only when nobody listens.
        let _ = self.changes.send(());
    }
}

#[derive(Default)]
pub struct Cache {
    namespaces: DashMap<CompactString, Namespace, foldhash::fast::RandomState>,
    pub(super) nodes: Mutex<Nodes>,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Arc<Tracked>>>>,
    /// Which of the optional kinds in [`KINDS`] are being watched.
    served: [AtomicBool; KINDS.len()],
}

/// Reading.
impl Cache {
    /// A pod, with the budgets that cover it.
    pub fn subject(&self, namespace: &str, pod: &str) -> Option<Subject> {
        self.read(namespace, |index| {
            index.pods.get(pod).map(|entry| index.subject(entry.pod.clone(), entry.labels(), entry.node.as_deref()))
        })
    }

    /// `zdb` need not be the view's. If its selector is not either, this walks the whole namespace.
    pub fn scope(&self, zdb: &Zdb) -> Scope {
        self.read(&zdb.namespace, |index| index.reach(zdb, &[]).scope(|owner| self.is_watched(owner)))
    }

    pub fn budget(&self, namespace: &str, name: &str) -> Option<Arc<Tracked>> {
        self.read(namespace, |index| index.zdbs.get(name).map(|entry| entry.value.clone()))
    }

    pub fn pdb(&self, namespace: &str, name: &str) -> Option<Arc<Pdb>> {
        self.read(namespace, |index| index.pdbs.get(name).map(|entry| entry.value.0.clone()))
    }

    pub fn budgets(&self) -> Vec<Arc<Tracked>> {
        let mut budgets = Vec::new();
        self.namespaces.iter().for_each(|namespace| budgets.extend(namespace.index.read().zdbs.values().cloned()));
        budgets
    }

    /// Each budget that there is, then each new one.
    pub fn new_budgets(&self) -> mpsc::UnboundedReceiver<Arc<Tracked>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut subscribers = self.subscribers.lock();
        self.budgets().into_iter().for_each(|budget| drop(sender.send(budget)));
        subscribers.push(sender);
        receiver
    }

    /// Tells of each change to a pod, owner, PDB or ZDB in the namespace.
    pub fn changes(&self, namespace: &str) -> watch::Receiver<()> {
        self.namespaces.entry(namespace.into()).or_default().changes.subscribe()
    }

    /// Wakes those who follow the namespace's [`changes`](Self::changes).
    pub fn touch(&self, namespace: &str) {
        if let Some(namespace) = self.namespaces.get(namespace) {
            namespace.touch();
        }
    }

    pub(super) fn is_watched(&self, owner: &OwnerRef) -> bool {
        kind_of(owner).is_some_and(|kind| !KINDS[kind].source.optional || self.served[kind].load(Ordering::Acquire))
    }

    pub(super) fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.lock().get(name)
    }

    pub(super) fn read<T>(&self, namespace: &str, read: impl FnOnce(&Index) -> T) -> T {
        match self.namespaces.get(namespace) {
            Some(namespace) => read(&namespace.index.read()),
            None => read(&Index::default()),
        }
    }
}

/// Writing.
impl Cache {
    pub fn on_pod(&self, event: Event<PodObject>) {
        match event {
            Event::Apply(object, epoch) => {
                let namespace = object.namespace.clone();
                let acquire = |node: &Arc<str>| Some(self.nodes.lock().acquire(node, &namespace));
                self.release(&namespace, self.write(&namespace, |index| index.apply_pod(object, acquire, epoch)));
            }
            Event::Delete(key) => {
                self.release(&key.namespace, self.write(&key.namespace, |index| index.delete_pod(&key.name)));
            }
            Event::Sweep(epoch) => {
                for namespace in self.names() {
                    self.release(&namespace, self.write(&namespace, |index| index.sweep_pods(epoch)));
                }
            }
            Event::Health(_) => {}
        }
    }

    /// `kind` is a position in [`KINDS`].
    pub fn on_owner(&self, kind: usize, event: Event<OwnerObject>) {
        match event {
            Event::Apply(object, epoch) => {
                self.write(&object.namespace, |index| index.apply_owner(object.state, epoch));
            }
            Event::Delete(key) => self.write(&key.namespace, |index| index.delete_owner(&key.uid.into())),
            Event::Sweep(epoch) => self.write_all(|index| index.sweep_owners(kind, epoch)),
            Event::Health(Health::Broken(_)) => {}
            Event::Health(health) => {
                self.served[kind].store(health == Health::Live, Ordering::Release);
                if KINDS[kind].source.optional {
                    self.mark_all();
                }
            }
        }
    }

    pub fn on_zdb(&self, event: Event<Zdb>) {
        match event {
            Event::Apply(zdb, epoch) => {
                let mut subscribers = self.subscribers.lock();
                if let Some(new) = self.write(&zdb.namespace.clone(), |index| index.apply_zdb(zdb, epoch)) {
                    subscribers.retain(|subscriber| subscriber.send(new.clone()).is_ok());
                }
            }
            Event::Delete(key) => self.write(&key.namespace, |index| index.delete_zdb(&key.name)),
            Event::Sweep(epoch) => self.write_all(|index| index.sweep_zdbs(epoch)),
            Event::Health(_) => {}
        }
    }

    pub fn on_pdb(&self, event: Event<PdbObject>) {
        match event {
            Event::Apply(object, epoch) => {
                self.write(&object.namespace.clone(), |index| index.apply_pdb(object, epoch))
            }
            Event::Delete(key) => self.write(&key.namespace, |index| drop(index.pdbs.remove(&key.name))),
            Event::Sweep(epoch) => self.write_all(|index| index.sweep_pdbs(epoch)),
            Event::Health(_) => {}
        }
    }

    pub fn on_node(&self, event: Event<NodeObject>) {
        self.change_nodes(|nodes| nodes.on_node(event));
    }

    pub fn on_repairs(&self, event: Event<Repairs>) {
        self.change_nodes(|nodes| nodes.on_repairs(event));
    }

    pub(super) fn mark_all(&self) {
        for namespace in &self.namespaces {
            namespace.index.read().zdbs.values().for_each(|budget| budget.mark());
            namespace.touch();
        }
    }

    fn change_nodes(&self, change: impl FnOnce(&mut Nodes) -> Affected) {
        let affected = change(&mut self.nodes.lock());
        for (namespace, nodes) in affected {
            self.read(&namespace, |index| index.mark_pods_on(&nodes));
            self.touch(&namespace);
        }
    }

    fn release(&self, namespace: &str, nodes: impl IntoIterator<Item = Arc<Node>>) {
        nodes.into_iter().for_each(|node| self.nodes.lock().release(&node.name, namespace));
    }

    pub(super) fn write<T>(&self, name: &str, write: impl FnOnce(&mut Index) -> T) -> T {
        let namespace =
            self.namespaces.get(name).unwrap_or_else(|| self.namespaces.entry(name.into()).or_default().downgrade());
        let result = write(&mut namespace.index.write());
        namespace.touch();
        if namespace.is_idle() {
            drop(namespace);
            self.namespaces.remove_if(name, |_, namespace| namespace.is_idle());
        }
        result
    }

    fn write_all(&self, write: impl Fn(&mut Index)) {
        self.names().iter().for_each(|namespace| self.write(namespace, &write));
    }

    pub(super) fn names(&self) -> Vec<CompactString> {
        self.namespaces.iter().map(|namespace| namespace.key().clone()).collect()
    }
}

#[cfg(test)]
mod tests;
