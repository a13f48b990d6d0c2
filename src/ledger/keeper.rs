//! The task that keeps one budget's book: it counts, judges again, writes, and closes grants.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use futures_channel::mpsc;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::EventType;
use tokio::{sync::oneshot, time::timeout};

use super::{
    Book, Denial, Ledger, Page, Permit,
    book::{Message, Ticket},
    bypass::Bypasses,
    draft::Draft,
    store::{Error, Store},
};
use crate::{
    api::{names::Zone, zdb::Grant},
    budget::{Expects, GRANT_EXPIRY, Scope, Standing, Zdb, closable},
    events,
    view::{Tracked, UNREAD},
};

/// The longest that one batch may take, conflicts included.
const BATCH_TIMEOUT: Duration = Duration::from_secs(8);
/// How often a budget that depends on the time is counted.
const TICK: Duration = Duration::from_millis(500);
/// Counts alone are written no sooner than this after any write, so that they do not get in the way of grants.
const REPORT_SPACING: Duration = Duration::from_millis(250);
/// How often owners of kinds that are not watched are read.
const POLL: Duration = Duration::from_secs(10);
/// How long a replica leaves the closing of a grant to the one that made it, or to the leader.
const DEFERENCE: Duration = Duration::from_secs(1);

/// Opens a budget's book and starts its keeper.
pub(super) fn open(ledger: Arc<Ledger>, tracked: Arc<Tracked>) -> Arc<Book> {
    let store = Store::new(ledger.client.clone(), tracked.zdb());
    let scope = ledger.view.scope(store.zdb());
    let standing = Standing::count(store.zdb().clone(), &scope, Timestamp::now());
    let (sender, inbox) = mpsc::unbounded();
    let book = Arc::new(Book::new(Page::new(standing.into(), store.trouble(), 0, is_unread(&scope)), sender));
    let now = Instant::now();
    let keeper = Keeper {
        ledger,
        tracked,
        book: book.clone(),
        store,
        inbox,
        tickets: Vec::new(),
        flushes: Vec::new(),
        waiting: <_>::default(),
        released: <_>::default(),
        known: <_>::default(),
        bypasses: <_>::default(),
        settled: 0,
        closable_since: None,
        close_after: now,
        report_after: now,
        poll_after: now,
        wake: None,
    };
    tokio::spawn(Box::new(keeper).run());
    book
}

struct Keeper {
    ledger: Arc<Ledger>,
    tracked: Arc<Tracked>,
    book: Arc<Book>,
    store: Store,
    inbox: mpsc::UnboundedReceiver<Message>,
    tickets: Vec<Ticket>,
    flushes: Vec<oneshot::Sender<()>>,
    waiting: HashSet<Zone>,
    /// Attempts that did nothing. They are kept for a while, since a write whose reply was lost may still land.
    released: HashMap<Arc<str>, Instant>,
    known: HashMap<String, Known>,
    bypasses: Bypasses,
    /// How many claims have been answered.
    settled: u32,
    closable_since: Option<Instant>,
    close_after: Instant,
    report_after: Instant,
    poll_after: Instant,
    wake: Option<Instant>,
}

/// An open grant, as this process knows it. Its age is taken from here, never from another machine's clock.
struct Known {
    since: Instant,
    mine: bool,
}

impl Keeper {
    /// Boxed, because a future holds its arguments twice.
    async fn run(mut self: Box<Self>) {
        let mut reporting = self.ledger.reporting.subscribe();
        while !self.tracked.is_gone() {
            // Boxed, so that an idle keeper is small.
            Box::pin(self.step()).await;
            let wake = self.wake.take();
            tokio::select! {
                () = self.tracked.changed() => {}
                _ = reporting.changed() => {}
                Ok(message) = self.inbox.recv() => self.accept(message),
                () = tokio::time::sleep_until(wake.unwrap_or_else(Instant::now).into()), if wake.is_some() => {}
            }
        }
        self.ledger.books.remove(self.tracked.uid());
    }

    fn accept(&mut self, message: Message) {
        match message {
            Message::Ticket(ticket) => self.tickets.push(ticket),
            Message::Release(id) => drop(self.released.insert(id, Instant::now())),
            Message::Waiting(zone) => drop(self.waiting.insert(zone)),
            Message::Flush(done) => self.flushes.push(done),
        }
    }

    fn wake_at(&mut self, time: Instant) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    /// Answers every ticket that has arrived, with one write if none conflicts.
    async fn step(&mut self) {
        let batch = async {
            loop {
                match self.round().await {
                    Err(Error::Conflict) => self.reread().await?,
                    done => return done,
                }
            }
        };
        let Err(error) = timeout(BATCH_TIMEOUT, batch).await.unwrap_or_else(|late| Err(late.into())) else { return };
        if !matches!(error, Error::Pruned) && !self.tracked.is_gone() {
            tracing::warn!(namespace = %self.store.zdb().namespace, zdb = %self.store.zdb().name, %error, "ledger not updated");
        }
        // Their grants may have been written all the same, and will never be used.
        self.released.extend(self.tickets.iter().map(|ticket| (ticket.request.id.clone(), Instant::now())));
        let denial = match error {
            Error::Conflict => Denial::Stale,
            error => Denial::Unrecorded(error.to_string().into()),
        };
        let scope = self.ledger.view.scope(self.store.zdb());
        let standing = Standing::count(self.store.zdb().clone(), &scope, Timestamp::now());
        self.publish(standing, &scope, vec![Err(denial); self.tickets.len()], Instant::now());
        tokio::time::sleep(REPORT_SPACING).await;
        self.wake_at(Instant::now() + TICK);
    }

    /// Fails with [`Error::Conflict`] if the budget is gone.
    async fn reread(&mut self) -> Result<(), Error> {
        let Zdb { namespace, name, uid, .. } = &**self.store.zdb();
        let zdb = self.ledger.view.read_zdb(namespace, name).await?.filter(|zdb| zdb.uid == *uid);
        self.store.replace(zdb.ok_or(Error::Conflict)?.into());
        Ok(())
    }

    async fn round(&mut self) -> Result<(), Error> {
        while let Ok(message) = self.inbox.try_recv() {
            self.accept(message);
        }
        self.settled = self
            .settled
            .wrapping_add(self.tickets.extract_if(.., |t| t.reply.is_closed()).filter(|t| t.claimed).count() as u32);
        self.store.watch(self.tracked.zdb());
        let zdb = self.store.zdb().clone();
        self.remember(&zdb, false);
        let mut scope = self.viewed_scope(&zdb).await;
        if self.bypasses.look(&zdb, &scope, &self.ledger.view) {
            self.report_bypasses(&zdb).await;
        }

        let started = Instant::now();
        let mut draft = self.draft(&zdb, &scope, &<_>::default());
        let may_write = self.store.may_write();
        if let Some(trouble) = self.store.trouble() {
            self.wake_at(started + TICK);
            draft = Draft::new(&zdb, &scope, |_| false, [].iter(), &<_>::default(), Timestamp::now());
            draft.verdicts = vec![Err(Denial::Unrecorded(trouble)); self.tickets.len()];
        } else if self.wants_to_close(&zdb, &scope, started) || draft.needs_live {
            // `zdb` is from before this read, and the write succeeds only if it has not changed since.
            scope = self.ledger.view.read_scope(&zdb).await?;
            let closed = closable(&zdb, &scope, |grant| self.age(grant, started), Timestamp::now());
            draft = self.draft(&zdb, &scope, &closed);
            let fruitless = self.closable_since.take().is_some() && closed.is_empty();
            self.close_after = Instant::now() + if fruitless { TICK } else { started.elapsed() };
            self.wake_at(Instant::now() + TICK);
        }

        let written = Instant::now();
        let wants_to_report = *self.ledger.reporting.borrow() && draft.standing.zdb.status != zdb.status;
        let may_report = self.report_after <= written && self.ledger.view.current().is_ok() && !is_unread(&scope);
        let ledger = self.ledger.clone();
        let is_due = self.store.must_write() || (wants_to_report && may_report);
        let slot = is_due.then(|| ledger.write_slots.try_acquire().ok()).flatten();
        if may_write && (draft.urgent || slot.is_some()) {
            self.store.write(&draft.standing.zdb.status).await?;
            self.report_after = Instant::now() + REPORT_SPACING;
            self.announce_waivers(&zdb);
        } else if wants_to_report || is_due {
            // At random, so that keepers which found no slot do not all come back together.
            let later = written + TICK.mul_f32(fastrand::f32());
            self.wake_at(if self.report_after > written { self.report_after } else { later });
        }
        draft.standing.zdb = self.store.zdb().clone();
        self.remember(&draft.standing.zdb, true);
        if depends_on_time(&draft.standing) || self.bypasses.has_suspects() {
            self.wake_at(Instant::now() + TICK);
        }
        self.publish(draft.standing, &scope, draft.verdicts, written);
        self.waiting.clear();
        self.flushes.clear();
        Ok(())
    }

    fn draft(&self, zdb: &Arc<Zdb>, scope: &Scope, closed: &HashSet<String>) -> Draft {
        let closed = |id: &str| closed.contains(id) || self.released.contains_key(id);
        Draft::new(
            zdb,
            scope,
            closed,
            self.tickets.iter().map(|ticket| &ticket.request),
            &self.waiting,
            Timestamp::now(),
        )
    }

    /// The budget's scope as the view has it, with any owners that are due to be read.
    async fn viewed_scope(&mut self, zdb: &Zdb) -> Scope {
        let view = self.ledger.view.clone();
        let mut scope = view.scope(zdb);
        if scope.workloads.iter().filter_map(|workload| workload.owner.as_ref()).any(|owner| owner.polled) {
            if is_unread(&scope) || self.poll_after <= Instant::now() {
                view.poll_owners(&scope, &zdb.namespace).await;
                self.poll_after = Instant::now() + POLL;
                scope = view.scope(zdb);
            }
            self.wake_at(self.poll_after);
        }
        scope
    }

    async fn report_bypasses(&mut self, zdb: &Zdb) {
        let Ledger { view, reporting, events, .. } = &*self.ledger;
        let Ok(Some(live)) = view.read_zdb(&zdb.namespace, &zdb.name).await else { return };
        for pod in self.bypasses.confirm(&live) {
            if !zdb.dry_run {
                self.book.bypassed.fetch_add(1, Ordering::Relaxed);
                tracing::warn!(namespace = %zdb.namespace, zdb = %zdb.name, pod = %pod.name, "disrupted without a grant");
                if *reporting.borrow() {
                    let note = format!("pod {} was deleted or evicted without a grant", pod.name);
                    events.publish(events::zdb(zdb), EventType::Warning, "GateBypassed", note);
                }
            }
        }
    }

    /// Starts the clock of each new grant. After this process's own write, the new ones are its own.
    fn remember(&mut self, zdb: &Zdb, mine: bool) {
        let now = Instant::now();
        let mut before = std::mem::take(&mut self.known);
        let known = |grant: &Grant| {
            before.remove_entry(&grant.id).unwrap_or_else(|| (grant.id.clone(), Known { since: now, mine }))
        };
        self.known = zdb.status.grants.iter().map(known).collect();
        self.released.retain(|id, since| now - *since < GRANT_EXPIRY || self.known.contains_key(&**id));
        self.bypasses.note_grants(zdb);
    }

    fn age(&self, grant: &Grant, at: Instant) -> Duration {
        self.known.get(&grant.id).map_or(Duration::ZERO, |known| at - known.since)
    }

    /// Whether the view suggests that a grant can close, and it is time to confirm that live.
    fn wants_to_close(&mut self, zdb: &Zdb, scope: &Scope, now: Instant) -> bool {
        let mut closable = closable(zdb, scope, |grant| self.age(grant, now), Timestamp::now());
        closable.retain(|id| !self.released.contains_key(id.as_str()));
        if closable.is_empty() {
            self.closable_since = None;
            return false;
        }
        let since = *self.closable_since.get_or_insert(now);
        let eager =
            *self.ledger.reporting.borrow() || closable.iter().any(|id| self.known.get(id).is_some_and(|k| k.mine));
        let due = self.close_after.max(if eager { since } else { since + DEFERENCE });
        if now < due {
            self.wake_at(due);
        }
        due <= now
    }

    fn announce_waivers(&self, before: &Zdb) {
        let after = self.store.zdb();
        for (reason, these, others) in [("WaiverStarted", &**after, before), ("WaiverEnded", before, after)] {
            for waiver in these.status.waivers.iter().filter(|waiver| !others.status.waivers.contains(waiver)) {
                self.ledger.events.publish(events::zdb(after), EventType::Warning, reason, waiver.to_string());
            }
        }
    }

    /// Publishes counts that take in every ticket, and only then answers them.
    fn publish(&mut self, standing: Standing, scope: &Scope, verdicts: Vec<Result<bool, Denial>>, written: Instant) {
        let tickets = std::mem::take(&mut self.tickets);
        self.settled = self.settled.wrapping_add(tickets.iter().filter(|ticket| ticket.claimed).count() as u32);
        let standing = Arc::new(standing);
        self.book.page.store(Page::new(standing.clone(), self.store.trouble(), self.settled, is_unread(scope)).into());
        self.ledger.view.touch(&standing.zdb.namespace);
        for (Ticket { request, reply, .. }, verdict) in tickets.into_iter().zip(verdicts) {
            let answer = match verdict {
                Ok(granted) => Ok(granted.then(|| Permit::new(self.book.clone(), request.id, written))),
                // These counts can name the pods that were granted earlier in the batch.
                Err(Denial::Refused(_, obstacle)) => Err(Denial::Refused(standing.clone(), obstacle)),
                Err(denial) => Err(denial),
            };
            // If the caller has left, the permit is dropped here and gives its grant back.
            reply.send(answer).ok();
        }
    }
}

fn is_unread(scope: &Scope) -> bool {
    let mut owners = scope.workloads.iter().filter_map(|workload| workload.owner.as_ref());
    owners.any(|owner| matches!(&owner.expects, Expects::Unreadable(why) if why == UNREAD))
}

fn depends_on_time(standing: &Standing) -> bool {
    // Looking a little way back makes sure of one count after the last deadline.
    let (zdb, recently) = (&standing.zdb, Timestamp::now() - TICK);
    !zdb.status.grants.is_empty()
        || standing.waiters(recently).next().is_some()
        || zdb.waivers_at(recently).next().is_some()
        || standing.zones.iter().any(|zone| standing.settled_at(zone).is_some_and(|at| recently < at))
}
