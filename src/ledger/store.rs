//! One budget's durable record: the newest version known, writes on top of it, and what keeps it from being trusted.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, api::PostParams, core::Request};
use serde_json::json;

use crate::{
    api::zdb::{ZdbStatus, ZoneDisruptionBudget},
    budget::{GRANT_EXPIRY, StoredZdb, Zdb},
};

/// A controller that wrote a status this recently is taken to be still running.
pub const RIVAL_SILENCE: Duration = Duration::from_secs(30);

/// How often a CRD that drops grants is tried again.
const PRUNED_RETRY: Duration = Duration::from_secs(3);

pub const PRUNED: &str =
    "the installed CRD drops status.grants, as AWS's does; run `zonegate crds | kubectl apply -f -`";

/// Why nothing is granted while another controller writes `zdb`'s status.
pub fn rivalry(zdb: &Zdb) -> String {
    let who = zdb.rival.as_ref().map_or("another controller".into(), |(manager, _)| format!("{manager:?}"));
    format!("{who} is writing its status and would erase grants; stop AWS's controller")
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    /// Nothing was written.
    #[error("its status keeps being changed by other writers")]
    Conflict,
    #[error("{PRUNED}")]
    Pruned,
    #[error("writing its status failed: {0}")]
    Write(Box<kube::Error>),
    #[error("{0}")]
    Read(#[from] crate::view::Error),
    #[error("the apiserver did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

pub(super) struct Store {
    client: kube::Client,
    zdb: Arc<Zdb>,
    /// The version that the view last had.
    watched: u64,
    /// Another controller writes this status. Nothing is granted or written until the time has passed.
    rival: Option<(Arc<str>, Instant)>,
    /// The last write lost its grants. It is tried again at this time.
    pruned: Option<Instant>,
    /// The stored status was overwritten, and `zdb` has the one to put back.
    overwritten: bool,
}

impl Store {
    pub fn new(client: kube::Client, zdb: Arc<Zdb>) -> Self {
        let mut store =
            Self { client, watched: zdb.version, zdb: zdb.clone(), rival: None, pruned: None, overwritten: false };
        store.replace(zdb);
        store
    }

    pub fn zdb(&self) -> &Arc<Zdb> {
        &self.zdb
    }

    /// Takes the view's copy unless a write's reply is newer. A view that goes backwards has seen etcd restored.
    pub fn watch(&mut self, zdb: Arc<Zdb>) {
        let restored = zdb.version < std::mem::replace(&mut self.watched, zdb.version);
        if restored || zdb.version > self.zdb.version {
            self.replace(zdb);
        }
    }

    pub fn replace(&mut self, mut zdb: Arc<Zdb>) {
        let mut silence = zdb.rival.as_ref().and_then(|(_, wrote)| {
            RIVAL_SILENCE.checked_sub(Timestamp::now().duration_since(*wrote).try_into().unwrap_or_default())
        });
        self.overwritten = zdb.writable && zdb.status.format.is_none() && self.zdb.status.format.is_some();
        if self.overwritten {
            // Other replicas' grants may have been lost too. By the end of this, each has acted or never will.
            silence = Some(GRANT_EXPIRY);
            Arc::make_mut(&mut zdb).status = self.zdb.status.clone();
        }
        if let Some(silence) = silence {
            let why = rivalry(&zdb);
            if self.rival_until().is_none() {
                tracing::error!(namespace = %zdb.namespace, zdb = %zdb.name, "granting nothing: {why}");
            }
            self.rival = Some((why.into(), Instant::now() + silence));
        }
        if zdb.status.format.is_some() && !self.overwritten {
            self.pruned = None;
        }
        self.zdb = zdb;
    }

    fn rival_until(&self) -> Option<&(Arc<str>, Instant)> {
        self.rival.as_ref().filter(|(_, until)| Instant::now() < *until)
    }

    /// Why no grant can be recorded.
    pub fn trouble(&self) -> Option<Arc<str>> {
        let unwritable = self.zdb.fault.as_deref().filter(|_| !self.zdb.writable);
        let rival = self.rival_until().map(|(why, _)| &**why);
        unwritable.or(rival).or(self.pruned.map(|_| PRUNED)).map(Arc::from)
    }

    pub fn may_write(&self) -> bool {
        self.zdb.writable && self.rival_until().is_none() && self.pruned.is_none_or(|retry| retry <= Instant::now())
    }

    /// Whether a write is due whatever it holds: to put back a lost status, or to learn if the CRD has been replaced.
    pub fn must_write(&self) -> bool {
        self.overwritten || self.pruned.is_some()
    }

    /// Writes `status` if the stored budget is still the one that [`Store::zdb`] gives.
    pub async fn write(&mut self, status: &ZdbStatus) -> Result<(), Error> {
        let Zdb { namespace, name, uid, version, .. } = &*self.zdb;
        let body = json!({
            "apiVersion": ZoneDisruptionBudget::api_version(&()),
            "kind": ZoneDisruptionBudget::kind(&()),
            "metadata": { "name": name, "uid": uid, "resourceVersion": version.to_string() },
            "status": status,
        });
        let params = PostParams { field_manager: Some(crate::api::FIELD_MANAGER.into()), ..<_>::default() };
        let request = Request::new(ZoneDisruptionBudget::url_path(&(), Some(namespace)))
            .replace_subresource("status", name, &params, body.to_string().into_bytes())
            .map_err(|error| Error::Write(kube::Error::BuildRequest(error).into()))?;
        let written = match self.client.request::<StoredZdb>(request).await {
            Ok(written) => Zdb::from(written),
            Err(kube::Error::Api(refusal)) if matches!(refusal.code, 404 | 409) => return Err(Error::Conflict),
            Err(error) => return Err(Error::Write(error.into())),
        };
        // A CRD without the field drops it and still answers 200.
        let whole = written.status.format.is_some() && written.status.grants.len() == status.grants.len();
        if !whole && self.pruned.is_none() {
            tracing::error!(%namespace, zdb = %name, "granting nothing: {PRUNED}");
        }
        self.pruned = (!whole).then(|| Instant::now() + PRUNED_RETRY);
        self.overwritten &= !whole;
        self.zdb = match self.overwritten {
            true => Arc::new(Zdb { status: self.zdb.status.clone(), ..written }),
            false => Arc::new(written),
        };
        if whole { Ok(()) } else { Err(Error::Pruned) }
    }
}
