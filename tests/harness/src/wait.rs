//! Waiting on conditions, and the runtime on which everything that tests share runs.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// How long a condition may take on a heavily loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Runs a task on a runtime that outlives each test's own. Dropping the handle ends the task.
pub fn background<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(2).thread_name("harness").enable_all().build().expect("a runtime")
    });
    AbortOnDropHandle::new(RUNTIME.spawn(task))
}

/// The result of one look at a condition: `bool`, `Option`, or a `Result` whose last error is shown on failure.
pub trait Progress {
    type Output;
    fn done(self) -> Result<Self::Output, String>;
}

impl Progress for bool {
    type Output = ();
    fn done(self) -> Result<(), String> {
        self.ok_or_else(String::new)
    }
}

impl<T> Progress for Option<T> {
    type Output = T;
    fn done(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Progress for Result<T, E> {
    type Output = T;
    fn done(self) -> Result<T, String> {
        self.map_err(|last| format!("; last saw {last:?}"))
    }
}

/// Polls until the condition holds, and panics if it has not within [`PATIENCE`].
pub async fn eventually<P: Progress, F: Future<Output = P>>(what: &str, look: impl FnMut() -> F) -> P::Output {
    eventually_within(PATIENCE, what, look).await
}

/// [`eventually`], with another limit.
pub async fn eventually_within<P: Progress, F: Future<Output = P>>(
    limit: Duration,
    what: &str,
    mut look: impl FnMut() -> F,
) -> P::Output {
    let start = Instant::now();
    loop {
        match look().await.done() {
            Ok(output) => return output,
            Err(last) => assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}{last}"),
        }
        tokio::time::sleep((start.elapsed() / 5).clamp(Duration::from_millis(10), Duration::from_millis(250))).await;
    }
}
