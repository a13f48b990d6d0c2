//! The ZDB status controller. The ledger already counts every budget and is the one writer of its status, so leading
//! only means asking it to write the counts whenever they change.

use std::sync::Arc;

use crate::ledger::Ledger;

pub async fn run(ledger: Arc<Ledger>) {
    let _reporting = ledger.report();
    std::future::pending().await
}
