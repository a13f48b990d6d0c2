//! Enters the gate's queue for each budget that someone else holds open, so that the drain's zone gets a turn.
//!
//! Only a real eviction enters the queue. It is sent only once a dry run has shown that a gate is there to refuse it.

use foldhash::HashSet;
use kube::Client;

use super::{
    calls::{self, Reply},
    record::Record,
};
use crate::{
    budget::Cost,
    cli::{
        targets::Target,
        wave::{Block, Books, Move, Queue, Tally, is_up},
    },
    gate::Denied,
};

/// Returns the evictions that the gate allowed after all, because the other zone recovered after the dry run.
pub async fn enter_gate_queues(
    client: &Client,
    record: &mut Record,
    queue: &Queue,
    tally: &Tally<'_>,
    books: &Books,
    grace_seconds: i64,
) -> Vec<Move> {
    let (mut asked, mut evicted) = (HashSet::default(), Vec::new());
    for (block, lane) in queue.blocked(tally) {
        let (Block::Gate(Denied::Zdb(standing, obstacle, _)), target) = (block, &lane[0]) else { continue };
        let zdb = &standing.zdb;
        let is_held_by_others = zdb.status.grants.iter().any(|grant| !record.was_evicted(&grant.uid));
        if !obstacle.queues() || !is_up(target) || !is_held_by_others || record.is_open(&zdb.uid) {
            continue;
        }
        if asked.insert(zdb.uid.clone())
            && let Reply::Refused(why) = calls::evict(client, target, grace_seconds, true).await
            && why.contains(&format!("zdb/{}: zone ", zdb.name))
        {
            let taken = charge_all_budgets(target, books);
            let attempt = record.grant(&taken, books);
            match calls::evict(client, target, grace_seconds, false).await {
                Reply::Evicted => evicted.push(taken),
                Reply::Refused(_) | Reply::Fatal(_) => record.release(&attempt),
                Reply::Unknown(_) => {}
            }
        }
    }
    evicted
}

/// The move of an available `target` that takes an allowance from each of its enforced ZDBs.
fn charge_all_budgets(target: &Target, books: &Books) -> Move {
    let subject = &target.subject;
    let enforced = subject.budgets.iter().filter(|(zdb, _)| books.get(zdb.uid()).is_some_and(|it| !it.zdb().dry_run));
    let charges = enforced.map(|(zdb, zone)| (zdb.uid().clone(), subject.member(zone.clone()), Cost::Allowance));
    Move { target: target.clone(), pdb: None, charges: charges.collect() }
}
