//! The proxy's door into the gate: an eviction sent on as its caller.
//!
//! The bytes that a caller sent reach the apiserver in a dry run only. What acts is written anew from what was judged.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response, Uri,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE},
};

use super::{
    Body, Proxy,
    identity::Caller,
    reply::{self, Proof},
    upstream::{Call, Sharing},
};
use crate::{
    api::eviction::{Eviction, Pins, Query, Target},
    gate::{Door, Order, Outcome},
};

/// The apiserver gives up on an eviction after 34 s, and says so.
const TIMEOUT: Duration = Duration::from_secs(40);

/// All of an eviction request but its body.
pub struct Envelope {
    pub proxy: Arc<Proxy>,
    pub caller: Caller,
    pub uri: Uri,
    pub query: Query,
    pub headers: HeaderMap,
}

impl Envelope {
    /// Has the apiserver judge the body as it came, in a dry run.
    pub async fn trial(&self, body: Bytes, read: Option<&Eviction>) -> (Proof, Response<Body>) {
        self.send(self.query.trial(read), self.headers.clone(), body, Sharing::Alone).await
    }

    async fn send(
        &self,
        query: String,
        mut headers: HeaderMap,
        body: Bytes,
        sharing: Sharing,
    ) -> (Proof, Response<Body>) {
        for name in [CONTENT_LENGTH, CONTENT_ENCODING, ACCEPT_ENCODING] {
            headers.remove(name);
        }
        let path = self.uri.path();
        let path_and_query = if query.is_empty() { path } else { &format!("{path}?{query}") };
        let call = Call { path_and_query, headers, body, sharing, timeout: TIMEOUT };
        reply::read(self.proxy.upstream.call(&self.caller, call).await)
    }
}

/// A well-formed eviction from a caller who may make it.
pub struct Forward {
    pub envelope: Envelope,
    pub eviction: Eviction,
}

impl Forward {
    pub fn is_dry_run(&self) -> bool {
        self.envelope.query.is_dry_run() || self.eviction.is_dry_run()
    }
}

impl Door for Forward {
    type Reply = Response<Body>;

    const PINS: bool = true;

    async fn caller(&self) -> String {
        let Envelope { proxy, caller, headers, .. } = &self.envelope;
        Box::pin(proxy.reviews.name(caller, headers)).await
    }

    async fn send(&self, order: Order) -> Outcome<Self::Reply> {
        let Envelope { proxy, caller, uri, query, headers } = &self.envelope;
        let version;
        let pins = match &order {
            Order::Act { uid, resource_version, token } => {
                version = resource_version.map(|version| version.to_string());
                let (resource_version, grant) = (version.as_deref(), token.as_deref());
                Pins { uid: Some(uid), resource_version, grant, dry_run: self.is_dry_run() }
            }
            Order::Probe => Pins { dry_run: true, ..Pins::default() },
        };
        let mut sent = headers.clone();
        sent.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let body = self.eviction.pinned(pins).into();
        let sending = self.envelope.send(query.pinned(pins.dry_run), sent, body, Sharing::Multiplexed);
        let (proof, response) = Box::pin(sending).await;

        if let (Proof::Denied, Some(target)) = (proof, Target::of(&http::Method::POST, uri.path())) {
            Box::pin(proxy.reviews.forget(caller, headers, &target)).await;
        }
        match (order, proof) {
            (Order::Probe, Proof::Evicted) | (Order::Act { .. }, Proof::PodChanged) => Outcome::Stale,
            (Order::Act { .. }, Proof::Evicted) => Outcome::Done(response),
            (Order::Act { .. }, Proof::Nothing) => Outcome::Unknown(response),
            (Order::Act { .. }, Proof::OverBudget) => Outcome::OverBudget(response),
            _ => Outcome::Refused(response),
        }
    }
}
