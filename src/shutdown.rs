//! The end of the process, as every long-lived task sees it.
//!
//! Once shutdown has begun no connection is accepted, and the process waits for the tasks spawned here.

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;

/// A cheap handle to the process's one shutdown.
#[derive(Clone, Debug, Default)]
pub struct Shutdown {
    begun: CancellationToken,
    tasks: TaskTracker,
}

impl Shutdown {
    pub fn new() -> Self {
        Self::default()
    }

    /// Resolves when work with no end of its own, such as a watch, should end.
    pub async fn begun(&self) {
        self.begun.cancelled().await;
    }

    /// [`Self::begun`], for storing in a stream.
    pub fn begun_owned(&self) -> WaitForCancellationFutureOwned {
        self.begun.clone().cancelled_owned()
    }

    /// Runs a task that the process waits for before it exits.
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(&self, task: F) -> JoinHandle<F::Output> {
        self.tasks.spawn(task)
    }

    /// Begins the shutdown, and resolves when every task has ended.
    pub async fn finish(&self) {
        self.begun.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
