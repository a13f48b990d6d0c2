//! Grants: lock-free in memory, and durable in each budget's status.
//!
//! Each budget has a [`Book`], which callers read and claim from without a lock, and a keeper, the one task of this
//! process that writes the budget's status. etcd is the only coordinator between replicas.
//!
//! - A [`Permit`] exists only once the apiserver has answered a write with a status that holds its grant.
//! - Every write carries the version of the status that it was judged on. A writer that loses judges again.
//! - The first grant that opens a zone, and every closing, are judged on a live read.

mod book;
mod bypass;
mod claims;
mod draft;
mod keeper;
mod permit;
mod report;
mod store;

use std::sync::Arc;

pub use book::{Book, Denial, Page, Request, Reservation};
use dashmap::DashMap;
use futures_util::future::join_all;
pub use permit::{Permit, Token};
pub use store::{PRUNED, RIVAL_SILENCE, rivalry};
use tokio::sync::{Semaphore, watch};

use crate::{
    api::names::Uid,
    events::Events,
    view::{Tracked, View},
};

/// How many budgets may write at once when no grant is waiting. A zone's outage changes the counts of them all.
const WRITE_SLOTS: usize = 8;

pub struct Ledger {
    client: kube::Client,
    view: Arc<View>,
    events: Events,
    books: DashMap<Uid, Arc<Book>, foldhash::fast::RandomState>,
    reporting: watch::Sender<bool>,
    write_slots: Semaphore,
}

/// While this lives, the ledger keeps the counts in every budget's status up to date.
pub struct Reporting(Arc<Ledger>);

impl Ledger {
    /// Keeps a book for every budget that `view` finds.
    pub fn start(client: kube::Client, view: Arc<View>, events: Events) -> Arc<Self> {
        let (books, reporting) = <_>::default();
        let ledger =
            Arc::new(Self { client, view, events, books, reporting, write_slots: Semaphore::new(WRITE_SLOTS) });
        tokio::spawn({
            let ledger = ledger.clone();
            async move {
                ledger.view.synced().await;
                let mut budgets = ledger.view.new_budgets();
                while let Some(tracked) = budgets.recv().await {
                    ledger.book(&tracked);
                }
            }
        });
        ledger
    }

    pub fn book(self: &Arc<Self>, tracked: &Arc<Tracked>) -> Arc<Book> {
        if let Some(book) = self.books.get(tracked.uid()) {
            return book.clone();
        }
        self.books.entry(tracked.uid().clone()).or_insert_with(|| keeper::open(self.clone(), tracked.clone())).clone()
    }

    pub fn books(&self) -> Vec<Arc<Book>> {
        self.books.iter().map(|book| book.clone()).collect()
    }

    /// One replica at a time should do this. Two only waste writes.
    pub fn report(self: Arc<Self>) -> Reporting {
        self.reporting.send_replace(true);
        Reporting(self)
    }

    /// Waits until the grants that this process gave up have been taken out of their budgets' status.
    pub async fn flushed(&self) {
        let open = self.books().into_iter().filter(|book| !book.page().standing.zdb.status.grants.is_empty());
        join_all(open.map(|book| async move { book.flushed().await })).await;
    }
}

impl Drop for Reporting {
    fn drop(&mut self) {
        self.0.reporting.send_replace(false);
    }
}
