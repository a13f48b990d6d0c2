//! Nodes' labels, and which nodes are under repair.
//!
//! A node stays for as long as a pod refers to it, so that the pod keeps its zone when the Node object goes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;

use super::{
    informer::{Epoch, Event},
    labels::{Labels, Word},
    objects::{NodeObject, Repairs},
};
use crate::api::names::Zone;

pub(super) struct Node {
    pub name: Arc<str>,
    labels: RwLock<Labels>,
    repairing: AtomicBool,
    /// There is no Node object.
    gone: AtomicBool,
}

impl Node {
    pub fn new(name: Arc<str>, labels: Labels, repairing: bool, gone: bool) -> Arc<Self> {
        Arc::new(Self { name, labels: labels.into(), repairing: repairing.into(), gone: gone.into() })
    }

    pub fn labels(&self) -> Labels {
        self.labels.read().clone()
    }

    pub fn zone(&self, topology_key: &str) -> Option<Zone> {
        self.labels.read().get(topology_key).filter(|zone| !zone.is_empty()).map(Zone::from)
    }

    pub fn is_repairing(&self) -> bool {
        self.repairing.load(Ordering::Acquire)
    }

    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Acquire)
    }
}

struct Slot {
    node: Arc<Node>,
    /// `None` when there is no Node object.
    epoch: Option<Epoch>,
    /// How many pods each namespace has on it.
    tenants: Vec<(Word, u32)>,
}

impl Slot {
    fn is_needed(&self) -> bool {
        self.epoch.is_some() || !self.tenants.is_empty()
    }

    /// Records the list in which the Node object was last seen, or with `None` that there is no such object.
    fn set_epoch(&mut self, epoch: Option<Epoch>, affected: &mut Affected) {
        if std::mem::replace(&mut self.epoch, epoch).is_some() != epoch.is_some() {
            self.node.gone.store(epoch.is_none(), Ordering::Release);
            self.affect(affected);
        }
    }

    fn affect(&self, affected: &mut Affected) {
        for (namespace, _) in &self.tenants {
            affected.entry(namespace.clone()).or_default().insert(self.node.name.clone());
        }
    }
}

/// For each namespace, the changed nodes that it has pods on.
pub(super) type Affected = HashMap<Word, HashSet<Arc<str>>>;

#[derive(Default)]
pub(super) struct Nodes {
    slots: HashMap<Arc<str>, Slot>,
    checks: HashMap<String, (Vec<String>, Epoch)>,
    repairing: HashSet<String>,
}

impl Nodes {
    pub fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.slots.get(name).map(|slot| slot.node.clone())
    }

    /// The name and labels of each that has a Node object.
    pub fn all(&self) -> Vec<(Arc<str>, Labels)> {
        let present = self.slots.values().filter(|slot| slot.epoch.is_some());
        present.map(|slot| (slot.node.name.clone(), slot.node.labels())).collect()
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// Counts one more pod of `namespace` on the node.
    pub fn acquire(&mut self, name: &Arc<str>, namespace: &str) -> Arc<Node> {
        let slot = self.slot(name.clone());
        match slot.tenants.iter_mut().find(|(tenant, _)| **tenant == namespace) {
            Some((_, pods)) => *pods += 1,
            None => slot.tenants.push((Word::new(namespace.into()), 1)),
        }
        slot.node.clone()
    }

    pub fn release(&mut self, name: &str, namespace: &str) {
        self.update(name, |slot| {
            slot.tenants.retain_mut(|(tenant, pods)| {
                *pods -= u32::from(**tenant == namespace);
                *pods > 0
            });
        });
    }

    pub fn on_node(&mut self, event: Event<NodeObject>) -> Affected {
        let mut affected = Affected::default();
        match event {
            Event::Apply(NodeObject { name, labels }, epoch) => {
                let slot = self.slot(name.as_str().into());
                slot.set_epoch(Some(epoch), &mut affected);
                if *slot.node.labels.read() != labels {
                    *slot.node.labels.write() = labels;
                    slot.affect(&mut affected);
                }
            }
            Event::Delete(key) => self.update(&key.name, |slot| slot.set_epoch(None, &mut affected)),
            Event::Sweep(epoch) => self.slots.retain(|_, slot| {
                slot.set_epoch(slot.epoch.filter(|seen| *seen == epoch), &mut affected);
                slot.is_needed()
            }),
            Event::Health(_) => {}
        }
        affected
    }

    pub fn on_repairs(&mut self, event: Event<Repairs>) -> Affected {
        match event {
            Event::Apply(repairs, epoch) => drop(self.checks.insert(repairs.check, (repairs.nodes, epoch))),
            Event::Delete(key) => drop(self.checks.remove(&key.name)),
            Event::Sweep(epoch) => self.checks.retain(|_, (_, seen)| *seen == epoch),
            Event::Health(_) => {}
        }
        let repairing: HashSet<_> = self.checks.values().flat_map(|(nodes, _)| nodes).cloned().collect();
        let mut affected = Affected::default();
        for name in repairing.symmetric_difference(&self.repairing) {
            if let Some(slot) = self.slots.get(name.as_str()) {
                slot.node.repairing.store(repairing.contains(name), Ordering::Release);
                slot.affect(&mut affected);
            }
        }
        self.repairing = repairing;
        affected
    }

    fn slot(&mut self, name: Arc<str>) -> &mut Slot {
        self.slots.entry(name).or_insert_with_key(|name| {
            let node = Node::new(name.clone(), Labels::default(), self.repairing.contains(&**name), true);
            Slot { node, epoch: None, tenants: Vec::new() }
        })
    }

    fn update(&mut self, name: &str, change: impl FnOnce(&mut Slot)) {
        let Some(slot) = self.slots.get_mut(name) else { return };
        change(slot);
        if !slot.is_needed() {
            self.slots.remove(name);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }
}
