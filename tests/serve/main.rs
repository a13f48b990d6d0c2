//! `zonegate serve` as a process: starting, reloading, leading and stopping.

mod dual_stack;
mod leading;
mod panicking;
mod reloading;
mod starting;

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");
