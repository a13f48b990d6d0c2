//! Clocks, medians, and what Linux says of a process.

use std::{
    fs,
    time::{Duration, Instant},
};

use harness::Process;

pub async fn timed<T>(work: impl Future<Output = T>) -> (Duration, T) {
    let started = Instant::now();
    let output = work.await;
    (started.elapsed(), output)
}

pub fn median<T: PartialOrd>(mut samples: Vec<T>) -> T {
    samples.sort_by(|a, b| a.partial_cmp(b).expect("a number"));
    samples.swap_remove(samples.len() / 2)
}

/// The median for each subject. They take turns, so that a change in the machine's load falls on all alike.
pub async fn in_turns<S, T: PartialOrd, const N: usize>(
    rounds: usize,
    subjects: &[S; N],
    mut sample: impl AsyncFnMut(&S) -> T,
) -> [T; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        for (subject, samples) in subjects.iter().zip(&mut samples) {
            samples.push(sample(subject).await);
        }
    }
    samples.map(median)
}

/// Returns within a few milliseconds of the condition, where [`harness::eventually`] backs off.
pub async fn promptly(what: &str, limit: Duration, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < limit, "waited {limit:?} in vain until {what}");
        tokio::time::sleep((started.elapsed() / 200).max(Duration::from_millis(1))).await;
    }
}

/// The processor time that its living threads have had, in the kernel too.
pub fn cpu(process: &Process) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).expect("a running process");
    let nanos = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    Duration::from_nanos(threads.flatten().filter_map(nanos).sum())
}

/// The most memory that it has had resident, in bytes, its program's pages included.
pub fn peak_memory(process: &Process) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).expect("a running process");
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
    kib.map(|kib: f64| kib * 1024.0).expect("VmHWM")
}

/// Lowers its [`peak_memory`] to what is resident now, and returns that.
pub fn reset_peak_memory(process: &Process) -> f64 {
    fs::write(format!("/proc/{}/clear_refs", process.id()), "5").expect("a running process");
    peak_memory(process)
}
