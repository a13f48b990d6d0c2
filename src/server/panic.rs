//! Ends the process when any task or thread panics.
//!
//! tokio would catch the panic and drop that task alone. A replica without its informer or reconciler refuses evictions
//! for ever while its probes pass, and a restart repairs it. Grants are persisted before use, so exiting loses none.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::{panic, process, thread};

use tracing::error;

/// The exit code of a Rust program whose main thread panics.
const EXIT_CODE: i32 = 101;

pub fn install_exit_hook() {
    panic::set_hook(Box::new(|info| {
        let backtrace = Backtrace::capture();
        error!(
            thread = thread::current().name(),
            location = info.location().map(display),
            panic = info.payload_as_str(),
            backtrace = (backtrace.status() == BacktraceStatus::Captured).then(|| display(&backtrace)),
            "a task panicked; exiting"
        );
        process::exit(EXIT_CODE);
    }));
}
