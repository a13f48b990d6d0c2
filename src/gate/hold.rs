//! Held requests. One task for each namespace tries them again at every change there, in order of arrival.
//!
//! A held request holds nothing else, and leaves the queue when its future is dropped.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::view::View;

/// Time passing frees some requests too, and no change tells of that.
const TICK: Duration = Duration::from_millis(250);

/// Holds states `S` until trying one again gives a `T`.
pub(super) struct Holds<S, T> {
    queues: Arc<Mutex<Queues<S, T>>>,
    room: Semaphore,
    closed: CancellationToken,
    gauge: IntGauge,
}

type Queues<S, T> = HashMap<String, Arc<Queue<S, T>>>;
type Retry<S, T> = Box<dyn Fn(&mut S) -> Option<T> + Send>;
/// The time of arrival, and a tie-break.
type Key = (Instant, u64);

struct Queue<S, T> {
    held: Mutex<BTreeMap<Key, Held<S, T>>>,
    joined: Notify,
}

struct Held<S, T> {
    state: S,
    retry: Retry<S, T>,
    release: oneshot::Sender<(S, T)>,
}

/// Takes a request out of its queue, however its wait ends.
struct Leave<'a, S, T>(Arc<Queue<S, T>>, Key, &'a IntGauge);

impl<S: Send + 'static, T: Send + 'static> Holds<S, T> {
    pub fn new(limit: usize, gauge: IntGauge) -> Self {
        let room = Semaphore::new(limit.min(Semaphore::MAX_PERMITS));
        Self { queues: <_>::default(), room, closed: CancellationToken::new(), gauge }
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    /// `None` when the time is up, too many are held, or the server is stopping.
    pub async fn wait(
        &self,
        view: &View,
        namespace: String,
        (arrived, deadline): (Instant, Instant),
        state: S,
        retry: impl Fn(&mut S) -> Option<T> + Send + 'static,
    ) -> Option<(S, T)> {
        let _room = self.room.try_acquire().ok()?;
        let (release, released) = oneshot::channel();
        let key = (arrived, fastrand::u64(..));
        let _leave = {
            let mut queues = self.queues.lock();
            let queue = queues.entry(namespace).or_insert_with_key(|namespace| {
                let queue = Arc::new(Queue { held: <_>::default(), joined: Notify::new() });
                tokio::spawn(serve(self.queues.clone(), namespace.clone(), queue.clone(), view.changes(namespace)));
                queue
            });
            queue.held.lock().insert(key, Held { state, retry: Box::new(retry), release });
            queue.joined.notify_one();
            self.gauge.inc();
            Leave(queue.clone(), key, &self.gauge)
        };
        self.closed.run_until_cancelled(tokio::time::timeout_at(deadline.into(), released)).await?.ok()?.ok()
    }
}

async fn serve<S, T>(
    queues: Arc<Mutex<Queues<S, T>>>,
    namespace: String,
    queue: Arc<Queue<S, T>>,
    mut changes: watch::Receiver<()>,
) {
    loop {
        tokio::select! {
            Ok(()) = changes.changed() => {}
            () = queue.joined.notified() => {}
            () = tokio::time::sleep(TICK) => {}
        }
        queue.retry_all();
        let mut queues = queues.lock();
        if queue.held.lock().is_empty() {
            queues.remove(&namespace);
            return;
        }
    }
}

impl<S, T> Queue<S, T> {
    fn retry_all(&self) {
        let mut held = self.held.lock();
        let freed: Vec<_> =
            held.iter_mut().filter_map(|(key, held)| Some((*key, (held.retry)(&mut held.state)?))).collect();
        for (key, result) in freed {
            if let Some(Held { state, release, .. }) = held.remove(&key) {
                release.send((state, result)).ok();
            }
        }
    }
}

impl<S, T> Drop for Leave<'_, S, T> {
    fn drop(&mut self) {
        self.0.held.lock().remove(&self.1);
        self.2.dec();
    }
}
