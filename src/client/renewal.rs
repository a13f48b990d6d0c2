//! A client that fetches a new credential when the last one expires or gets a 401.
//!
//! A client certificate belongs to a connection, so each credential has a kube client and connections of its own.
//! Requests in flight finish on the old ones. At most one fetch runs at a time, and all requests wait for it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};
use std::time::Duration;

use anyhow::Result;
use http::{Request, Response, StatusCode};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Client, Config, client::Body};
use tokio::{sync::Mutex, task::spawn_blocking, time::Instant};
use tower::{BoxError, service_fn};

use super::{build_client, credentials::CredentialSource};

/// The result of a fetch, even a failure, is used for at least this long.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);

/// A credential is renewed this long before it expires, or a tenth of its lifetime if that is less.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_secs(10);

struct Renewer {
    config: Config,
    source: CredentialSource,
    latest: Arc<Mutex<FetchResult>>,
}

struct FetchResult {
    /// The error is a redacted message.
    client: Result<Arc<AuthenticatedClient>, String>,
    finished_at: Instant,
}

struct AuthenticatedClient {
    client: Client,
    renew_at: Option<Timestamp>,
    is_rejected: AtomicBool,
}

/// Fetches the first credential from `source`, blocking meanwhile, and fails if there is none.
pub fn build_renewing_client(config: Config, source: CredentialSource) -> Result<Client> {
    let first = FetchResult { client: Ok(authenticate_client(&config, &source)?), finished_at: Instant::now() };
    let namespace = config.default_namespace.clone();
    let renewer = Arc::new(Renewer { config, source, latest: Arc::new(Mutex::new(first)) });
    Ok(Client::new(service_fn(move |request| renewer.clone().send_request(request)), namespace))
}

fn authenticate_client(config: &Config, source: &CredentialSource) -> Result<Arc<AuthenticatedClient>> {
    let (credential, mut config) = (source.fetch_credential()?, config.clone());
    let renew_at = credential.expiration_timestamp.map(|expiry| {
        expiry - (expiry.duration_since(Timestamp::now()) / 10).clamp(SignedDuration::ZERO, RENEWAL_MARGIN)
    });
    credential.apply_to(&mut config.auth_info)?;
    Ok(Arc::new(AuthenticatedClient { client: build_client(config)?, renew_at, is_rejected: false.into() }))
}

impl Renewer {
    async fn send_request(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let current = self.get_client().await?;
        let response = current.client.send(request).await?;
        current.is_rejected.fetch_or(response.status() == StatusCode::UNAUTHORIZED, Relaxed);
        Ok(response)
    }

    async fn get_client(self: Arc<Self>) -> Result<Arc<AuthenticatedClient>, BoxError> {
        let mut latest = self.latest.clone().lock_owned().await;
        if latest.needs_renewal() {
            // The task owns the lock, so a request that is cancelled neither loses the result nor lets a second start.
            let renew = move || {
                let client = authenticate_client(&self.config, &self.source).map_err(|error| error.to_string());
                *latest = FetchResult { client, finished_at: Instant::now() };
                latest
            };
            latest = spawn_blocking(renew).await?;
        }
        Ok(latest.client.clone()?)
    }
}

impl FetchResult {
    fn needs_renewal(&self) -> bool {
        let is_usable = self.client.as_ref().is_ok_and(|client| {
            !client.is_rejected.load(Relaxed) && client.renew_at.is_none_or(|renew_at| Timestamp::now() < renew_at)
        });
        !is_usable && self.finished_at.elapsed() >= MIN_FETCH_INTERVAL
    }
}
