//! The proxy: evictions go to the gate, and everything else to the apiserver, untouched and as the caller.
//!
//! Every request that its limiter admits takes the same steps in the same order. Hop-by-hop headers go first, so that a
//! caller cannot name an identity header in `Connection`. Identity comes second, and nothing is sent upstream without it.

mod body;
mod door;
mod evict;
mod headers;
mod hold;
mod identity;
mod pass;
mod pool;
mod reply;
mod reviews;
mod socket;
mod upstream;

use std::{sync::Arc, time::Duration};

use http::{Request, Response};
use hyper::body::Incoming;

pub use self::{body::Body, pool::PoolLimits};
use self::{body::Buffers, identity::Certificates, reviews::Reviews, upstream::Upstream};
use crate::{api::eviction::Target, gate::Gate, limiter::Limiter, listener::Peer, shutdown::Shutdown};

/// What an operator can choose about the proxy.
#[derive(Clone, Debug)]
pub struct Options {
    /// Evictions are held for clients whose `User-Agent` starts with one of these.
    pub hold_user_agents: Vec<String>,
    pub max_hold: Duration,
    /// Whether the listener verifies client certificates. Only then does the proxy load zonegate's credentials.
    pub client_certificates: bool,
}

/// What the proxy may have in flight.
pub struct Limits {
    pub evictions: Arc<Limiter>,
    pub pass_through: Arc<Limiter>,
    pub pool: PoolLimits,
}

/// The handler of the proxy's listener.
pub struct Proxy {
    gate: Arc<Gate>,
    options: Options,
    limits: Limits,
    shutdown: Shutdown,
    upstream: Arc<Upstream>,
    reviews: Reviews,
    certificates: Certificates,
    buffers: Buffers,
}

impl Proxy {
    /// A proxy for the apiserver that `config` names.
    pub fn new(
        config: &kube::Config,
        gate: Arc<Gate>,
        options: Options,
        limits: Limits,
        shutdown: Shutdown,
    ) -> anyhow::Result<Arc<Self>> {
        let upstream = Arc::new(Upstream::new(config, options.client_certificates, limits.pool)?);
        Ok(Arc::new(Self {
            gate,
            options,
            limits,
            shutdown,
            reviews: Reviews::new(upstream.clone()),
            upstream,
            certificates: Certificates::new(),
            buffers: Buffers::new(),
        }))
    }

    /// Answers one request.
    pub async fn handle(self: Arc<Self>, request: Request<Incoming>, peer: Arc<Peer>) -> Response<Body> {
        let (uri, target);
        let (permit, (mut head, body)) = {
            // Moved into this block, or borrowing it would keep its storage in the future.
            let request = request;
            uri = request.uri().clone();
            target = Target::of(request.method(), uri.path());
            let limiter = if target.is_some() { &self.limits.evictions } else { &self.limits.pass_through };
            match limiter.try_admit(&request, &peer) {
                Ok(permit) => (permit, request.into_parts()),
                Err(refusal) => return *refusal,
            }
        };
        let upgrade = headers::strip_hop_by_hop(&mut head.headers);
        headers::set_source(&mut head.headers, peer.addr.ip());

        let caller = match &peer.certificate {
            None => identity::Caller::Bearer,
            // Boxed, like the other rare steps, because every request pays for the size of this future.
            Some(certificate) => match Box::pin(self.impersonate(certificate, &mut head.headers)).await {
                Ok(caller) => caller,
                Err(identity::Error::Refused(status)) => return status.into_response(),
                Err(identity::Error::Unavailable(why)) if target.is_some() => return why.not_now(),
                Err(identity::Error::Unavailable(why)) => return pass::unavailable(&why, true, &uri),
            },
        };
        match target {
            Some(target) => self.evict(caller, target, head, body).await.unwrap_or_else(|reply| reply),
            None => Box::pin(self.pass(caller, head, body, upgrade, permit)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_future_that_every_request_allocates_stays_small() {
        fn size<A, B, C, F>(_: fn(A, B, C) -> F) -> usize {
            size_of::<F>()
        }
        assert!(size(Proxy::handle) <= 4 << 10, "{}", size(Proxy::handle));
    }
}
