//! Eviction requests: read as the apiserver reads them, and written again with what was judged pinned.
//!
//! - Only [`Eviction::pinned`] is ever sent for real, so no quirk of a parser can make the apiserver act on
//!   something other than what zonegate read.
//! - Fields that an eviction has no use for are not checked here. A request with any is *unusual*: the apiserver
//!   has to say, in a dry run, whether it accepts it.

mod json;
mod path;
mod protobuf;
mod query;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use http::StatusCode;
pub use path::{Target, is_object_name};
pub use query::Query;
use serde::Serialize;

use super::status::Status;

/// The annotation by which the webhook knows an eviction that the proxy has already charged.
pub const GRANT_ANNOTATION: &str = "zonegate.io/grant";
/// The largest body, which is also the apiserver's.
pub const MAX_BODY: usize = 3 << 20;

const DRY_RUN_ALL: &str = "All";

/// What matters of a `policy/v1` or `policy/v1beta1` Eviction. The two are alike.
#[derive(Clone, PartialEq, Serialize, prost::Message)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    delete_options: DeleteOptions,
}

#[derive(Clone, PartialEq, Serialize, prost::Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    #[prost(btree_map = "string, string", tag = "11")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, prost::Message)]
#[serde(rename_all = "camelCase")]
struct DeleteOptions {
    #[prost(int64, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    grace_period_seconds: Option<i64>,
    #[prost(message, required, tag = "2")]
    #[serde(skip_serializing_if = "Preconditions::is_empty")]
    preconditions: Preconditions,
    #[prost(bool, optional, tag = "3")]
    #[serde(skip_serializing_if = "Option::is_none")]
    orphan_dependents: Option<bool>,
    #[prost(string, optional, tag = "4")]
    #[serde(skip_serializing_if = "Option::is_none")]
    propagation_policy: Option<String>,
    #[prost(string, repeated, tag = "5")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dry_run: Vec<String>,
    #[prost(bool, optional, tag = "6")]
    #[serde(rename = "ignoreStoreReadErrorWithClusterBreakingPotential", skip_serializing_if = "Option::is_none")]
    ignore_store_read_error: Option<bool>,
}

#[derive(Clone, PartialEq, Serialize, prost::Message)]
#[serde(rename_all = "camelCase")]
struct Preconditions {
    #[prost(string, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<String>,
    #[prost(string, optional, tag = "2")]
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_version: Option<String>,
}

impl Preconditions {
    fn is_empty(&self) -> bool {
        self.uid.is_none() && self.resource_version.is_none()
    }
}

/// A decoded body.
#[derive(Debug, Default, PartialEq)]
pub struct Decoded {
    pub eviction: Eviction,
    /// It holds something that only the apiserver can vouch for, or warn about.
    pub unusual: bool,
}

/// What a forwarded eviction is tied to. An absent precondition leaves the caller's own in place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pins<'a> {
    pub uid: Option<&'a str>,
    pub resource_version: Option<&'a str>,
    pub grant: Option<&'a str>,
    pub dry_run: bool,
}

/// Why a request must not be acted on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the Eviction cannot be read: {0}")]
    Body(String),
    #[error("the URL does not name a pod")]
    Target,
    #[error("the namespace of the provided object does not match the namespace sent on the request")]
    Namespace,
    #[error("name in URL does not match name in Eviction object")]
    Name,
    #[error("the dry-run options of the query and the body differ")]
    DryRunsDiffer,
    #[error("the Eviction is invalid: {0}")]
    Option(&'static str),
}

impl From<Malformed> for Status<'static> {
    fn from(malformed: Malformed) -> Self {
        let code = match malformed {
            Malformed::Option(_) => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::BAD_REQUEST,
        };
        Status::failure(code, malformed.to_string())
    }
}

impl Eviction {
    /// Decodes a request's body. An absent `Content-Type` is an empty one.
    pub fn decode(content_type: &[u8], body: &[u8]) -> Result<Decoded, Malformed> {
        match content_type {
            b"" | b"application/json" | b"application/json; charset=utf-8" => json::decode(body),
            b"application/vnd.kubernetes.protobuf" => protobuf::decode(body),
            // The apiserver negotiates here, with lists and wildcards, so which types it takes is left to it.
            other => {
                let decoded = if body.starts_with(protobuf::MAGIC) {
                    protobuf::decode(body)
                } else if other.windows(4).any(|word| word.eq_ignore_ascii_case(b"yaml")) {
                    json::decode_yaml(body)
                } else {
                    json::decode(body)
                };
                Ok(Decoded { unusual: true, ..decoded? })
            }
        }
    }

    /// Reads an Eviction that the apiserver has accepted already, as in an admission review.
    pub fn from_json(body: &[u8]) -> Result<Self, Malformed> {
        Ok(json::decode(body)?.eviction)
    }

    /// Makes the apiserver's checks, including those that it makes only after it has charged a PDB.
    pub fn check(&self, target: &Target, query: &Query) -> Result<(), Malformed> {
        let Self { metadata, delete_options: options } = self;
        let policy = options.propagation_policy.as_deref();
        Err(if !is_object_name(&target.namespace) || !is_object_name(&target.name) {
            Malformed::Target
        } else if !metadata.namespace.is_empty() && metadata.namespace != target.namespace {
            Malformed::Namespace
        } else if metadata.name != target.name {
            Malformed::Name
        } else if query.dry_run.iter().chain(&options.dry_run).any(|value| value != DRY_RUN_ALL) {
            Malformed::Option("dryRun must be \"All\"")
        } else if query.is_dry_run() && self.is_dry_run() && query.dry_run != options.dry_run {
            Malformed::DryRunsDiffer
        } else if options.ignore_store_read_error == Some(true) {
            Malformed::Option("ignoreStoreReadErrorWithClusterBreakingPotential cannot be set")
        } else if policy.is_some() && options.orphan_dependents.is_some() {
            Malformed::Option("orphanDependents and propagationPolicy cannot both be set")
        } else if !matches!(policy, None | Some("Foreground" | "Background" | "Orphan")) {
            Malformed::Option("propagationPolicy must be Foreground, Background or Orphan")
        } else {
            return Ok(());
        })
    }

    /// Whether the body asks for a dry run. The query can ask too.
    pub fn is_dry_run(&self) -> bool {
        !self.delete_options.dry_run.is_empty()
    }

    /// The caller's UID precondition.
    pub fn uid(&self) -> Option<&str> {
        self.delete_options.preconditions.uid.as_deref()
    }

    /// The caller's resourceVersion precondition. The apiserver takes an empty one for none.
    pub fn resource_version(&self) -> Option<&str> {
        self.delete_options.preconditions.resource_version.as_deref().filter(|version| !version.is_empty())
    }

    /// The grant that the eviction claims to be sent under. Any caller can write one.
    pub fn grant(&self) -> Option<&str> {
        self.metadata.annotations.get(GRANT_ANNOTATION).map(String::as_str)
    }

    /// The body to forward, as `policy/v1` JSON.
    pub fn pinned(&self, pins: Pins) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(tag = "kind", rename = "Eviction", rename_all = "camelCase")]
        struct Typed {
            api_version: &'static str,
            #[serde(flatten)]
            eviction: Eviction,
        }

        let mut eviction = self.clone();
        let Self { metadata, delete_options: options } = &mut eviction;
        options.preconditions = Preconditions {
            uid: pins.uid.or(self.uid()).map(Into::into),
            resource_version: pins.resource_version.or(self.resource_version()).map(Into::into),
        };
        options.dry_run = Vec::from_iter(pins.dry_run.then(|| DRY_RUN_ALL.into()));
        metadata.annotations.remove(GRANT_ANNOTATION);
        metadata.annotations.extend(pins.grant.map(|grant| (GRANT_ANNOTATION.into(), grant.into())));
        serde_json::to_vec(&Typed { api_version: "policy/v1", eviction }).expect("all keys are strings")
    }
}

fn is_usual_type(api_version: &str, kind: &str) -> bool {
    matches!((api_version, kind), ("" | "policy/v1" | "policy/v1beta1", "" | "Eviction"))
}

fn unreadable(error: impl ToString) -> Malformed {
    // Parsers quote their input, which may be megabytes long.
    Malformed::Body(error.to_string().chars().take(200).collect())
}
