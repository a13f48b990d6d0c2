//! The guard of a durable grant, and the secret that proves who holds it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use aws_lc_rs::{digest, rand};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::{Book, book::Message};

/// A grant must be acted on within this time of its write. With a minute's pause and the apiserver's own 34 s limit,
/// the disruption still lands before anyone may take the grant for expired.
const SEND_WINDOW: Duration = Duration::from_secs(10);

/// Leave to disrupt one pod. Dropped before [`Permit::spend`], it gives its grant back.
pub struct Permit {
    book: Arc<Book>,
    id: Arc<str>,
    /// From before the write was sent.
    written: Instant,
    spent: bool,
}

impl Permit {
    pub(super) fn new(book: Arc<Book>, id: Arc<str>, written: Instant) -> Self {
        Self { book, id, written, spent: false }
    }

    pub fn is_fresh(&self) -> bool {
        self.written.elapsed() < SEND_WINDOW
    }

    /// Call before sending: from here on the grant closes only on proof.
    pub fn spend(&mut self) {
        self.spent = true;
    }

    /// Gives the grant back because nothing happened, and waits for the zones to reopen.
    pub async fn refund(mut self) {
        self.spent = false;
        let book = self.book.clone();
        drop(self);
        book.flushed().await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.spent {
            self.book.inbox.unbounded_send(Message::Release(self.id.clone())).ok();
        }
    }
}

/// One attempt's secret. A grant's id is its hash, so reading a budget's status lets nobody use another's grant.
pub struct Token(pub String);

impl Token {
    pub fn random() -> Self {
        let mut secret = [0; 18];
        rand::fill(&mut secret).expect("the system's random source works");
        Self(BASE64_URL_SAFE_NO_PAD.encode(secret))
    }

    pub fn grant_id(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(&digest::digest(&digest::SHA256, self.0.as_bytes()).as_ref()[..15])
    }
}
