//! Which pods go next. `plan` and `drain` both ask here, so they cannot disagree.
//!
//! A wave spends PDBs and ZDBs cumulatively, in the gate's order. Its available pods are all on nodes of one zone;
//! pods that are down already go from any zone, so that two sick zones cannot deadlock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use k8s_openapi::jiff::Timestamp;

use super::{
    book::{Book, obstacle},
    targets::{Stuck, Target},
};
use crate::{
    api::{
        names::{Uid, Zone},
        zdb::Action,
    },
    budget::{Cost, LONG_DOWN, Member, Pdb, Pending},
    gate::{Denied, check_pdbs},
};

/// By the UID of the ZDB.
pub type Books = HashMap<Uid, Book>;

/// A namespace and a name.
pub type PdbName = (Arc<str>, CompactString);

/// Why a pod does not go.
pub enum Block {
    Gate(Denied),
    /// The gate would allow it, but this ZDB has a new pod down that no grant explains.
    Newcomer(Arc<str>, CompactString),
    /// This ZDB was made a moment ago.
    Uncounted(String),
}

/// The pods that are still to go. All pods of one lane get the same verdict, so only the first is ever judged.
pub struct Queue(Vec<VecDeque<Target>>);

/// One pod of a wave, and what it takes.
pub struct Move {
    pub target: Target,
    pub pdb: Option<Arc<Pdb>>,
    pub charges: Vec<(Uid, Member, Cost)>,
}

/// Where a drain is.
#[derive(Clone, Default)]
pub struct Focus {
    /// The zone of the last available pod that went. Nodes with no zone form one of their own.
    pub zone: Option<Option<Zone>>,
    /// That zone has not recovered, so no other may start.
    pub is_busy: bool,
}

/// The budgets at one moment, less what has been taken from them.
pub struct Tally<'a> {
    books: &'a Books,
    /// PDBs that are no longer as the pods' subjects have them.
    pdbs: HashMap<PdbName, Arc<Pdb>>,
    spent: HashMap<Uid, (Zone, u32)>,
    now: Timestamp,
}

impl Queue {
    pub fn new(targets: impl IntoIterator<Item = Target>) -> Self {
        let mut lanes = BTreeMap::<_, VecDeque<_>>::new();
        for target in targets {
            let subject = &target.subject;
            let pdbs: Vec<_> = subject.pdbs.iter().map(|pdb| pdb.name.clone()).collect();
            let zdbs: Vec<_> =
                subject.budgets.iter().map(|(zdb, zone)| (zdb.zdb().name.clone(), zone.clone())).collect();
            let alone = (!is_up(&target)).then(|| subject.pod.name.clone());
            lanes
                .entry((target.zone.clone(), target.namespace.clone(), zdbs, pdbs, alone))
                .or_default()
                .push_back(target);
        }
        Self(lanes.into_values().collect())
    }

    /// Takes out at most `limit` pods that may go together, and moves `focus` to their zone.
    pub fn wave(&mut self, tally: &mut Tally, focus: &mut Focus, limit: usize) -> Vec<Move> {
        let mut wave = Vec::new();
        self.fill(&mut wave, tally, limit, |target| !is_up(target));
        let free = wave.len();
        let mut zones: Vec<_> = focus.zone.iter().cloned().collect();
        if !focus.is_busy || zones.is_empty() {
            zones.extend(self.0.iter().filter_map(|lane| Some(lane.front()?.zone.clone())));
            zones.dedup();
        }
        for zone in zones {
            self.fill(&mut wave, tally, limit, |target| is_up(target) && target.zone == zone);
            if wave.len() > free {
                focus.zone = Some(zone);
                break;
            }
        }
        self.0.retain(|lane| !lane.is_empty());
        wave
    }

    fn fill(&mut self, wave: &mut Vec<Move>, tally: &mut Tally, limit: usize, is_wanted: impl Fn(&Target) -> bool) {
        for lane in &mut self.0 {
            while let Some(target) = lane.front().filter(|target| wave.len() < limit && is_wanted(target))
                && let Ok(taken) = tally.judge(target)
            {
                tally.spend(&taken);
                wave.push(taken);
                lane.pop_front();
            }
        }
    }

    /// The lanes that a budget holds back.
    pub fn blocked<'a>(&'a self, tally: &'a Tally) -> impl Iterator<Item = (Block, &'a VecDeque<Target>)> {
        self.0.iter().filter_map(|lane| Some((tally.judge(lane.front()?).err()?, lane)))
    }

    /// [`blocked`](Self::blocked), in words.
    pub fn stuck(&self, tally: &Tally) -> Vec<Stuck> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (block, lane) in self.blocked(tally) {
            let key = (block.waiting_helps(), lane[0].namespace.clone(), block.reason());
            groups.entry(key).or_default().extend(lane.iter().map(Target::named));
        }
        groups.into_iter().map(|((waiting_helps, _, reason), pods)| Stuck { reason, waiting_helps, pods }).collect()
    }
}

pub fn is_up(target: &Target) -> bool {
    target.subject.member(None).is_up()
}

impl<'a> Tally<'a> {
    pub fn new(books: &'a Books, pdbs: HashMap<PdbName, Arc<Pdb>>, now: Timestamp) -> Self {
        Self { books, pdbs, spent: <_>::default(), now }
    }

    fn judge(&self, target: &Target) -> Result<Move, Block> {
        let subject = &target.subject;
        let current =
            |pdb: &Arc<Pdb>| self.pdbs.get(&(target.namespace.clone(), pdb.name.clone())).unwrap_or(pdb).clone();
        let pdbs: Vec<_> = subject.pdbs.iter().map(current).collect();
        let pdb = check_pdbs(&subject.pod, &pdbs).map_err(Block::Gate)?.and(pdbs.first().cloned());

        let mut charges = Vec::new();
        for (tracked, zone) in &subject.budgets {
            let book = self.books.get(tracked.uid()).ok_or_else(|| Block::Uncounted(tracked.name().into()))?;
            if book.zdb().dry_run {
                continue;
            }
            let member = subject.member(zone.clone());
            let spent = self.spent.get(tracked.uid()).map(|(zone, spent)| (zone, *spent));
            let cost =
                book.judge(&member, Action::Evict, Pending { spent, spare: 0 }, self.now).map_err(Block::Gate)?;
            if cost == Cost::Allowance
                && spent.is_none()
                && let Some(pod) = newcomer(book, self.now)
            {
                return Err(Block::Newcomer(book.zdb().name.clone(), pod));
            }
            charges.push((tracked.uid().clone(), member, cost));
        }
        Ok(Move { target: target.clone(), pdb, charges })
    }

    fn spend(&mut self, taken: &Move) {
        if let Some(pdb) = &taken.pdb {
            let left = Pdb { allowed: pdb.allowed - 1, current_healthy: pdb.current_healthy - 1, ..Pdb::clone(pdb) };
            self.pdbs.insert((taken.target.namespace.clone(), pdb.name.clone()), left.into());
        }
        for (zdb, member, cost) in &taken.charges {
            if let (Cost::Allowance, Some(zone)) = (cost, &member.zone) {
                self.spent.entry(zdb.clone()).or_insert_with(|| (zone.clone(), 0)).1 += 1;
            }
        }
    }
}

/// A new pod that is down while no grant holds a zone open.
///
/// It may replace a pod that an earlier drain took from another zone, past the gate and so without a record. Counting it
/// in its own zone would then open a second one.
fn newcomer(book: &Book, now: Timestamp) -> Option<CompactString> {
    let grants = &book.zdb().status.grants;
    if book.standing.disrupted().next().is_none() || grants.iter().any(|grant| !grant.free) {
        return None;
    }
    let is_new = |it: &&Member| {
        it.covered && !it.is_up() && !it.pod.is_leaving() && now.duration_since(it.pod.created) < LONG_DOWN
    };
    let mut down = book.standing.disrupted().flat_map(|count| &count.down);
    let new: Vec<_> = book.scope.members().filter(is_new).map(|member| &member.pod.name).collect();
    let is_fresh = |since| now.duration_since(since) < LONG_DOWN;
    down.find(|down| new.contains(&&down.name) || down.grant.as_ref().is_some_and(|grant| is_fresh(grant.at.0)))
        .map(|down| down.name.clone())
}

impl Block {
    pub fn waiting_helps(&self) -> bool {
        !matches!(self, Self::Gate(denied) if denied.remedy().is_some())
    }

    pub fn reason(&self) -> String {
        match self {
            Self::Gate(denied) => match denied.remedy() {
                Some(remedy) => format!("{} Waiting will not help: {remedy}.", obstacle(denied)),
                None => obstacle(denied),
            },
            Self::Newcomer(zdb, pod) => {
                format!("zdb/{zdb}: {pod} is new and not available yet. It may replace a pod of another zone.")
            }
            Self::Uncounted(zdb) => format!("zdb/{zdb}: it has not been counted yet."),
        }
    }
}
