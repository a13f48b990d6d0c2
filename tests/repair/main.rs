//! Node repair on a real control plane. The tests play the remediator.

mod admission;
mod controller;
mod inputs;
mod ledger;
mod limits;
#[expect(dead_code, reason = "these tests inject only some of the faults")]
#[path = "../faults/link.rs"]
mod link;
#[expect(dead_code, reason = "these tests do not count connections")]
#[path = "../faults/relay.rs"]
mod relay;
mod site;
mod unknown_fields;

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");
