//! Pods grouped under their direct owners, and the ties between those groups and budgets.
//!
//! A budget is tied to a family once for each covered pod, for a covered template, and for each mention in its
//! status. Both ends of a tie are kept here, so that they cannot disagree.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::{Arc, atomic::AtomicU32},
};

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};

use super::{
    informer::Epoch,
    labels::{AllLabels, Few, Labels},
    nodes::Node,
    owners::OwnerState,
    tracked::Tracked,
};
use crate::{
    api::names::{OwnerRef, Uid},
    budget::Pod,
};

pub(super) struct PodState {
    pub pod: Arc<Pod>,
    stored: Labels,
    has_name_label: bool,
    pub node: Option<Arc<Node>>,
    pub epoch: AtomicU32,
}

impl PodState {
    pub fn new(pod: Pod, mut labels: Labels, node: Option<Arc<Node>>, epoch: Epoch) -> Self {
        let has_name_label = labels.take_pod_name(&pod.name);
        Self { pod: Arc::new(pod), stored: labels, has_name_label, node, epoch: epoch.into() }
    }

    pub fn labels(&self) -> AllLabels<'_> {
        AllLabels { stored: &self.stored, pod_name: self.has_name_label.then_some(&self.pod.name) }
    }
}

/// A pod in a set, where its name is its key.
#[derive(Clone)]
pub(super) struct Entry(pub Arc<PodState>);

impl Deref for Entry {
    type Target = PodState;
    fn deref(&self) -> &PodState {
        &self.0
    }
}

impl Borrow<str> for Entry {
    fn borrow(&self) -> &str {
        &self.pod.name
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.pod.name.as_str().hash(state);
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.pod.name == other.pod.name
    }
}

impl Eq for Entry {}

/// An owner and the pods that it controls directly.
pub(super) struct Family {
    /// As it was last referred to.
    pub id: Arc<OwnerRef>,
    /// That of the last pod to change, for the next to share.
    pub revision: Option<Arc<CompactString>>,
    /// `None` while the owner is absent or unread.
    pub state: Option<OwnerState>,
    pub epoch: Epoch,
    pub pods: HashSet<Entry>,
    /// A Deployment's ReplicaSets.
    pub children: Vec<Uid>,
    budgets: Few<Arc<Tracked>>,
}

/// What one budget is tied to.
#[derive(Default)]
pub(super) struct Ties {
    pub families: HashMap<Uid, u32>,
    /// Covered pods that have no owner.
    pub loose: HashSet<Entry>,
}

#[derive(Default)]
pub(super) struct Families {
    pub by_owner: HashMap<Uid, Family>,
    pub ties: HashMap<Uid, Ties>,
}

impl Families {
    pub fn entry(&mut self, id: &Arc<OwnerRef>) -> &mut Family {
        self.by_owner.entry(id.uid.clone()).or_insert_with(|| Family {
            id: id.clone(),
            revision: None,
            state: None,
            epoch: 0,
            pods: <_>::default(),
            children: Vec::new(),
            budgets: Few::new(),
        })
    }

    pub fn ties_of(&mut self, budget: &Tracked) -> &mut Ties {
        self.ties.entry(budget.uid().clone()).or_default()
    }

    pub fn tie(&mut self, budget: &Arc<Tracked>, id: &Arc<OwnerRef>) {
        let count = self.ties_of(budget).families.entry(id.uid.clone()).or_default();
        *count += 1;
        if *count == 1 {
            self.entry(id).budgets.push(budget.clone());
        }
    }

    pub fn untie(&mut self, budget: &Arc<Tracked>, owner: &Uid) {
        let families = &mut self.ties_of(budget).families;
        match families.get_mut(owner) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                families.remove(owner);
                self.forget(budget, owner);
            }
        }
    }

    pub fn tie_pod(&mut self, budget: &Arc<Tracked>, entry: &Entry) {
        match &entry.pod.owner {
            Some(owner) => self.tie(budget, owner),
            None => drop(self.ties_of(budget).loose.replace(entry.clone())),
        }
    }

    pub fn untie_pod(&mut self, budget: &Arc<Tracked>, entry: &Entry) {
        match &entry.pod.owner {
            Some(owner) => self.untie(budget, &owner.uid),
            None => drop(self.ties_of(budget).loose.remove(entry)),
        }
    }

    /// Returns the owners that it was tied to, for pruning.
    pub fn untie_all(&mut self, budget: &Arc<Tracked>) -> Vec<Uid> {
        let owners: Vec<_> = self.ties.remove(budget.uid()).unwrap_or_default().families.into_keys().collect();
        owners.iter().for_each(|owner| self.forget(budget, owner));
        owners
    }

    fn forget(&mut self, budget: &Arc<Tracked>, owner: &Uid) {
        if let Some(family) = self.by_owner.get_mut(owner) {
            family.budgets.retain(|other| !Arc::ptr_eq(other, budget));
        }
    }

    /// Drops a family that nothing needs. No event tells of a polled owner's end, so having been read is no need.
    pub fn prune(&mut self, owner: &Uid) {
        let is_idle = |family: &Family| {
            let is_watched = family.state.as_ref().is_some_and(|state| !state.owner.polled);
            !is_watched && family.pods.is_empty() && family.children.is_empty() && family.budgets.is_empty()
        };
        if self.by_owner.get(owner).is_some_and(is_idle) {
            self.by_owner.remove(owner);
        }
    }

    /// The family that stands for this one.
    pub fn top(&self, owner: &Uid) -> Option<&Family> {
        let family = self.by_owner.get(owner)?;
        let parent = family.state.as_ref().and_then(|state| state.parent.as_ref());
        parent.and_then(|parent| self.by_owner.get(&parent.uid)).or(Some(family))
    }

    /// `top`, and those that it stands for.
    pub fn under<'a>(&'a self, top: &'a Family) -> impl Iterator<Item = &'a Family> {
        std::iter::once(top).chain(top.children.iter().filter_map(|child| self.by_owner.get(child)))
    }

    /// Marks each budget that has this owner in its scope.
    pub fn mark(&self, owner: &Uid) {
        let families = self.top(owner).into_iter().flat_map(|top| self.under(top));
        families.flat_map(|family| &family.budgets).for_each(|budget| budget.mark());
    }
}
