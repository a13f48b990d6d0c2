//! Limits on requests in flight and on the bytes that they buffer. Past a limit, the answer is 429 at once.
//!
//! Each [`Class`] has its own limiter, so that one class cannot use up another's capacity. Within a class, a caller is
//! admitted only while it holds less than is free. With a limit of 3,000, one caller gets 1,500 and the next 750; ten
//! that ask at once get 273 each, which leaves 270 for others.

use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, quality::RandomState};
use http::header::{AUTHORIZATION, CONNECTION, RETRY_AFTER};
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Body;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge, Registry, opts};

use crate::api::status::Status;
use crate::listener::{ActiveRequest, Peer};

/// The `Status` cause of a refusal by a limit.
pub const OVERLOADED: &str = "Overloaded";
/// The bytes of headers and buffered request bodies in one class.
const MAX_BUFFERED_BYTES: usize = 128 << 20;
/// The memory that a parsed header takes beside its name and value.
const HEADER_OVERHEAD_BYTES: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Eviction,
    PassThrough,
    Webhook,
}

impl Class {
    fn label(self) -> &'static str {
        match self {
            Self::Eviction => "eviction",
            Self::PassThrough => "pass_through",
            Self::Webhook => "webhook",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Eviction => "evictions in flight",
            Self::PassThrough => "passed-through requests in flight",
            Self::Webhook => "admission reviews in flight",
        }
    }

    /// The most bytes of one request body that are charged to the limiter.
    fn max_body_bytes(self) -> u64 {
        match self {
            // The proxy has a separate limit for larger evictions.
            Self::Eviction => 16 << 10,
            // The body is streamed, so this is what the buffers on its way hold.
            Self::PassThrough => 1 << 20,
            // The webhook has its own limits on bodies.
            Self::Webhook => 0,
        }
    }

    /// How many of a listener's `max_connections` may be busy. Pass-through leaves a quarter to evictions.
    fn max_busy_connections(self, max_connections: usize) -> usize {
        if self == Self::PassThrough { max_connections - max_connections / 4 } else { max_connections }
    }
}

pub struct Limiter {
    class: Class,
    max_requests: usize,
    hasher: RandomState,
    state: Mutex<State>,
    in_flight: IntGauge,
    refusals: IntCounter,
}

#[derive(Default)]
struct State {
    total: Usage,
    /// By a hash of the caller's credentials. An entry is removed with the caller's last request.
    callers: HashMap<u64, Usage>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    requests: usize,
    bytes: usize,
}

/// RAII guard for one admitted request.
pub struct Permit {
    _reservation: Reservation,
    _connection: ActiveRequest,
}

struct Reservation {
    limiter: Arc<Limiter>,
    caller: u64,
    bytes: usize,
}

/// The limit that a request would exceed.
#[derive(Debug, PartialEq)]
enum Exceeded {
    Requests { held: usize, free: usize },
    Bytes { held: usize, free: usize },
    Connections { limit: usize },
}

impl Limiter {
    /// Registers the class's metrics in `registry`.
    pub fn new(class: Class, max_requests: usize, registry: &Registry) -> prometheus::Result<Arc<Self>> {
        let with_class = |name, help| opts!(name, help).const_label("class", class.label());
        let in_flight = with_class("zonegate_in_flight_requests", "Requests that count towards an in-flight limit.");
        let refusals = with_class("zonegate_overload_refusals_total", "Requests answered with 429 by such a limit.");
        let (in_flight, refusals) = (IntGauge::with_opts(in_flight)?, IntCounter::with_opts(refusals)?);
        registry.register(Box::new(in_flight.clone()))?;
        registry.register(Box::new(refusals.clone()))?;
        Ok(Arc::new(Self { class, max_requests, hasher: <_>::default(), state: <_>::default(), in_flight, refusals }))
    }

    /// Admits `request`, or returns its 429.
    pub fn try_admit<B: From<Bytes>>(
        self: &Arc<Self>,
        request: &Request<impl Body>,
        peer: &Peer,
    ) -> Result<Permit, Box<Response<B>>> {
        let try_acquire = || {
            let limit = self.class.max_busy_connections(peer.activity.max_connections());
            let reservation = self.try_reserve(self.identify_caller(request, peer), self.estimate_bytes(request))?;
            let connection = peer.activity.try_begin_request(limit).ok_or(Exceeded::Connections { limit })?;
            Ok(Permit { _reservation: reservation, _connection: connection })
        };
        try_acquire().map_err(|exceeded| Box::new(self.build_refusal(exceeded, request.version())))
    }

    /// The proxy's callers are told apart by credentials, because those behind a load balancer share one address.
    fn identify_caller<B>(&self, request: &Request<B>, peer: &Peer) -> u64 {
        // Nothing ever checks a token that is sent to the webhook.
        let token = request.headers().get(AUTHORIZATION).filter(|_| self.class != Class::Webhook);
        match (&peer.certificate, token) {
            (Some(certificate), _) => self.hasher.hash_one(&certificate[..]),
            (None, Some(token)) => self.hasher.hash_one(token.as_bytes()),
            (None, None) => self.hasher.hash_one(peer.addr.ip()),
        }
    }

    fn estimate_bytes(&self, request: &Request<impl Body>) -> usize {
        let headers = request.headers().iter();
        let header_bytes: usize =
            headers.map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD_BYTES).sum();
        let target_bytes = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
        let body_bytes = request.body().size_hint().upper().unwrap_or(u64::MAX).min(self.class.max_body_bytes());
        header_bytes + target_bytes + body_bytes as usize
    }

    fn try_reserve(self: &Arc<Self>, caller: u64, bytes: usize) -> Result<Reservation, Exceeded> {
        let State { total, callers } = &mut *self.state.lock();
        let held = callers.get(&caller).copied().unwrap_or_default();
        let free = Usage { requests: self.max_requests - total.requests, bytes: MAX_BUFFERED_BYTES - total.bytes };
        if held.requests >= free.requests {
            return Err(Exceeded::Requests { held: held.requests, free: free.requests });
        }
        if held.bytes + bytes > free.bytes {
            return Err(Exceeded::Bytes { held: held.bytes, free: free.bytes });
        }
        for usage in [total, callers.entry(caller).or_default()] {
            usage.requests += 1;
            usage.bytes += bytes;
        }
        self.in_flight.inc();
        Ok(Reservation { limiter: self.clone(), caller, bytes })
    }

    fn build_refusal<B: From<Bytes>>(&self, exceeded: Exceeded, version: Version) -> Response<B> {
        self.refusals.inc();
        let (description, is_pass_through) = (self.class.description(), self.class == Class::PassThrough);
        let message = match exceeded {
            Exceeded::Requests { held, free } => format!(
                "zonegate allows {} {description}{}, and each caller fewer than are free: \
                 this caller has {held}, and {free} are free",
                self.max_requests,
                if is_pass_through { " (--max-pass-through-requests)" } else { "" },
            ),
            Exceeded::Bytes { held, free } => format!(
                "zonegate buffers at most {} MiB of headers and bodies for {description}, and for each caller less \
                 than is free: this caller has {held} bytes, and {free} are free",
                MAX_BUFFERED_BYTES >> 20,
            ),
            Exceeded::Connections { limit } => {
                format!("zonegate is at its limit of {limit} connections for {description} (--max-connections)")
            }
        };
        let mut response = Status::not_now(OVERLOADED, message).into_response();
        // With this header client-go retries in silence. Drain tools retry an eviction themselves, and show the message.
        if self.class != Class::Eviction {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        // An HTTP/1.1 client would keep one connection open for each refused request.
        if is_pass_through && version < Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let State { total, callers } = &mut *self.limiter.state.lock();
        let held = callers.get_mut(&self.caller).expect("a caller with a reservation has an entry");
        for usage in [total, &mut *held] {
            usage.requests -= 1;
            usage.bytes -= self.bytes;
        }
        if held.requests == 0 {
            callers.remove(&self.caller);
        }
        self.limiter.in_flight.dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_limiter(max_requests: usize) -> Arc<Limiter> {
        Limiter::new(Class::PassThrough, max_requests, &Registry::new()).unwrap()
    }

    fn reserve_all(limiter: &Arc<Limiter>, caller: u64, bytes: usize) -> Vec<Reservation> {
        std::iter::from_fn(|| limiter.try_reserve(caller, bytes).ok()).collect()
    }

    #[test]
    fn each_caller_gets_half_of_the_free_requests() {
        let limiter = create_limiter(8);
        let reservations = [0, 1, 2, 3, 4].map(|caller| reserve_all(&limiter, caller, 1));
        assert_eq!(reservations.each_ref().map(Vec::len), [4, 2, 1, 1, 0]);
        assert_eq!(limiter.try_reserve(1, 1).err(), Some(Exceeded::Requests { held: 2, free: 0 }));
    }

    #[test]
    fn each_caller_gets_half_of_the_free_bytes() {
        let limiter = create_limiter(1_000);
        let reservations = [0, 1].map(|caller| reserve_all(&limiter, caller, 1 << 20));
        assert_eq!(reservations.each_ref().map(Vec::len), [64, 32]);
    }

    #[test]
    fn dropping_reservations_frees_capacity_and_caller_entries() {
        let limiter = create_limiter(8);
        drop(reserve_all(&limiter, 0, 1 << 20));
        let state = limiter.state.lock();
        assert_eq!((state.total.requests, state.total.bytes, state.callers.len()), (0, 0, 0));
        assert_eq!(limiter.in_flight.get(), 0);
    }
}
