//! What the apiserver says about a caller, asked with the caller's own credentials and remembered briefly.
//!
//! Entries are keyed by a hash, so no credential is kept. Concurrent misses share one review. Failures are not kept.

use std::{borrow::Cow, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE};
use moka::future::Cache;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    identity::{Caller, is_credential},
    upstream::{Call, Failure, Sharing, Upstream},
};
use crate::api::eviction::Target;

const RIGHT_TTL: Duration = Duration::from_secs(10);
const NAME_TTL: Duration = Duration::from_secs(60);
const MAX_ENTRIES: u64 = 10_000;
const RIGHT_TIMEOUT: Duration = Duration::from_secs(10);
/// Short, because a grant is waiting and can do without the name.
const NAME_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_NAME: usize = 256;

type Key = [u8; 32];

/// Something that a caller may be allowed to do.
#[derive(Debug, Default, Serialize)]
pub struct Right<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    pub subresource: Cow<'a, str>,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// The right to evict any pod of the namespace, which one review answers for a whole drain, then just this pod.
fn eviction_rights<'a>(target: &'a Target) -> [Right<'a>; 2] {
    ["", &target.name].map(|name| Right {
        verb: "create",
        group: "",
        version: "v1",
        resource: "pods",
        subresource: "eviction".into(),
        namespace: &target.namespace,
        name,
    })
}

/// The two kinds of self review.
pub struct Reviews {
    upstream: Arc<Upstream>,
    rights: Cache<Key, bool, foldhash::quality::RandomState>,
    names: Cache<Key, String>,
}

impl Reviews {
    pub fn new(upstream: Arc<Upstream>) -> Self {
        let rights = Cache::builder().max_capacity(MAX_ENTRIES).time_to_live(RIGHT_TTL);
        let names = Cache::builder().max_capacity(MAX_ENTRIES).time_to_live(NAME_TTL);
        Self { upstream, rights: rights.build_with_hasher(Default::default()), names: names.build() }
    }

    pub async fn may_evict(&self, caller: &Caller, headers: &HeaderMap, target: &Target<'_>) -> Result<bool, Failure> {
        let [namespace, pod] = eviction_rights(target);
        Ok(self.allows(caller, headers, &namespace).await? || self.allows(caller, headers, &pod).await?)
    }

    /// Drops an answer that the apiserver has since contradicted.
    pub async fn forget(&self, caller: &Caller, headers: &HeaderMap, target: &Target<'_>) {
        for right in eviction_rights(target) {
            self.rights.invalidate(&key(caller, headers, &right)).await;
        }
    }

    pub async fn allows(&self, caller: &Caller, headers: &HeaderMap, right: &Right<'_>) -> Result<bool, Failure> {
        let key = key(caller, headers, right);
        if let Some(allowed) = self.rights.get(&key).await {
            return Ok(allowed);
        }
        let review = async {
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            let review = json!({"spec": {"resourceAttributes": right}});
            let status = self.ask(caller, headers, path, review, Sharing::Alone, RIGHT_TIMEOUT).await?;
            Ok(status["allowed"] == true)
        };
        Box::pin(self.rights.try_get_with(key, review)).await.map_err(Arc::unwrap_or_clone)
    }

    /// The name of an authorized caller, for the record of a grant.
    pub async fn name(&self, caller: &Caller, headers: &HeaderMap) -> String {
        let review = async {
            let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
            let status = self.ask(caller, headers, path, json!({}), Sharing::Multiplexed, NAME_TIMEOUT).await.ok()?;
            Some(status["userInfo"]["username"].as_str()?.chars().take(MAX_NAME).collect())
        };
        let name = self.names.optionally_get_with(key(caller, headers, &Right::default()), review).await;
        let name = name.unwrap_or_else(|| "unknown".into());
        match caller {
            Caller::Certified(subject) if subject.user != name => format!("{name} (impersonated by {})", subject.user),
            _ => name,
        }
    }

    /// The review's `status`, which is null for a caller that the apiserver turns away.
    async fn ask(
        &self,
        caller: &Caller,
        headers: &HeaderMap,
        path_and_query: &str,
        review: Value,
        sharing: Sharing,
        timeout: Duration,
    ) -> Result<Value, Failure> {
        let credentials = headers.iter().filter(|(name, _)| is_credential(name));
        let mut headers: HeaderMap = credentials.map(|(name, value)| (name.clone(), value.clone())).collect();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let call = Call { path_and_query, headers, body: review.to_string().into(), sharing, timeout };
        let reply = self.upstream.call(caller, call).await?;
        let mut body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        match reply.status() {
            code if code.is_success() => Ok(body.get_mut("status").map(Value::take).unwrap_or_default()),
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Ok(Value::Null),
            code => {
                let message = body["message"].as_str().unwrap_or("no reason given");
                Err(Failure::Review(format!("the apiserver answered {code}: {message}")))
            }
        }
    }
}

fn key(caller: &Caller, headers: &HeaderMap, right: &Right) -> Key {
    let Right { verb, group, version, resource, subresource, namespace, name } = right;
    hash_credentials(
        caller,
        headers,
        [*verb, group, version, resource, subresource, namespace, name].map(str::as_bytes),
    )
}

/// A SHA-256 of the caller's credentials and `scope`.
pub fn hash_credentials<const N: usize>(caller: &Caller, headers: &HeaderMap, scope: [&[u8]; N]) -> Key {
    // The same headers mean more beside zonegate's credentials than without them.
    let mut text = Vec::with_capacity(512);
    text.push(u8::from(matches!(caller, Caller::Certified(_))));
    let credentials = headers.iter().filter(|(name, _)| is_credential(name));
    for part in scope.into_iter().chain(credentials.flat_map(|(name, value)| [name.as_ref(), value.as_bytes()])) {
        text.extend_from_slice(&(part.len() as u32).to_le_bytes());
        text.extend_from_slice(part);
    }
    digest(&SHA256, &text).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}
