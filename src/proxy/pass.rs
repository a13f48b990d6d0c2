//! Everything but evictions: streamed both ways, and tunnelled after a 101 and never before.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header::RETRY_AFTER, request::Parts};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use smallvec::SmallVec;

use super::{Body, Proxy, headers, identity::Caller, upstream::Failure};
use crate::{api::status::Status, limiter::Permit};

const TUNNEL_BUFFER: usize = 32 << 10;

impl Proxy {
    /// `permit` is held until the response body or the tunnel ends.
    pub(super) async fn pass(
        &self,
        caller: Caller,
        mut head: Parts,
        body: Incoming,
        upgrade: Vec<HeaderValue>,
        permit: Permit,
    ) -> Response<Body> {
        if head.method == Method::CONNECT {
            return Status::failure(StatusCode::METHOD_NOT_ALLOWED, "zonegate does not accept CONNECT").into_response();
        }
        let client = head.extensions.remove::<OnUpgrade>().filter(|_| !upgrade.is_empty());
        if client.is_some() {
            headers::set_upgrade(&mut head.headers, upgrade);
        }
        let (uri, repeatable) = (head.uri.clone(), head.method.is_safe());
        let mut response = match self.upstream.stream(&caller, Request::from_parts(head, Body::finite(body))).await {
            Ok(response) => response,
            Err(why) => return unavailable(&why, repeatable || matches!(why, Failure::NotSent(_)), &uri),
        };

        let protocols = headers::strip_hop_by_hop(response.headers_mut());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(client) = client else {
                return unavailable(&Failure::Unanswered("it switched protocols unasked".into()), false, &uri);
            };
            self.shutdown.spawn(tunnel(client, hyper::upgrade::on(&mut response), permit));
            headers::set_upgrade(response.headers_mut(), protocols);
            return response.map(|_| Bytes::new().into());
        }
        response.extensions_mut().insert(Arc::new(permit));
        response.map(|body| match classify_stream(&uri) {
            Some(StreamKind::Watch) => Body::watch(body, self.shutdown.begun_owned()),
            Some(StreamKind::FollowedLog) => Body::followed_log(body, self.shutdown.begun_owned()),
            None => Body::finite(body),
        })
    }
}

/// Copies bytes, and half-closes, both ways. A session cannot be resumed, so shutdown gives it time to finish.
async fn tunnel(client: OnUpgrade, apiserver: OnUpgrade, _permit: Permit) {
    let copied = async {
        let (mut client, mut apiserver) = (TokioIo::new(client.await?), TokioIo::new(apiserver.await?));
        tokio::io::copy_bidirectional_with_sizes(&mut client, &mut apiserver, TUNNEL_BUFFER, TUNNEL_BUFFER).await?;
        anyhow::Ok(())
    };
    if let Err(error) = copied.await {
        tracing::debug!(%error, "a tunnel broke");
    }
}

/// The reply when the apiserver gave none. `repeatable` says that sending the request again can do no harm.
pub fn unavailable(why: &Failure, repeatable: bool, uri: &Uri) -> Response<Body> {
    // After a 429 an informer resumes its watch. After any other status it lists everything again.
    let code =
        if classify_stream(uri).is_some() { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::SERVICE_UNAVAILABLE };
    let mut response = Status::failure(code, why.to_string()).into_response();
    if repeatable {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

/// A response that has no end of its own.
#[derive(Debug, PartialEq)]
enum StreamKind {
    Watch,
    FollowedLog,
}

fn classify_stream(uri: &Uri) -> Option<StreamKind> {
    let segments: SmallVec<&str, 8> = uri.path().trim_matches('/').split('/').take(8).collect();
    let (["api", _, resource @ ..] | ["apis", _, _, resource @ ..]) = &segments[..] else { return None };
    let is_enabled = |parameter: &str| {
        let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let value = query.find(|(key, _)| key == parameter).map(|(_, value)| value);
        value.is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    };
    match resource {
        ["watch", ..] => Some(StreamKind::Watch),
        [_] | ["namespaces", _, _] if is_enabled("watch") => Some(StreamKind::Watch),
        ["namespaces", _, "pods", _, "log"] if is_enabled("follow") => Some(StreamKind::FollowedLog),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{StreamKind::*, *};

    #[test]
    fn classifies_watches_and_followed_logs() {
        for (uri, expected) in [
            ("/api/v1/pods?watch=true", Some(Watch)),
            ("/api/v1/pods?resourceVersion=5&watch=1", Some(Watch)),
            ("/apis/apps/v1/namespaces/n/deployments/?watch=true", Some(Watch)),
            ("/apis/apps/v1/watch/deployments", Some(Watch)),
            ("/api/v1/watch/namespaces/n/pods/log?follow=true", Some(Watch)),
            ("/api/v1/namespaces/n/pods/p/log?follow=true", Some(FollowedLog)),
            ("/api/v1/namespaces/n/pods/p/log?follow=true&watch=true", Some(FollowedLog)),
            ("/api/v1/pods?watch=False", None),
            ("/api/v1/namespaces/watch/pods", None),
            ("/api/v1/namespaces/n/pods/p/log", None),
            ("/api/v1/namespaces/n/pods/p/proxy/events?watch=true", None),
            ("/api/v1/pods?follow=true", None),
        ] {
            assert_eq!(classify_stream(&Uri::from_static(uri)), expected, "{uri}");
        }
    }
}
