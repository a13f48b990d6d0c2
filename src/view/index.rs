//! One namespace's pods, owners and budgets, and what each event does to them.
//!
//! A pod's event costs the same whatever the namespace holds, and marks only the budgets that have the pod in scope.
//! Only a ZDB's new selector or a changed node walks the namespace's pods.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use foldhash::{HashMap, HashSet};

use super::{
    Subject,
    families::{Entry, Families, PodState},
    informer::Epoch,
    labels::{AllLabels, Selector, Selectors},
    nodes::Node,
    objects::{PdbObject, PodObject},
    owners::{OwnerState, kind_of},
    tracked::Tracked,
};
use crate::{
    api::names::Uid,
    budget::{Pdb, Pod, RECREATION_TIMEOUT, Zdb},
};

#[derive(Default)]
pub(super) struct Index {
    pub pods: HashSet<Entry>,
    pub families: Families,
    pub zdbs: Selectors<Arc<Tracked>>,
    zdb_epochs: HashMap<Arc<str>, Epoch>,
    pub pdbs: Selectors<(Arc<Pdb>, Epoch)>,
    /// Expired ones are dropped when a ZDB is next created or deleted.
    tombstones: Vec<Tombstone>,
}

/// A deleted ZDB whose name has not been taken again.
struct Tombstone {
    zdb: Arc<Zdb>,
    selector: Selector,
    expires: Instant,
}

impl Index {
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.families.by_owner.is_empty() && self.zdbs.is_empty() && self.pdbs.is_empty()
    }

    pub fn subject(&self, pod: Arc<Pod>, labels: AllLabels, node: Option<&Node>) -> Subject {
        let mut pdbs: Vec<_> = self.pdbs.matching(labels).map(|(pdb, _)| pdb.clone()).collect();
        pdbs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let zone = |budget: &Tracked| node?.zone(&budget.zdb().topology_key);
        let mut budgets: Vec<_> = self.zdbs.matching(labels).map(|budget| (budget.clone(), zone(budget))).collect();
        budgets.sort_unstable_by(|a, b| a.0.name().cmp(b.0.name()));
        let (repairing, node_gone) = (node.is_some_and(Node::is_repairing), node.is_some_and(Node::is_gone));
        let tombstones = self.tombstones.iter().filter(|it| Instant::now() < it.expires && it.selector.matches(labels));
        let deleted_budgets = tombstones.map(|it| it.zdb.clone()).collect();
        Subject { pod, repairing, node_gone, pdbs, budgets, deleted_budgets }
    }

    /// `acquire` is called only for a pod that is new on its node. Returns the node that the name has left.
    pub fn apply_pod(
        &mut self,
        PodObject { mut pod, labels, .. }: PodObject,
        acquire: impl FnOnce(&Arc<str>) -> Option<Arc<Node>>,
        epoch: Epoch,
    ) -> Option<Arc<Node>> {
        let old = self.pods.get(pod.name.as_str()).cloned();
        let (node, left) = match old.as_ref().and_then(|old| old.node.clone()) {
            Some(node) if pod.node.as_ref() == Some(&node.name) => (Some(node), None),
            left => (pod.node.as_ref().and_then(acquire), left),
        };
        if let Some(node) = &node {
            pod.node = Some(node.name.clone());
        }
        if let Some(owner) = &mut pod.owner {
            let family = self.families.entry(owner);
            share(owner, &mut family.id);
            share(&mut pod.revision, &mut family.revision);
        }
        let new = PodState::new(pod, labels, node, epoch);
        let is_same = |old: &Entry| {
            old.labels() == new.labels() && *old.pod == Pod { version: old.pod.version, ..Pod::clone(&new.pod) }
        };
        let is_news = !old.as_ref().is_some_and(is_same);
        if let Some(old) = old.as_ref().filter(|old| !is_news && old.pod.version == new.pod.version) {
            old.epoch.store(epoch, Relaxed);
            return left;
        }
        let new = Entry(new.into());
        let keeps_its_ties =
            old.as_ref().is_some_and(|old| old.pod.owner == new.pod.owner && old.labels() == new.labels());
        match new.pod.owner.as_ref().filter(|_| keeps_its_ties) {
            Some(owner) => {
                self.families.entry(owner).pods.replace(new.clone());
                if is_news {
                    self.mark_pod(&new);
                }
                self.pods.replace(new);
            }
            None => self.replace_pod(old.as_ref(), Some(new), is_news),
        }
        left
    }

    /// Returns the node that it was on.
    pub fn delete_pod(&mut self, name: &str) -> Option<Arc<Node>> {
        let old = self.pods.get(name)?.clone();
        self.replace_pod(Some(&old), None, true);
        old.node.clone()
    }

    /// Returns the node of each pod that was dropped.
    pub fn sweep_pods(&mut self, epoch: Epoch) -> Vec<Arc<Node>> {
        let stale: Vec<_> = self.pods.iter().filter(|entry| entry.epoch.load(Relaxed) != epoch).cloned().collect();
        stale.iter().filter_map(|entry| self.delete_pod(&entry.pod.name)).collect()
    }

    fn replace_pod(&mut self, old: Option<&Entry>, new: Option<Entry>, is_news: bool) {
        if let Some(old) = old {
            if is_news {
                self.mark_pod(old);
            }
            self.pods.remove(old);
            if let Some(owner) = &old.pod.owner {
                self.families.entry(owner).pods.remove(old);
            }
            self.zdbs.matching(old.labels()).for_each(|budget| self.families.untie_pod(budget, old));
        }
        if let Some(new) = new {
            if let Some(owner) = &new.pod.owner {
                self.families.entry(owner).pods.insert(new.clone());
            }
            self.zdbs.matching(new.labels()).for_each(|budget| self.families.tie_pod(budget, &new));
            if is_news {
                self.mark_pod(&new);
            }
            self.pods.insert(new);
        }
        if let Some(owner) = old.and_then(|old| old.pod.owner.as_ref()) {
            self.families.prune(&owner.uid);
        }
    }

    fn mark_pod(&self, entry: &Entry) {
        match &entry.pod.owner {
            Some(owner) => self.families.mark(&owner.uid),
            None => self.zdbs.matching(entry.labels()).for_each(|budget| budget.mark()),
        }
    }

    pub fn mark_pods_on(&self, nodes: &HashSet<Arc<str>>) {
        if !self.zdbs.is_empty() {
            let is_there = |entry: &&Entry| entry.node.as_ref().is_some_and(|node| nodes.contains(&node.name));
            self.pods.iter().filter(is_there).for_each(|entry| self.mark_pod(entry));
        }
    }

    /// The owner stays until it is deleted or pruned.
    pub fn apply_owner(&mut self, state: OwnerState, epoch: Epoch) {
        let uid = state.owner.id.uid.clone();
        self.families.entry(&Arc::new(state.owner.id.clone())).epoch = epoch;
        self.replace_owner(&uid, Some(state));
    }

    pub fn delete_owner(&mut self, uid: &Uid) {
        self.replace_owner(uid, None);
        self.families.prune(uid);
    }

    pub fn sweep_owners(&mut self, kind: usize, epoch: Epoch) {
        let stale = self.families.by_owner.iter().filter(|(_, family)| {
            family.epoch != epoch && family.state.as_ref().is_some_and(|state| kind_of(&state.owner.id) == Some(kind))
        });
        let stale: Vec<_> = stale.map(|(uid, _)| uid.clone()).collect();
        stale.iter().for_each(|uid| self.delete_owner(uid));
    }

    fn replace_owner(&mut self, uid: &Uid, new: Option<OwnerState>) {
        let Some(family) = self.families.by_owner.get(uid).filter(|family| family.state != new) else { return };
        let (id, old) = (family.id.clone(), family.state.clone());
        self.families.mark(uid);
        if let Some(old) = &old {
            let budgets = old.template.iter().flat_map(|template| self.zdbs.matching(template));
            budgets.for_each(|budget| self.families.untie(budget, uid));
            if let Some(parent) = &old.parent {
                self.families.entry(parent).children.retain(|child| child != uid);
            }
        }
        if let Some(new) = &new {
            let budgets = new.template.iter().flat_map(|template| self.zdbs.matching(template));
            budgets.for_each(|budget| self.families.tie(budget, &id));
            if let Some(parent) = &new.parent {
                self.families.entry(parent).children.push(uid.clone());
            }
        }
        self.families.entry(&id).state = new;
        self.families.mark(uid);
        if let Some(parent) = old.and_then(|old| old.parent) {
            self.families.prune(&parent.uid);
        }
    }

    /// Returns its handle if it is new.
    pub fn apply_zdb(&mut self, zdb: Zdb, epoch: Epoch) -> Option<Arc<Tracked>> {
        let zdb = Arc::new(zdb);
        let known = self.zdbs.get(&zdb.name).map(|entry| entry.value.clone()).filter(|old| *old.uid() == zdb.uid);
        let Some(budget) = known else {
            self.delete_zdb(&zdb.name);
            self.tombstones.retain(|it| it.zdb.name != zdb.name);
            self.zdb_epochs.insert(zdb.name.clone(), epoch);
            let budget = Tracked::new(zdb.clone());
            self.select(&budget, &zdb);
            budget.mark();
            return Some(budget);
        };
        self.zdb_epochs.insert(zdb.name.clone(), epoch);
        let old = budget.zdb();
        if old == zdb {
            return None;
        }
        let untied = if old.selector == zdb.selector {
            self.tie_named(&budget, &zdb);
            let named = old.named_owners().map(|owner| owner.uid.clone());
            named.inspect(|owner| self.families.untie(&budget, owner)).collect()
        } else {
            let untied = self.families.untie_all(&budget);
            self.select(&budget, &zdb);
            untied
        };
        untied.iter().for_each(|owner| self.families.prune(owner));
        budget.replace(zdb);
        None
    }

    /// Files a budget under its selector, and makes all its ties.
    fn select(&mut self, budget: &Arc<Tracked>, zdb: &Zdb) {
        let selector = Selector::new(zdb.selector.as_ref());
        let covered = self.pods.iter().filter(|entry| selector.matches(entry.labels()));
        covered.for_each(|entry| self.families.tie_pod(budget, entry));
        let by_template: Vec<_> = self.templates_matching(&selector).map(|family| family.id.clone()).collect();
        by_template.iter().for_each(|owner| self.families.tie(budget, owner));
        self.tie_named(budget, zdb);
        self.zdbs.insert(&zdb.name, selector, budget.clone());
    }

    fn tie_named(&mut self, budget: &Arc<Tracked>, zdb: &Zdb) {
        zdb.named_owners().for_each(|owner| self.families.tie(budget, &Arc::new(owner.clone())));
    }

    pub fn delete_zdb(&mut self, name: &str) {
        let now = Instant::now();
        self.tombstones.retain(|it| now < it.expires);
        let Some(entry) = self.zdbs.remove(name) else { return };
        self.zdb_epochs.remove(name);
        self.families.untie_all(&entry.value).iter().for_each(|owner| self.families.prune(owner));
        entry.value.end();
        let (zdb, expires) = (entry.value.zdb(), now + RECREATION_TIMEOUT);
        self.tombstones.extend((!zdb.dry_run).then_some(Tombstone { zdb, selector: entry.selector.clone(), expires }));
    }

    pub fn sweep_zdbs(&mut self, epoch: Epoch) {
        let stale: Vec<_> = self.zdb_epochs.extract_if(|_, seen| *seen != epoch).collect();
        stale.iter().for_each(|(name, _)| self.delete_zdb(name));
    }

    pub fn apply_pdb(&mut self, PdbObject { pdb, selector, .. }: PdbObject, epoch: Epoch) {
        self.pdbs.insert(&pdb.name.clone(), selector, (Arc::new(pdb), epoch));
    }

    pub fn sweep_pdbs(&mut self, epoch: Epoch) {
        let stale: Vec<_> = self.pdbs.values().filter(|(_, seen)| *seen != epoch).cloned().collect();
        stale.iter().for_each(|(pdb, _)| drop(self.pdbs.remove(&pdb.name)));
    }
}

/// Makes two handles point at one allocation: the kept one if they are equal, else the new one.
fn share<T: Clone + PartialEq>(new: &mut T, kept: &mut T) {
    if new == kept { new.clone_from(kept) } else { kept.clone_from(new) }
}
