//! The ruling on one request, from memory alone: the view, then PDBs, then each ZDB's book.

use std::{sync::Arc, time::Instant};

use k8s_openapi::jiff::Timestamp;

use super::{Ask, Gate, coverage::Coverage, pace::Place, refuse::Denied};
use crate::{
    api::{names::Uid, zdb::Action},
    budget::{Availability, Cost, Member, PdbVerdict, Pod, Zdb, judge_pdbs},
    ledger::{Book, Denial, Request, Reservation, Token},
    view::{LivePod, Subject},
};

/// A request, and what the gate has learnt about it so far.
#[derive(Clone)]
pub(super) struct Case {
    pub ask: Ask,
    pub pins: bool,
    pub arrived: Instant,
    /// It is not held beyond this.
    pub deadline: Instant,
    pub judging_since: Instant,
    /// The pod that was first judged. The request never moves on to another of the same name.
    pub pod: Option<Arc<Pod>>,
    /// The pod as it was last read live.
    pub live: Option<Box<LivePod>>,
    /// The budgets that covered the pod at the latest ruling.
    pub coverage: Coverage,
    /// The pod that an earlier request of the same session was refused.
    pub refused_uid: Option<Arc<Uid>>,
    /// The apiserver has carried out the request.
    pub is_done: bool,
    pub caller: Option<Arc<str>>,
    /// The budgets in which the request's token has an open grant.
    pub paid: Vec<Uid>,
    /// What budgets with `spec.dryRun` would have refused.
    pub waived: Vec<Denied>,
}

/// A request that nothing in memory stands against.
pub(super) struct Admission {
    pub subject: Subject,
    /// The ZDBs whose leave it needs, in name order.
    pub charges: Vec<Charge>,
    /// Its first grant, which is already claimed, and the token of the attempt.
    pub reserved: Option<(Reservation, Token)>,
    /// Its place among the evictions under its PDB.
    pub place: Option<Box<Place>>,
}

pub(super) struct Charge {
    pub book: Arc<Book>,
    pub zdb: Arc<Zdb>,
    pub member: Member,
    pub cost: Cost,
}

pub(super) enum Stop {
    Denied(Denied),
    /// The view lacks the pod, or may have it wrong.
    NeedsPod,
    NeedsCaller,
    NeedsToken(String),
}

impl From<Denied> for Stop {
    fn from(denied: Denied) -> Self {
        Self::Denied(denied)
    }
}

impl Case {
    pub fn new(ask: Ask, pins: bool) -> Self {
        let now = Instant::now();
        let deadline = if ask.dry_run { now } else { now + ask.hold };
        let (pod, live, coverage, refused_uid, is_done, caller, paid, waived) = <_>::default();
        Self {
            ask,
            pins,
            arrived: now,
            deadline,
            judging_since: now,
            pod,
            live,
            coverage,
            refused_uid,
            is_done,
            caller,
            paid,
            waived,
        }
    }

    pub fn meets_preconditions(&self, pod: &Pod) -> bool {
        self.ask.uid.as_deref().is_none_or(|uid| uid == &*pod.uid)
            && self.ask.resource_version.as_deref().is_none_or(|version| version.parse() == Ok(pod.version))
    }
}

impl Charge {
    pub fn needs_grant(&self) -> bool {
        self.cost != Cost::Nothing
    }

    pub fn reserve(&self, case: &Case, token: &Token) -> Result<Reservation, Stop> {
        let by = case.caller.clone().ok_or(Stop::NeedsCaller)?;
        let request = Request { member: self.member.clone(), action: case.ask.action, id: token.grant_id().into(), by };
        self.book.reserve(request, Timestamp::now()).map_err(|denial| self.stop(denial))
    }

    pub fn stop(&self, denial: Denial) -> Stop {
        denied(&self.zdb, &self.member, denial).map_or(Stop::NeedsPod, Stop::Denied)
    }
}

fn denied(zdb: &Arc<Zdb>, member: &Member, denial: Denial) -> Option<Denied> {
    match denial {
        Denial::Refused(standing, obstacle) => Some(Denied::Zdb(standing, obstacle, member.clone())),
        Denial::Unrecorded(why) => Some(Denied::Unrecorded(zdb.clone(), why)),
        Denial::Stale => None,
    }
}

impl Gate {
    /// On success the request has claimed its first budget and its place under its PDB, ahead of any later ruling.
    pub(super) fn rule(&self, case: &mut Case) -> Result<Admission, Stop> {
        let subject = self.subject(case)?;
        if let Some(token) = case.ask.token.take() {
            return Err(Stop::NeedsToken(token));
        }
        let coverage = Coverage::new(&subject);
        case.coverage.check_retained(&coverage)?;
        case.coverage = coverage;
        let Ask { action, dry_run, .. } = case.ask;
        if let Some(zdb) = subject.deleted_budgets.iter().find(|zdb| zdb.guards(action))
            && subject.member(None).availability() != Availability::Down
        {
            return Err(Denied::BudgetDeleted(zdb.clone()).into());
        }
        let unpaid = || subject.budgets.iter().filter(|(tracked, _)| !case.paid.contains(tracked.uid()));

        // A door that cannot pin is the apiserver's own, which is about to read PDBs: they matter only to keep a zone shut.
        let reads_pdbs = action == Action::Evict && (case.pins || unpaid().any(|(tracked, _)| !tracked.zdb().dry_run));
        let spends = if reads_pdbs { check_pdbs(&subject.pod, &subject.pdbs)? } else { None };

        let now = Timestamp::now();
        let mut charges = Vec::new();
        case.waived.clear();
        for (tracked, zone) in unpaid() {
            let book = self.ledger.book(tracked);
            let zdb = tracked.zdb();
            if !zdb.guards(action) {
                continue;
            }
            let member = subject.member(zone.clone());
            match book.check(&member, action, now) {
                Ok(_) if zdb.dry_run => {}
                Ok(cost) => charges.push(Charge { book, zdb, member, cost }),
                Err(denial) if zdb.dry_run => case.waived.extend(denied(&zdb, &member, denial)),
                Err(denial) => {
                    if !dry_run {
                        book.note_waiting(&member, &denial, now);
                    }
                    return Err(denied(&zdb, &member, denial).map_or(Stop::NeedsPod, Stop::Denied));
                }
            }
        }

        let mut reserved = None;
        if let Some(first) = charges.iter().find(|charge| charge.needs_grant() && !dry_run) {
            let token = Token::random();
            reserved = Some((first.reserve(case, &token)?, token));
        }
        let place =
            spends.filter(|_| case.pins && !dry_run).map(|pdb| self.lanes.join(&case.ask.namespace, pdb).into());
        Ok(Admission { subject, charges, reserved, place })
    }

    /// Puts a pod's zone in the queue of each budget that keeps it waiting, and takes no grant.
    pub fn queue_up(&self, namespace: &str, pod: &str, action: Action) {
        let Some(subject) = self.view.subject(namespace, pod) else { return };
        let now = Timestamp::now();
        for (tracked, zone) in subject.budgets.iter().filter(|(tracked, _)| !tracked.zdb().dry_run) {
            let (book, member) = (self.ledger.book(tracked), subject.member(zone.clone()));
            if let Err(denial) = book.check(&member, action, now) {
                book.note_waiting(&member, &denial, now);
            }
        }
    }

    /// The newest that is known of the request's pod, with the budgets that the view has now.
    pub(super) fn find_subject(&self, case: &Case) -> Result<Subject, Stop> {
        self.view.current().map_err(Denied::NotCurrent)?;
        let viewed = self.view.subject(&case.ask.namespace, &case.ask.pod);
        let is_newest = |live: &&LivePod| viewed.as_ref().is_none_or(|viewed| viewed.pod.version <= live.pod.version);
        let live = case.live.as_deref().filter(is_newest).map(|live| self.view.match_pod(&case.ask.namespace, live));
        live.or(viewed).filter(|subject| case.meets_preconditions(&subject.pod)).ok_or(Stop::NeedsPod)
    }

    /// [`find_subject`](Self::find_subject), which must be the pod that the request and its session began with.
    fn subject(&self, case: &mut Case) -> Result<Subject, Stop> {
        let subject = self.find_subject(case)?;
        if case.refused_uid.as_ref().is_some_and(|uid| **uid != subject.pod.uid) {
            // Only a live read may decide that the refused pod is gone.
            return Err(Stop::NeedsPod);
        }
        if case.pod.get_or_insert_with(|| subject.pod.clone()).uid != subject.pod.uid {
            return Err(Denied::Changed("was replaced by another pod of the same name").into());
        }
        Ok(subject)
    }

    /// Finds the budgets in which `token` has an open grant for the pod that the request is pinned to.
    pub(super) async fn redeem(&self, case: &mut Case, token: Token) -> Result<(), Denied> {
        let (Ok(subject), Some(uid)) = (self.subject(case), &case.ask.uid) else { return Ok(()) };
        let id = token.grant_id();
        let holds = |zdb: &Zdb| zdb.status.grants.iter().any(|grant| grant.id == id && *grant.uid == **uid);
        for (tracked, _) in &subject.budgets {
            let zdb = self.ledger.book(tracked).page().standing.zdb.clone();
            // Another replica may have written it a moment ago.
            if holds(&zdb)
                || self.read_live(self.view.read_zdb(&zdb.namespace, &zdb.name)).await?.is_some_and(|zdb| holds(&zdb))
            {
                case.paid.push(zdb.uid.clone());
            }
        }
        Ok(())
    }
}

/// The name of the PDB that evicting `pod` would spend.
pub(crate) fn check_pdbs<'a>(pod: &Arc<Pod>, pdbs: &'a [Arc<crate::budget::Pdb>]) -> Result<Option<&'a str>, Denied> {
    match judge_pdbs(pod, pdbs) {
        PdbVerdict::Pass => Ok(None),
        PdbVerdict::Spend(pdb) => Ok(Some(&pdb.name)),
        PdbVerdict::Refuse(pdb, obstacle) => Err(Denied::Pdb(pdb.clone(), obstacle, pod.clone())),
        PdbVerdict::Several => Err(Denied::SeveralPdbs(pdbs.to_vec())),
    }
}
