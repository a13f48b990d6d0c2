//! Leader election on a Lease.
//!
//! Every write is conditional on the version last read. Expiry is measured on this process's own clock, from the last
//! change that it saw, so clocks need not agree. A leader that cannot renew stops before anyone may take over. A Lease
//! is still no fence: it saves work, and no budget's safety rests on it.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

/// One replica's part in the election.
pub struct Candidate {
    api: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    /// The version last seen, and since when.
    seen: Option<(Option<String>, Instant)>,
}

impl Candidate {
    pub fn new(api: Api<Lease>, name: String, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "zonegate".into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self { api, name, identity, duration, seen: None }
    }

    /// Runs `work` whenever this replica leads, and drops it when the lead is lost. Returns only if `work` does.
    pub async fn lead<F: Future>(&mut self, work: impl Fn() -> F) -> F::Output {
        loop {
            let since = self.acquire().await;
            info!(identity = self.identity, "leading");
            tokio::select! {
                output = work() => return output,
                () = self.keep(since) => warn!("no longer leading: the Lease was not renewed"),
            }
        }
    }

    /// Gives up the Lease if this replica holds it, so that the next leader need not wait for it to expire.
    pub async fn resign(self) {
        let release = async {
            let Some(mut lease) = self.api.get_opt(&self.name).await? else { return Ok(()) };
            if lease.spec.get_or_insert_default().holder_identity.take().as_ref() == Some(&self.identity) {
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
                info!("handed over the Lease");
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(self.duration / 3, release).await, Ok(Ok(()))) {
            warn!("could not hand over the Lease; it will expire instead");
        }
    }

    async fn acquire(&mut self) -> Instant {
        loop {
            let asked = Instant::now();
            if self.claim().await == Some(true) {
                return asked;
            }
            sleep(self.retry_period()).await;
        }
    }

    /// Renews until another replica holds the Lease, or two thirds of it have passed since the last renewal was sent.
    async fn keep(&mut self, mut renewed: Instant) {
        loop {
            let deadline = renewed + self.duration * 2 / 3;
            let renewal = async {
                sleep(self.retry_period()).await;
                (Instant::now(), self.claim().await)
            };
            match timeout_at(deadline, renewal).await {
                Ok((asked, Some(true))) => renewed = asked,
                Ok((_, None)) => {}
                Ok((_, Some(false))) | Err(_) => return,
            }
        }
    }

    fn retry_period(&self) -> Duration {
        self.duration * 2 / 15
    }

    /// Whether this replica now holds the Lease, or `None` if that is not known.
    async fn claim(&mut self) -> Option<bool> {
        match timeout(self.duration / 3, self.try_claim()).await {
            Ok(Ok(held)) => return Some(held),
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
            Ok(Err(error)) => warn!(lease = self.name, %error, "cannot claim the Lease"),
            Err(_) => warn!(lease = self.name, "cannot claim the Lease: no answer in time"),
        }
        None
    }

    async fn try_claim(&mut self) -> kube::Result<bool> {
        let found = self.api.get_opt(&self.name).await?;
        let exists = found.is_some();
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..Default::default() };
        let mut lease = found.unwrap_or(Lease { metadata, spec: None });

        let version = lease.metadata.resource_version.clone();
        self.seen.take_if(|(seen, _)| *seen != version);
        let unchanged_for = self.seen.get_or_insert((version, Instant::now())).1.elapsed();

        let now = MicroTime(Timestamp::now());
        let spec = lease.spec.get_or_insert_default();
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            let term = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
            if !holder.is_empty() && unchanged_for < term {
                return Ok(false);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        if exists {
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
        } else {
            self.api.create(&PostParams::default(), &lease).await?;
        }
        Ok(true)
    }
}
