//! Requests to the apiserver.
//!
//! - A caller's token travels only on connections that were made without zonegate's credentials.
//! - zonegate's credentials go only on a request that names whom to impersonate.

use std::{error::Error as _, future::ready, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{TryFutureExt, future::BoxFuture};
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, Uri,
    header::ACCEPT,
    uri::{Authority, PathAndQuery, Scheme},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use kube::client::{ConfigExt, middleware::AuthLayer};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::{
    Body,
    identity::{Caller, IMPERSONATE_USER},
    pool::{CONNECT_TIMEOUT, Pool, PoolLimits},
};
use crate::{api::status::Status, client::redact_error, limiter::OVERLOADED};

const MAX_REPLY: usize = 1 << 20;

/// The apiserver gave no usable answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    NotSent(SendError),
    #[error("zonegate got no answer from the apiserver: {0}")]
    Unanswered(String),
    #[error("zonegate cannot check the caller's rights: {0}")]
    Review(String),
}

/// Why a request was never sent.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SendError {
    #[error("zonegate cannot reach the apiserver: {0}")]
    Unreachable(String),
    #[error("zonegate is at its limit of {limit} {description} in flight to the apiserver")]
    Overloaded { limit: usize, description: &'static str },
}

impl<T: Into<String>> From<T> for SendError {
    fn from(cause: T) -> Self {
        Self::Unreachable(cause.into())
    }
}

impl Failure {
    /// The reply to an eviction.
    pub fn not_now(&self) -> Response<Body> {
        let cause = match self {
            Self::NotSent(SendError::Unreachable(_)) => "ApiserverUnreachable",
            Self::NotSent(SendError::Overloaded { .. }) => OVERLOADED,
            Self::Unanswered(_) => "ApiserverTimeout",
            Self::Review(_) => "AccessReviewFailed",
        };
        Status::not_now(cause, self.to_string()).into_response()
    }
}

impl From<legacy::Error> for Failure {
    fn from(error: legacy::Error) -> Self {
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let why = root.unwrap_or(&error).to_string();
        if error.is_connect() { Self::NotSent(why.into()) } else { Self::Unanswered(why) }
    }
}

/// Which connections a short request may use.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// One of its own. The apiserver closes an HTTP/2 connection on which a caller fails to authenticate.
    Alone,
    /// For callers known to authenticate. A burst of evictions then costs no handshakes.
    Multiplexed,
}

/// A short POST whose reply, in JSON, is read whole.
pub struct Call<'a> {
    pub path_and_query: &'a str,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub sharing: Sharing,
    pub timeout: Duration,
}

/// The apiserver, as callers reach it.
pub struct Upstream {
    scheme: Scheme,
    authority: Authority,
    /// The path of the cluster's URL, without a trailing slash.
    prefix: String,
    nameless: Pool,
    own: Option<(Pool, Option<AuthLayer>)>,
    limits: PoolLimits,
    /// One permit for each call with [`Sharing::Alone`].
    exclusive_calls: Semaphore,
}

impl Upstream {
    pub fn new(config: &kube::Config, impersonate: bool, limits: PoolLimits) -> anyhow::Result<Self> {
        let url = &config.cluster_url;
        let (scheme, authority) = url.scheme().zip(url.authority()).with_context(|| format!("{url} is not a URL"))?;
        if *scheme != Scheme::HTTPS {
            tracing::warn!(%url, "callers' credentials go to the apiserver unencrypted");
        }
        let mut nameless = config.clone();
        nameless.auth_info = Default::default();
        Ok(Self {
            scheme: scheme.clone(),
            authority: authority.clone(),
            prefix: url.path().trim_end_matches('/').into(),
            nameless: Pool::new(&nameless, limits)?,
            own: if impersonate {
                Some((Pool::new(config, limits)?, config.auth_layer().map_err(|error| redact_error(&error))?))
            } else {
                None
            },
            limits,
            exclusive_calls: Semaphore::new(limits.exclusive_calls),
        })
    }

    /// Sends a request, and returns when the head of its reply has come.
    pub async fn stream(&self, caller: &Caller, mut request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        self.prepare(caller, &mut request).await?.send_pass_through(request).await
    }

    pub async fn call(&self, caller: &Caller, call: Call<'_>) -> Result<Response<Bytes>, Failure> {
        let mut request = Request::new(call.body.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = call.path_and_query.parse().map_err(not_sent)?;
        *request.headers_mut() = call.headers;
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
        let exchange = async {
            let pool = self.prepare(caller, &mut request).await?;
            let (_permit, response) = match call.sharing {
                Sharing::Alone => (Some(self.acquire_exclusive_call().await?), pool.send_exclusive(request).await?),
                Sharing::Multiplexed => (None, pool.send_multiplexed(request).await?),
            };
            let (head, body) = response.into_parts();
            let body = Limited::new(body, MAX_REPLY).collect().await;
            Ok(Response::from_parts(head, body.map_err(|error| Failure::Unanswered(error.to_string()))?.to_bytes()))
        };
        let late = |_| Err(Failure::Unanswered(format!("none came within {:?}", call.timeout)));
        timeout(call.timeout, exchange).await.unwrap_or_else(late)
    }

    /// These calls take milliseconds and a drain may make hundreds at once, so they queue as for a new connection.
    async fn acquire_exclusive_call(&self) -> Result<SemaphorePermit<'_>, Failure> {
        let permit = timeout(CONNECT_TIMEOUT, self.exclusive_calls.acquire()).await.ok().and_then(Result::ok);
        let limit = self.limits.exclusive_calls;
        permit.ok_or(Failure::NotSent(SendError::Overloaded { limit, description: "access reviews and dry runs" }))
    }

    /// Addresses the request, and picks the connections that it may use.
    async fn prepare(&self, caller: &Caller, request: &mut Request<Body>) -> Result<&Pool, Failure> {
        *request.version_mut() = http::Version::HTTP_11;
        *request.uri_mut() = self.locate(request.uri()).map_err(not_sent)?;
        let (pool, token) = match (caller, &self.own) {
            (Caller::Bearer, _) => return Ok(&self.nameless),
            (Caller::Certified(_), Some(own)) if request.headers().contains_key(IMPERSONATE_USER) => own,
            (Caller::Certified(_), _) => return Err(not_sent("the request would run as zonegate")),
        };
        if let Some(token) = token {
            request.headers_mut().extend(authorization(token).await?);
        }
        Ok(pool)
    }

    fn locate(&self, uri: &Uri) -> Result<Uri, http::Error> {
        let mut target = uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        if !self.prefix.is_empty() {
            target = format!("{}{target}", self.prefix).try_into()?;
        }
        Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone()).path_and_query(target).build()
    }
}

/// The header with zonegate's current token, which kube hands out only by putting it on a request.
fn authorization(token: &AuthLayer) -> BoxFuture<'static, Result<HeaderMap, Failure>> {
    let echo =
        service_fn(|request: Request<String>| ready(Ok::<_, BoxError>(Response::new(request.headers().clone()))));
    let stamped = token.layer(echo).oneshot(Request::default()).map_ok(Response::into_body);
    // kube's errors can quote credentials.
    Box::pin(stamped.map_err(|_| not_sent("its own token is unreadable")))
}

fn not_sent(why: impl ToString) -> Failure {
    Failure::NotSent(why.to_string().into())
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    /// Makes one call for each of `sharings`, all at once, to a server that never answers a handshake.
    async fn call_stalled_server(limits: PoolLimits, sharings: &[Sharing]) -> Vec<Result<Response<Bytes>, Failure>> {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut config = kube::Config::new(format!("https://{}", silent.local_addr().unwrap()).parse().unwrap());
        config.accept_invalid_certs = true;
        let upstream = Upstream::new(&config, false, limits).unwrap();
        let call = |&sharing| {
            let ((headers, body), timeout) = (<_>::default(), 10 * CONNECT_TIMEOUT);
            upstream.call(&Caller::Bearer, Call { path_and_query: "/", headers, body, sharing, timeout })
        };
        join_all(sharings.iter().map(call)).await
    }

    #[tokio::test]
    async fn a_handshake_that_stalls_has_sent_nothing() {
        // The first that could share goes alone, and the second takes a lane.
        let sharings = [Sharing::Alone, Sharing::Multiplexed, Sharing::Multiplexed];
        for reply in call_stalled_server(PoolLimits::MAX, &sharings).await {
            std::assert_matches!(reply, Err(Failure::NotSent(SendError::Unreachable(_))));
        }
    }

    #[tokio::test]
    async fn eviction_past_the_stream_limit_names_the_limit() {
        let limits = PoolLimits { http2_connections: 1, ..PoolLimits::MAX };
        // One call goes over HTTP/1.1, and 100 fill the HTTP/2 connection.
        let replies = call_stalled_server(limits, &[Sharing::Multiplexed; 102]).await;
        let messages = replies.into_iter().map(|reply| reply.unwrap_err().to_string());
        let overloaded: Vec<_> = messages.filter(|message| !message.contains("cannot reach")).collect();
        assert_eq!(overloaded, ["zonegate is at its limit of 100 evictions in flight to the apiserver"]);
    }
}
