//! Gathers one budget's [`Scope`] from a namespace's index, be that the watched one or one filled by live reads.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;

use super::{
    UNREAD,
    families::{Entry, Family},
    index::Index,
    labels::Selector,
};
use crate::{
    api::names::{OwnerRef, Uid},
    budget::{Expects, Member, Owner, Scope, Workload, Zdb},
};

/// What is in one budget's scope.
pub(super) struct Reach<'a> {
    index: &'a Index,
    zdb: &'a Zdb,
    selector: Cow<'a, Selector>,
    /// Top-level owners. One that is only named may have no family.
    tops: HashMap<&'a Uid, (&'a OwnerRef, Option<&'a Family>)>,
    loose: Vec<&'a Entry>,
}

impl Index {
    pub fn templates_matching(&self, selector: &Selector) -> impl Iterator<Item = &Family> {
        self.families.by_owner.values().filter(|family| {
            family.state.as_ref().and_then(|state| state.template.as_ref()).is_some_and(|t| selector.matches(t))
        })
    }

    /// The scope of `zdb`, widened by the owners in `also`.
    pub fn reach<'a>(&'a self, zdb: &'a Zdb, also: &'a [OwnerRef]) -> Reach<'a> {
        let tracked = self.zdbs.get(&zdb.name).map(|entry| (entry, entry.value.zdb()));
        let (selector, owners, loose): (_, Vec<&Uid>, _) = match tracked {
            Some((entry, seen)) if seen.selector == zdb.selector => {
                let ties = self.families.ties.get(&seen.uid);
                // Less the ties that come from the status in the view, which may be older than this one.
                let mut named = HashMap::<_, u32>::default();
                seen.named_owners().for_each(|owner| *named.entry(&owner.uid).or_default() += 1);
                let owners = ties.into_iter().flat_map(|ties| &ties.families);
                let owners = owners.filter(|(uid, count)| named.get(uid) != Some(count)).map(|(uid, _)| uid);
                let loose = ties.into_iter().flat_map(|ties| &ties.loose);
                (Cow::Borrowed(&entry.selector), owners.collect(), loose.collect())
            }
            _ => {
                let selector = Selector::new(zdb.selector.as_ref());
                let mut owners: Vec<_> = self.templates_matching(&selector).map(|family| &family.id.uid).collect();
                let mut loose = Vec::new();
                for entry in self.pods.iter().filter(|entry| selector.matches(entry.labels())) {
                    match &entry.pod.owner {
                        Some(owner) => owners.push(&owner.uid),
                        None => loose.push(entry),
                    }
                }
                (Cow::Owned(selector), owners, loose)
            }
        };
        let top = |uid| self.families.top(uid).map(|family| (&*family.id, Some(family)));
        let named = zdb.named_owners().chain(also).map(|owner| top(&owner.uid).unwrap_or((owner, None)));
        let tops = owners.into_iter().filter_map(top).chain(named).map(|top| (&top.0.uid, top)).collect();
        Reach { index: self, zdb, selector, tops, loose }
    }
}

impl Reach<'_> {
    pub fn scope(&self, is_watched: impl Fn(&OwnerRef) -> bool) -> Scope {
        let owned = self.tops.values().map(|&(id, family)| {
            let state = family.and_then(|family| family.state.as_ref());
            let owner = state.map(|state| state.owner.clone()).unwrap_or_else(|| {
                let polled = !is_watched(id);
                let expects = if polled { Expects::Unreadable(UNREAD.into()) } else { Expects::Nothing };
                Arc::new(Owner { id: id.clone(), expects, polled })
            });
            self.workload(Some(owner), self.under(family).flat_map(|family| &family.pods))
        });
        let loose = (!self.loose.is_empty()).then(|| self.workload(None, self.loose.iter().copied()));
        let mut workloads: Vec<_> = owned.chain(loose).collect();
        fn order(workload: &Workload) -> Option<(&str, &str, &Uid)> {
            workload.owner.as_ref().map(|owner| (&*owner.id.kind, &*owner.id.name, &owner.id.uid))
        }
        workloads.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
        Scope { workloads }
    }

    pub fn tops(&self) -> impl Iterator<Item = &OwnerRef> {
        self.tops.values().map(|(id, _)| *id)
    }

    /// The top-level owners, and the ReplicaSets through which they have pods.
    pub fn owners(&self) -> impl Iterator<Item = &OwnerRef> {
        let children = self.tops.values().flat_map(|(_, family)| self.under(*family).skip(1));
        self.tops().chain(children.filter(|family| !family.pods.is_empty()).map(|family| &*family.id))
    }

    /// The narrowest `labelSelector=` that finds all its pods.
    pub fn query(&self) -> String {
        let mut pods = self.tops.values().flat_map(|(_, family)| self.under(*family)).flat_map(|family| &family.pods);
        if pods.all(|entry| self.selector.matches(entry.labels())) { self.selector.query() } else { String::new() }
    }

    fn under<'a>(&'a self, top: Option<&'a Family>) -> impl Iterator<Item = &'a Family> {
        top.into_iter().flat_map(|top| self.index.families.under(top))
    }

    fn workload<'a>(&self, owner: Option<Arc<Owner>>, pods: impl Iterator<Item = &'a Entry>) -> Workload {
        let member = |entry: &Entry| Member {
            pod: entry.pod.clone(),
            zone: entry.node.as_ref().and_then(|node| node.zone(&self.zdb.topology_key)),
            covered: self.selector.matches(entry.labels()),
            repairing: entry.node.as_ref().is_some_and(|node| node.is_repairing()),
            node_gone: entry.node.as_ref().is_some_and(|node| node.is_gone()),
        };
        let mut pods: Vec<_> = pods.map(member).collect();
        pods.sort_unstable_by(|a, b| a.pod.name.cmp(&b.pod.name));
        Workload { owner, pods }
    }
}
