//! Pure arithmetic: records and a time in, a verdict and its reason out.
//!
//! [`Standing::count`] counts a budget's pods by zone, [`Standing::judge`] answers for one pod, [`closable`] says which
//! grants have their proof, and [`judge_pdbs`] mirrors the apiserver's eviction handler.

mod account;
mod closing;
mod down;
mod pdb;
mod reason;
mod records;
mod standing;
mod turns;
mod verdict;
mod zdb;

#[cfg(test)]
pub(crate) mod fixture;
#[cfg(test)]
mod tests;

pub use closing::{GRANT_EXPIRY, closable};
pub use down::{Down, State};
pub use pdb::{PdbObstacle, PdbVerdict, SEVERAL_PDBS, judge_pdbs};
pub use reason::{Age, LONG_DOWN, REFUSAL};
pub use records::{Availability, Expects, Member, Owner, Pdb, Phase, Pod, Scope, Workload};
pub use standing::{Attempt, Standing, ZoneCount};
pub use turns::{WAITER_LAPSE, note_waiting, start_turn};
pub use verdict::{Cost, Obstacle, Pending};
pub use zdb::{Amount, RECREATION_TIMEOUT, StoredZdb, Zdb, go_duration};
