//! The admission webhook: the door for disruptions that go straight to the apiserver.
//!
//! It can neither pin what it allowed nor learn what came of it. Whoever can call it can hold a zone closed, so its
//! paths are credentials, which are never logged. Every denial of a disruption is a 429, given before the
//! apiserver's own timeout would turn it into a 500.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};
use tracing::warn;

pub use self::body::MAX_BODY;
use self::body::{Buffers, ReadError};
use self::paths::Paths;
use self::review::{Review, Verdict};
use crate::api::status::Status;
use crate::config;
use crate::gate::{Door, Gate, Order, Outcome};
use crate::listener::{reply, text};

mod body;
pub mod paths;
mod pod_write;
pub mod registration;
mod resize;
mod review;

/// How long the apiserver waits, where its request does not say.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Webhook {
    gate: Arc<Gate>,
    paths: Arc<Paths>,
    buffers: Buffers,
}

impl Webhook {
    pub fn new(gate: Arc<Gate>, paths: Arc<Paths>) -> Arc<Self> {
        Arc::new(Self { gate, paths, buffers: Buffers::default() })
    }

    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let Some(scope) = self.paths.verify(request.uri().path()) else {
            return text(StatusCode::NOT_FOUND, "not the webhook's path");
        };
        if request.method() != Method::POST {
            return text(StatusCode::METHOD_NOT_ALLOWED, "the webhook takes POST");
        }
        let deadline = Instant::now() + patience(request.uri()) * 4 / 5;
        let read = timeout_at(deadline, self.buffers.read(&scope, request.into_body()));
        let body = match read.await.unwrap_or(Err(ReadError::Incomplete)) {
            Ok(body) => body,
            Err(error) => return reject_body(&error),
        };
        let review = match Review::parse(&body.bytes) {
            Ok(review) => review,
            Err(error) => return text(StatusCode::BAD_REQUEST, error),
        };
        if !self.paths.authorizes(&scope, &review) {
            return text(StatusCode::FORBIDDEN, "this path is for another namespace, resource or operation");
        }
        let verdict = timeout_at(deadline, self.judge(&review)).await.unwrap_or_else(|_| {
            Verdict::deny(Status::not_now("Timeout", "zonegate could not decide in time; try again"))
        });
        reply(StatusCode::OK, "application/json", review.answer(&verdict))
    }

    async fn judge(&self, review: &Review<'_>) -> Verdict {
        self.try_judge(review).await.unwrap_or_else(|error| {
            warn!(namespace = ?review.namespace, name = ?review.name, %error, "cannot read a reviewed object");
            Verdict::deny(Status::not_now("UnreadableReview", format!("zonegate cannot read the request: {error}")))
        })
    }

    async fn try_judge(&self, review: &Review<'_>) -> anyhow::Result<Verdict> {
        if review.abandons_repair()? {
            let message = "deletion prohibited due to running remediation";
            return Ok(Verdict::deny(Status::failure(StatusCode::FORBIDDEN, message)));
        }
        let Some(ask) = review.ask()? else { return Ok(Verdict::default()) };
        let answer = self.gate.run(ask, Admission { caller: review.user_info.username.clone() }).await;
        Ok(Verdict { denial: answer.result.err().map(Status::from), warnings: answer.warnings })
    }
}

fn reject_body(error: &ReadError) -> Response<Full<Bytes>> {
    match error {
        ReadError::TooLarge => text(StatusCode::PAYLOAD_TOO_LARGE, error),
        ReadError::Incomplete => text(StatusCode::REQUEST_TIMEOUT, error),
        ReadError::Overloaded(_) => {
            let mut response = text(StatusCode::TOO_MANY_REQUESTS, error);
            // The apiserver repeats the call only if this header is present.
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
            response
        }
    }
}

/// The apiserver says in the query how long it will wait.
fn patience(uri: &Uri) -> Duration {
    let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let stated = query.find(|(key, _)| key == "timeout").and_then(|(_, value)| config::duration(&value).ok());
    stated.unwrap_or(DEFAULT_PATIENCE).min(Duration::from_secs(30))
}

/// Carries out an order by saying "allowed". The apiserver does the rest, out of sight.
struct Admission {
    caller: String,
}

impl Door for Admission {
    type Reply = ();

    const PINS: bool = false;

    async fn caller(&self) -> String {
        self.caller.clone()
    }

    async fn send(&self, order: Order) -> Outcome<()> {
        match order {
            Order::Act { .. } => Outcome::Unknown(()),
            // The apiserver goes on to give its own 404 or 409.
            Order::Probe => Outcome::Refused(()),
        }
    }
}

#[cfg(test)]
mod tests;
