//! The open connections of one listener, and which to close when descriptors or memory run out.
//!
//! Idle connections are closed in least-recently-used order, so no number of them keeps a new client out.

use std::cmp::Reverse;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::activity::Activity;

/// The estimated memory of one listener's idle connections and unread refusals.
const MAX_UNACCOUNTED_BYTES: usize = 128 << 20;
/// A connection is not closed for another before it has been idle this long, so that it can finish its handshake.
const MIN_IDLE_TIME: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// This many connections cannot exceed [`MAX_UNACCOUNTED_BYTES`], so no timer runs for them.
const SWEEP_THRESHOLD: usize = 32;

pub(super) struct Connections {
    /// One permit for each open socket.
    sockets: Arc<Semaphore>,
    tasks: Vec<(Arc<Activity>, AbortHandle)>,
    next_sweep: Instant,
}

impl Connections {
    /// Allows a few more sockets than `max_busy`, on which requests past that limit get their 429.
    pub fn new(max_busy: usize) -> Self {
        let sockets = Arc::new(Semaphore::new(max_busy + max_busy.div_ceil(8).min(128)));
        Self { sockets, tasks: Vec::new(), next_sweep: Instant::now() }
    }

    pub fn insert(&mut self, activity: Arc<Activity>, task: AbortHandle) {
        self.tasks.push((activity, task));
    }

    /// Waits for the permit for one more socket. If none is free, closes the connection that has been idle longest.
    pub async fn acquire_permit(&mut self) -> OwnedSemaphorePermit {
        loop {
            if self.sockets.available_permits() == 0 {
                self.close_longest_idle();
            }
            if let Ok(permit) = timeout(SWEEP_INTERVAL, self.sockets.clone().acquire_owned()).await {
                return permit.expect("the semaphore is never closed");
            }
            self.sweep();
        }
    }

    /// Resolves when [`Self::sweep`] is due.
    pub async fn wait_for_sweep(&self) {
        if self.tasks.len() > SWEEP_THRESHOLD { sleep_until(self.next_sweep).await } else { pending().await }
    }

    /// Removes finished tasks, and closes connections until the rest fit in [`MAX_UNACCOUNTED_BYTES`].
    pub fn sweep(&mut self) {
        self.next_sweep = Instant::now() + SWEEP_INTERVAL;
        self.tasks.retain(|(_, task)| !task.is_finished());
        let mut usages: Vec<_> = self.tasks.iter().map(|(activity, task)| (activity.get_usage(), task)).collect();
        let mut total_bytes: usize = usages.iter().map(|(usage, _)| usage.unaccounted_bytes).sum();
        if total_bytes <= MAX_UNACCOUNTED_BYTES {
            return;
        }
        // Idle connections first, oldest first. Then the busy ones that have the most unread refusals.
        usages.sort_by_key(|(usage, _)| usage.idle_since.ok_or(Reverse(usage.unaccounted_bytes)));
        for (usage, task) in usages {
            task.abort();
            total_bytes -= usage.unaccounted_bytes;
            if total_bytes <= MAX_UNACCOUNTED_BYTES {
                break;
            }
        }
    }

    fn close_longest_idle(&mut self) {
        let running = self.tasks.iter().enumerate().filter(|(_, (_, task))| !task.is_finished());
        let oldest = running.filter_map(|(index, (activity, _))| Some((activity.get_usage().idle_since?, index))).min();
        if let Some((_, index)) = oldest.filter(|(idle_since, _)| idle_since.elapsed() >= MIN_IDLE_TIME) {
            self.tasks.swap_remove(index).1.abort();
        }
    }
}
