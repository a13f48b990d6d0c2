//! The drain's own grants, which it counts beside those in each budget's status.
//!
//! They follow the ledger's rules: one for each attempt, made before it is sent, and closed only on proof from a live
//! read. A pod that the gate has granted too still counts once.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{
        names::Uid,
        zdb::{Action, Grant},
    },
    budget::{Attempt, Scope, Zdb, closable},
    cli::{
        AT_ONCE,
        book::Book,
        session::Session,
        targets::Target,
        wave::{Books, Move, PdbName},
    },
    view::{self, Tracked},
};

const CALLER: &str = "this drain";
const REPLACING: &str = "the evicted pods are being replaced";

#[derive(Default)]
pub struct Record {
    /// Every ZDB that has covered one of the pods, by UID.
    budgets: HashMap<Uid, (Arc<Tracked>, Vec<Grant>)>,
    /// The grants of deleted ZDBs, by namespace and name. A new ZDB of that name inherits them.
    orphaned_grants: HashMap<(Arc<str>, Arc<str>), Vec<Grant>>,
    /// For each PDB that was spent: its version then, and how many healthy pods it should get back to.
    pdbs: HashMap<PdbName, (u64, i32)>,
    evicted: HashSet<Uid>,
    attempts: u64,
}

impl Record {
    pub fn was_evicted(&self, pod: &Uid) -> bool {
        self.evicted.contains(pod)
    }

    /// Whether the drain holds a zone of this ZDB open.
    pub fn is_open(&self, zdb: &Uid) -> bool {
        self.grants(zdb).iter().any(|grant| !grant.free)
    }

    fn grants(&self, zdb: &Uid) -> &[Grant] {
        self.budgets.get(zdb).map_or(&[], |(_, grants)| grants)
    }

    fn with_grants(&self, mut zdb: Arc<Zdb>) -> Arc<Zdb> {
        if let own @ [_, ..] = self.grants(&zdb.uid) {
            let grants = &mut Arc::make_mut(&mut zdb).status.grants;
            grants.extend_from_slice(own);
            grants.sort_by_key(|grant| grant.at.0);
        }
        zdb
    }

    /// Counts from the view, after reading the owners that it does not watch if `polls`.
    pub async fn books(&mut self, session: &Session, targets: &[Target], polls: bool) -> Books {
        let get_name = |tracked: &Tracked| (tracked.zdb().namespace.clone(), tracked.zdb().name.clone());
        for (_, (tracked, grants)) in self.budgets.extract_if(|_, (tracked, _)| tracked.is_gone()) {
            self.orphaned_grants.entry(get_name(&tracked)).or_default().extend(grants);
        }
        for (tracked, _) in targets.iter().flat_map(|target| &target.subject.budgets).filter(|it| !it.0.is_gone()) {
            let inherit = || (tracked.clone(), self.orphaned_grants.remove(&get_name(tracked)).unwrap_or_default());
            self.budgets.entry(tracked.uid().clone()).or_insert_with(inherit);
        }
        let zdbs: Vec<_> = self.budgets.values().map(|(tracked, _)| self.with_grants(tracked.zdb())).collect();
        if polls {
            session.poll(&zdbs).await;
        }
        let now = Timestamp::now();
        zdbs.into_iter().map(|zdb| (zdb.uid.clone(), Book::open(session, zdb, now))).collect()
    }

    /// The ids of the drain's grants that `scope`, read from `now` on, proves closed.
    fn closed(&self, zdb: &Zdb, scope: &Scope, now: Timestamp) -> HashSet<String> {
        let own = self.grants(&zdb.uid);
        if own.is_empty() {
            return HashSet::default();
        }
        let age = |grant: &Grant| now.duration_since(grant.at.0).try_into().unwrap_or_default();
        let closed = closable(zdb, scope, age, now);
        own.iter().filter(|grant| closed.contains(&grant.id)).map(|grant| grant.id.clone()).collect()
    }

    /// The ZDBs in which, going by the view, a grant can close.
    pub fn closing(&self, books: &Books) -> HashSet<Uid> {
        let closing =
            books.iter().filter(|(_, book)| !self.closed(book.zdb(), &book.scope, Timestamp::now()).is_empty());
        closing.map(|(uid, _)| uid.clone()).collect()
    }

    /// Counts these ZDBs again on a live read, and closes the grants that it proves.
    pub async fn confirm(
        &mut self,
        session: &Session,
        zdbs: &HashSet<Uid>,
        books: &mut Books,
    ) -> Result<(), view::Error> {
        let now = Timestamp::now();
        let read = async |uid: &Uid| {
            let known = books[uid].zdb();
            let live = session.view.read_zdb(&known.namespace, &known.name).await?.filter(|zdb| zdb.uid == *uid);
            // One that was just deleted holds until the view hears of it.
            let zdb = live.map_or_else(|| self.budgets[uid].0.zdb(), Arc::new);
            let counted = self.with_grants(zdb.clone());
            let scope = session.view.read_scope(&counted).await?;
            Ok((self.closed(&counted, &scope, now), zdb, scope))
        };
        let all: Vec<_> = stream::iter(zdbs).map(read).buffer_unordered(AT_ONCE).try_collect().await?;
        for (closed, zdb, scope) in all {
            self.budgets.entry(zdb.uid.clone()).and_modify(|(_, own)| own.retain(|grant| !closed.contains(&grant.id)));
            books.insert(zdb.uid.clone(), Book::count(session, self.with_grants(zdb), scope, now));
        }
        Ok(())
    }

    /// Records an attempt in each of its ZDBs, and returns its id.
    pub fn grant(&mut self, taken: &Move, books: &Books) -> String {
        self.attempts += 1;
        let id = format!("drain-{}", self.attempts);
        for (zdb, member, cost) in &taken.charges {
            let book = &books[zdb];
            let mut workloads = book.scope.workloads.iter();
            let workload =
                workloads.find(|it| it.pods.binary_search_by(|it| it.pod.name.cmp(&member.pod.name)).is_ok());
            let owner = workload.and_then(|workload| workload.owner.as_ref()).map(|owner| &owner.id);
            let attempt = Attempt { id: &id, by: CALLER, action: Action::Evict };
            let grant = book.standing.grant(member, owner, attempt, *cost, Timestamp::now());
            self.budgets.entry(zdb.clone()).and_modify(|(_, own)| own.extend(grant));
        }
        id
    }

    /// The attempt certainly did nothing.
    pub fn release(&mut self, attempt: &str) {
        self.budgets.values_mut().for_each(|(_, own)| own.retain(|grant| grant.id != attempt));
    }

    pub fn evicted(&mut self, taken: &Move) {
        let target = &taken.target;
        self.evicted.insert(target.pod().uid.clone());
        if let [pdb] = target.subject.pdbs.as_slice()
            && (taken.pdb.is_some() || (target.gain() > 0 && pdb.sync_failure.is_none()))
        {
            let name = (target.namespace.clone(), pdb.name.clone());
            let (version, healthy) = self.pdbs.entry(name).or_insert((0, pdb.current_healthy));
            (*version, *healthy) = (pdb.version, *healthy + target.gain());
        }
    }

    /// Says so if a budget still lacks a pod that the drain took.
    pub fn recovery(&mut self, session: &Session, books: &Books) -> Option<String> {
        self.pdbs.retain(|(namespace, name), (version, healthy)| {
            session.view.pdb(namespace, name).is_some_and(|pdb| {
                pdb.version == *version || pdb.disrupted > 0 || pdb.current_healthy < pdb.expected.min(*healthy)
            })
        });
        let is_own = |grant: &Grant| self.evicted.contains(&grant.uid);
        let zdbs = books.values().map(Book::zdb).filter(|zdb| zdb.status.grants.iter().any(is_own));
        if let Some(zdb) = zdbs.map(|zdb| &zdb.name).min() {
            return Some(format!("zdb/{zdb}: {REPLACING}."));
        }
        let (namespace, name) = self.pdbs.keys().min()?;
        Some(match session.view.pdb(namespace, name).is_some_and(|pdb| pdb.disrupted > 0) {
            // It goes by name, so it can take a StatefulSet's quick replacement for the pod that was evicted.
            true => format!("pdb/{name}: it has a pod that it still counts as being evicted."),
            false => format!("pdb/{name}: {REPLACING}."),
        })
    }
}
