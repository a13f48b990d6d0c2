//! An eviction, from the request to the gate and back.
//!
//! The gate hears only of well-formed requests from callers who may make them. Any other is put to the apiserver as
//! a dry run, so that the caller gets the apiserver's own answer and nothing changes. For a usual request from a
//! caller whose rights are cached, nothing here waits or calls out.

use std::{sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, WARNING},
    request::Parts,
};
use hyper::body::Incoming;

use super::{
    Body, Proxy,
    door::{Envelope, Forward},
    headers, hold,
    identity::Caller,
    reply::Proof,
    reviews::hash_credentials,
};
use crate::{
    api::{
        eviction::{Decoded, Eviction, Malformed, Query, Target},
        status::Status,
        zdb::Action,
    },
    gate::Ask,
};

/// kubectl sends one random value with all the requests of one command.
const KUBECTL_SESSION: HeaderName = HeaderName::from_static("kubectl-session");

type Reply = Response<Body>;

impl Proxy {
    /// Either way the result is the reply. It is `Err` if the gate was not asked.
    pub(super) async fn evict(
        self: &Arc<Self>,
        caller: Caller,
        target: Target<'_>,
        head: Parts,
        body: Incoming,
    ) -> Result<Reply, Reply> {
        let query = Query::parse(head.uri.query().unwrap_or_default());
        let envelope = Envelope { proxy: self.clone(), caller, uri: head.uri, query, headers: head.headers };
        let Envelope { caller, headers, query, .. } = &envelope;

        let allowed = self.reviews.may_evict(caller, headers, &target).await.map_err(|why| why.not_now())?;
        let body = self.buffers.read(body).await.map_err(Status::into_response)?;
        if !allowed {
            // The "no" may be stale, so the apiserver has the last word.
            Box::pin(vouch(&envelope, &body.bytes, None)).await?;
            Box::pin(self.reviews.forget(caller, headers, &target)).await;
        }

        let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let Decoded { eviction, unusual } = match Eviction::decode(content_type, &body.bytes) {
            Ok(decoded) => decoded,
            Err(fault) => return Err(Box::pin(reject(&envelope, &body.bytes, None, fault)).await),
        };
        if let Err(fault) = eviction.check(&target, query) {
            return Err(Box::pin(reject(&envelope, &body.bytes, Some(&eviction), fault)).await);
        }
        let timeout = query.timeout().map_or(Ok(Duration::ZERO), crate::config::duration);
        let mut warnings = Vec::new();
        if unusual || query.is_unusual() || timeout.is_err() {
            warnings = Box::pin(vouch(&envelope, &body.bytes, Some(&eviction))).await?;
        }
        if !accepts_a_status(headers) {
            let message = "an eviction is answered in application/json, which the request does not accept";
            return Err(Status::failure(StatusCode::NOT_ACCEPTABLE, message).into_response());
        }

        let hold = hold::limit(&self.options, headers, timeout.unwrap_or_default());
        let session = headers.get(KUBECTL_SESSION).map(|session| {
            let scope = [session.as_bytes(), target.namespace.as_bytes(), target.name.as_bytes()];
            Box::new(hash_credentials(caller, headers, scope))
        });
        let door = Forward { envelope, eviction };
        let ask = Ask {
            uid: door.eviction.uid().map(Into::into),
            resource_version: door.eviction.resource_version().map(Into::into),
            dry_run: door.is_dry_run(),
            hold: if door.is_dry_run() { Duration::ZERO } else { hold },
            session,
            ..Ask::new(target.namespace, target.name, Action::Evict)
        };
        let answer = self.gate.run(ask, door).await;

        let mut reply = answer.result.unwrap_or_else(|refusal| Status::from(refusal).into_response());
        for warning in warnings.into_iter().chain(answer.warnings.iter().map(|text| headers::warning(text))) {
            reply.headers_mut().append(WARNING, warning);
        }
        Ok(reply)
    }
}

/// Goes on, with the apiserver's warnings, only if it finds no fault with the caller or the request.
async fn vouch(envelope: &Envelope, body: &bytes::Bytes, read: Option<&Eviction>) -> Result<Vec<HeaderValue>, Reply> {
    match envelope.trial(body.clone(), read).await {
        (Proof::Evicted | Proof::OverBudget, reply) => Ok(reply.headers().get_all(WARNING).iter().cloned().collect()),
        (_, reply) => Err(reply),
    }
}

/// The apiserver's reply to a malformed request, or zonegate's own if the apiserver would have carried it out.
async fn reject(envelope: &Envelope, body: &bytes::Bytes, read: Option<&Eviction>, fault: Malformed) -> Reply {
    match envelope.trial(body.clone(), read).await {
        (Proof::Evicted, _) => Status::from(fault).into_response(),
        (_, reply) => reply,
    }
}

/// Whether the caller accepts any of the apiserver's encodings. Kubernetes clients read JSON whichever they name.
fn accepts_a_status(headers: &HeaderMap) -> bool {
    let known = ["*/*", "application/*", "application/json", "application/yaml", "application/vnd.kubernetes.protobuf"];
    let mut accepted = headers::list(headers, ACCEPT).filter(|item| !item.is_empty()).peekable();
    accepted.peek().is_none() || accepted.any(|item| known.contains(&item.split(';').next().unwrap_or(item).trim()))
}
