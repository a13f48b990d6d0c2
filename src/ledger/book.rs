//! One budget's ledger in memory. Nothing here locks, waits or calls the apiserver before it refuses.

use std::{
    hash::BuildHasher,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_channel::mpsc;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::oneshot;

use super::{
    Permit,
    claims::{Claims, Tag},
};
use crate::{
    api::{names::Zone, zdb::Action},
    budget::{Cost, Member, Obstacle, Pending, Standing},
};

/// The longest that anyone waits for a grant that was given up to leave the status. The keeper goes on trying.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

/// A zone with a pending claim that the published counts have not heard of.
static UNNAMED: LazyLock<Zone> = LazyLock::new(|| "(new)".into());

pub struct Book {
    pub(super) page: ArcSwap<Page>,
    /// Lock-free, and a tenth of the size of tokio's when it is empty.
    pub(super) inbox: mpsc::UnboundedSender<Message>,
    pub(super) bypassed: AtomicU64,
    claims: Claims,
}

/// A budget's counts, as its keeper last published them.
pub struct Page {
    pub standing: Arc<Standing>,
    /// Why no grant can be recorded.
    pub trouble: Option<Arc<str>>,
    /// How many claims the counts take in.
    settled: u32,
    /// An owner is still to be read, so only the keeper can judge.
    provisional: bool,
    /// For each of the standing's zones: the keeper has been told that it is waiting.
    noted: Box<[AtomicBool]>,
}

/// One attempt to disrupt one pod.
#[derive(Clone, Debug)]
pub struct Request {
    pub member: Member,
    pub action: Action,
    pub id: Arc<str>,
    pub by: Arc<str>,
}

#[derive(Clone, Debug)]
pub enum Denial {
    Refused(Arc<Standing>, Obstacle),
    /// The grant could not be recorded, for this reason.
    Unrecorded(Arc<str>),
    /// The pod or the budget is not as the request has it.
    Stale,
}

/// A request on its way to the durable record. Dropping it gives up whatever comes of it.
pub struct Reservation(oneshot::Receiver<Result<Option<Permit>, Denial>>);

pub(super) struct Ticket {
    pub request: Request,
    /// It holds a claim, which the keeper must count as settled.
    pub claimed: bool,
    pub reply: oneshot::Sender<Result<Option<Permit>, Denial>>,
}

pub(super) enum Message {
    Ticket(Ticket),
    /// This attempt certainly did nothing.
    Release(Arc<str>),
    Waiting(Zone),
    /// Answered once all that came before it is written.
    Flush(oneshot::Sender<()>),
}

impl Page {
    pub(super) fn new(standing: Arc<Standing>, trouble: Option<Arc<str>>, settled: u32, provisional: bool) -> Self {
        let noted = standing.zones.iter().map(|_| AtomicBool::new(false)).collect();
        Self { standing, trouble, settled, provisional, noted }
    }

    fn judge(
        &self,
        member: &Member,
        action: Action,
        claimed: Option<(Tag, u32)>,
        now: Timestamp,
    ) -> Result<Cost, Denial> {
        let spent = claimed.map(|(claimed, count)| {
            let mut zones = member.zone.iter().chain(self.standing.zones.iter().map(|count| &count.zone));
            (zones.find(|zone| tag(zone) == claimed).unwrap_or(&UNNAMED), count)
        });
        match (self.standing.judge(member, action, Pending { spent, spare: 0 }, now), &self.trouble) {
            (Ok(Cost::Nothing), _) => Ok(Cost::Nothing),
            (_, Some(trouble)) => Err(Denial::Unrecorded(trouble.clone())),
            (Err(Obstacle::Fault), _) if self.provisional => Ok(Cost::Again),
            (verdict, _) => verdict.map_err(|obstacle| Denial::Refused(self.standing.clone(), obstacle)),
        }
    }
}

impl Book {
    pub(super) fn new(page: Page, inbox: mpsc::UnboundedSender<Message>) -> Self {
        Self { page: ArcSwap::from_pointee(page), inbox, bypassed: <_>::default(), claims: <_>::default() }
    }

    pub fn page(&self) -> arc_swap::Guard<Arc<Page>> {
        self.page.load()
    }

    /// How many covered pods this process has seen go without a grant.
    pub fn bypassed(&self) -> u64 {
        self.bypassed.load(Ordering::Relaxed)
    }

    /// The answer that [`Book::reserve`] would give now. It spends nothing.
    pub fn check(&self, member: &Member, action: Action, now: Timestamp) -> Result<Cost, Denial> {
        let page = self.page();
        page.judge(member, action, self.claims.pending(page.settled), now)
    }

    /// Claims what `request` costs, closing the other zones in the same step, and has it recorded.
    pub fn reserve(&self, request: Request, now: Timestamp) -> Result<Reservation, Denial> {
        let page = self.page();
        let zone = request.member.zone.as_ref().map_or(0, tag);
        let claimed = self.claims.take(page.settled, zone, |claimed| {
            page.judge(&request.member, request.action, claimed, now).map(|cost| cost == Cost::Allowance)
        })?;
        let (reply, receiver) = oneshot::channel();
        // A keeper that has ended drops the ticket, and the reservation then says so.
        self.inbox.unbounded_send(Message::Ticket(Ticket { request, claimed, reply })).ok();
        Ok(Reservation(receiver))
    }

    /// Keeps the place of `member`'s zone in the queue, if it was refused because of another zone.
    pub fn note_waiting(&self, member: &Member, denial: &Denial, now: Timestamp) {
        let queues = matches!(denial, Denial::Refused(_, obstacle) if obstacle.queues()) && member.is_up();
        let Some(zone) = member.zone.as_ref().filter(|_| queues) else { return };
        let page = self.page();
        let index = page.standing.zones.iter().position(|count| count.zone == *zone);
        if !page.standing.knows_waiter(zone, now) && index.is_some_and(|i| !page.noted[i].swap(true, Ordering::Relaxed))
        {
            self.inbox.unbounded_send(Message::Waiting(zone.clone())).ok();
        }
    }

    pub(super) async fn flushed(&self) {
        let (done, flushed) = oneshot::channel();
        self.inbox.unbounded_send(Message::Flush(done)).ok();
        tokio::time::timeout(FLUSH_WAIT, flushed).await.ok();
    }
}

impl Reservation {
    /// The permit, or `None` if the disruption turned out to need no grant.
    pub async fn recorded(self) -> Result<Option<Permit>, Denial> {
        self.0.await.unwrap_or(Err(Denial::Stale))
    }
}

/// Two zones with one tag would only be told apart later, by the keeper.
fn tag(zone: &Zone) -> Tag {
    foldhash::quality::FixedState::default().hash_one(zone) as Tag
}
