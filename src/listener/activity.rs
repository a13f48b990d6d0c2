//! What each connection is doing, which decides whether it may be closed to free a descriptor or memory.
//!
//! A connection is busy while it carries a request that a [`Limiter`](crate::limiter::Limiter) admitted. Otherwise it
//! is idle: also during its handshake, while request headers arrive, and while a refusal waits to be read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::MAX_HEADER_BYTES;

/// Estimated memory of a connection before its first request.
const NEW_CONNECTION_BYTES: usize = 8 << 10;
/// Estimated memory of the TLS and HTTP buffers of a connection that has served a request.
const USED_CONNECTION_BYTES: usize = 64 << 10;
/// Estimated memory of a short response and its HTTP/2 stream.
const UNSENT_RESPONSE_BYTES: usize = 2 << 10;

/// The busy connections of one listener.
#[derive(Debug)]
pub(super) struct BusyConnections {
    limit: usize,
    count: AtomicUsize,
}

impl BusyConnections {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, count: AtomicUsize::new(0) })
    }
}

/// The activity of one connection.
#[derive(Debug)]
pub struct Activity {
    busy_connections: Arc<BusyConnections>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    active_requests: usize,
    unsent_responses: usize,
    /// Bytes read since the last request's headers were parsed.
    received_bytes: usize,
    /// The highest `received_bytes`. hyper keeps a read buffer at the size to which it grew.
    peak_received_bytes: usize,
    has_served: bool,
    last_used: Instant,
}

/// A snapshot of an [`Activity`].
pub(super) struct Usage {
    /// `None` while the connection is busy.
    pub idle_since: Option<Instant>,
    /// Estimated memory that no limiter accounts for.
    pub unaccounted_bytes: usize,
}

/// Keeps a connection busy until it is dropped.
pub struct ActiveRequest(Arc<Activity>);

/// Counts a response that holds no permit, until it is dropped.
pub(super) struct UnsentResponse(Arc<Activity>);

impl Activity {
    pub(super) fn new(busy_connections: Arc<BusyConnections>) -> Arc<Self> {
        let state = State {
            active_requests: 0,
            unsent_responses: 0,
            received_bytes: 0,
            peak_received_bytes: 0,
            has_served: false,
            last_used: Instant::now(),
        };
        Arc::new(Self { busy_connections, state: Mutex::new(state) })
    }

    /// The most connections of this connection's listener that may be busy.
    pub fn max_connections(&self) -> usize {
        self.busy_connections.limit
    }

    /// Marks the connection busy. Returns `None` if it is idle and `max_busy` other connections are busy.
    pub fn try_begin_request(self: &Arc<Self>, max_busy: usize) -> Option<ActiveRequest> {
        let mut state = self.state.lock();
        if state.active_requests == 0 {
            let increment = |count| (count < max_busy).then_some(count + 1);
            self.busy_connections.count.try_update(Relaxed, Relaxed, increment).ok()?;
        }
        state.active_requests += 1;
        Some(ActiveRequest(self.clone()))
    }

    pub(super) fn record_read(&self, byte_count: usize) {
        let mut state = self.state.lock();
        state.received_bytes = state.received_bytes.saturating_add(byte_count);
        state.peak_received_bytes = state.peak_received_bytes.max(state.received_bytes);
    }

    pub(super) fn record_request(&self) {
        let mut state = self.state.lock();
        (state.received_bytes, state.has_served, state.last_used) = (0, true, Instant::now());
    }

    pub(super) fn begin_response(self: Arc<Self>) -> UnsentResponse {
        self.state.lock().unsent_responses += 1;
        UnsentResponse(self)
    }

    pub(super) fn get_usage(&self) -> Usage {
        let state = self.state.lock();
        let response_bytes = state.unsent_responses * UNSENT_RESPONSE_BYTES;
        if state.active_requests > 0 {
            return Usage { idle_since: None, unaccounted_bytes: response_bytes };
        }
        let base_bytes = if state.has_served { USED_CONNECTION_BYTES } else { NEW_CONNECTION_BYTES };
        let unaccounted_bytes = base_bytes + state.peak_received_bytes.min(MAX_HEADER_BYTES) + response_bytes;
        Usage { idle_since: Some(state.last_used), unaccounted_bytes }
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.active_requests -= 1;
        if state.active_requests == 0 {
            state.last_used = Instant::now();
            self.0.busy_connections.count.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for UnsentResponse {
    fn drop(&mut self) {
        self.0.state.lock().unsent_responses -= 1;
    }
}
