//! zonegate's own connection to the apiserver, for the server and the commands alike.
//!
//! No error that leaves this module, or a client made here, holds a credential: each has passed [`redact_error`].

mod credentials;
mod kubeconfig;
mod proxy;
mod redact;
mod renewal;
mod source;

use anyhow::{Result, anyhow, ensure};
use http::{HeaderValue, header::USER_AGENT};
use kube::{Client, Config, client::ClientBuilder};
use secrecy::ExposeSecret;
use tower::{BoxError, util::MapErrLayer};

use self::credentials::CredentialSource;
pub use self::{kubeconfig::SelectedContext, redact::redact_error, source::Source};

/// A client that never repeats a request by itself: a 429 is an answer that callers must see.
///
/// Blocks while the credential plugin of `config`, if it has one, runs for the first time.
pub fn connect(mut config: Config) -> Result<Client> {
    config.default_retry = false;
    // The apiserver takes the field manager from the user agent when a write names none.
    config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("zonegate/", env!("CARGO_PKG_VERSION")))));
    let url = config.cluster_url.clone();
    let client = match CredentialSource::take_from(&mut config.auth_info) {
        Some(source) => renewal::build_renewing_client(config, source),
        None => build_client(config),
    };
    client.map_err(|error| anyhow!("cannot set up a client for {url}: {error}"))
}

/// kube's own client, with its errors redacted.
fn build_client(config: Config) -> Result<Client> {
    // kube would panic.
    let token = config.auth_info.token.as_ref().map(ExposeSecret::expose_secret);
    ensure!(token.is_none_or(|token| HeaderValue::from_str(token).is_ok()), "the token is not a valid HTTP header");
    let redact = |error: BoxError| match error.is::<hyper_util::client::legacy::Error>() {
        // A transport error quotes no request, and keeps its type and its chain of causes.
        true => error,
        false => redact_error(&*error).into(),
    };
    let builder = ClientBuilder::try_from(config).map_err(|error| redact_error(&error))?;
    Ok(builder.with_layer(&MapErrLayer::new(redact)).build())
}
