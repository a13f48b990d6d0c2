//! The handle by which others follow one ZoneDisruptionBudget.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use arc_swap::ArcSwap;
use tokio::sync::Notify;

use crate::{api::names::Uid, budget::Zdb};

/// One ZDB, by UID: a new object of the same name gets a new handle.
#[derive(Debug)]
pub struct Tracked {
    uid: Uid,
    name: Arc<str>,
    zdb: ArcSwap<Zdb>,
    changed: Notify,
    gone: AtomicBool,
}

impl Tracked {
    pub(super) fn new(zdb: Arc<Zdb>) -> Arc<Self> {
        let (uid, name) = (zdb.uid.clone(), zdb.name.clone());
        Arc::new(Self { uid, name, zdb: zdb.into(), changed: Notify::new(), gone: false.into() })
    }

    pub fn uid(&self) -> &Uid {
        &self.uid
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn zdb(&self) -> Arc<Zdb> {
        self.zdb.load_full()
    }

    /// Returns once the ZDB, or a pod, owner, zone or repair in its scope, has changed since the last return.
    /// Only one task may wait here.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Acquire)
    }

    pub(super) fn mark(&self) {
        self.changed.notify_one();
    }

    pub(super) fn replace(&self, zdb: Arc<Zdb>) {
        self.zdb.store(zdb);
        self.mark();
    }

    pub(super) fn end(&self) {
        self.gone.store(true, Ordering::Release);
        self.mark();
    }
}
