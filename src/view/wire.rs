//! Reads from the apiserver, in either encoding, as far as the bytes of single objects.
//!
//! Every read has a deadline, and no error quotes an object.

use std::{error::Error as _, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use http::{
    Request, StatusCode,
    header::{ACCEPT, RETRY_AFTER},
};
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::proto;
use crate::client::redact_error;

/// The longest wait for a reply's headers, and then for its body, so that a silently dead connection is noticed within 30 s.
const DEADLINE: Duration = Duration::from_secs(25);
/// The delay after a 429 without `Retry-After`, and the range to which that header's value is clamped.
const RETRY_AFTER_RANGE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(20));
/// What every protobuf reply starts with.
pub(super) const MAGIC: &[u8] = b"k8s\0";

/// A failed read of the cluster.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub struct Error {
    pub step: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    #[error("the apiserver answered {code}: {message}")]
    Status { code: u16, message: String, retry_after_seconds: u64 },
    #[error("{0}")]
    Transport(String),
    #[error("no answer from the apiserver in {DEADLINE:?}")]
    Timeout,
    #[error("the apiserver's reply cannot be decoded")]
    Undecodable,
}

impl Cause {
    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    /// How long to wait before the next request, if the apiserver throttled this one.
    pub(super) fn throttle_delay(&self) -> Option<Duration> {
        let Self::Status { code, retry_after_seconds, .. } = *self else { return None };
        let delay = Duration::from_secs(retry_after_seconds).clamp(RETRY_AFTER_RANGE.0, RETRY_AFTER_RANGE.1);
        (code == StatusCode::TOO_MANY_REQUESTS).then_some(delay)
    }

    pub(super) fn during(self, step: impl Into<String>) -> Error {
        Error { step: step.into(), cause: self }
    }
}

impl From<kube::Error> for Cause {
    fn from(error: kube::Error) -> Self {
        // kube's own layer only repeats its source.
        Self::Transport(redact_error(error.source().unwrap_or(&error)).to_string())
    }
}

/// What identifies one version of an object.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Key {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    #[serde(rename = "resourceVersion")]
    pub version: String,
}

/// Built-in kinds are served as either; custom resources as JSON only.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    Json,
    Protobuf,
    /// For lists of any kind: each object's `metadata` alone, in protobuf.
    MetadataList,
}

impl Format {
    fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
            Self::MetadataList => "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        }
    }

    fn unwrap(self, body: Bytes) -> Option<Bytes> {
        match self {
            Self::Json => Some(body),
            Self::Protobuf | Self::MetadataList => {
                Some(proto::Envelope::decode(body.slice_ref(body.strip_prefix(MAGIC)?)).ok()?.raw)
            }
        }
    }

    /// Takes one whole watch event off the front of `buffer`.
    pub(super) fn frame(self, buffer: &mut BytesMut) -> Option<Bytes> {
        let (header, end) = match self {
            Self::Json => (0, buffer.iter().position(|byte| *byte == b'\n')? + 1),
            Self::Protobuf | Self::MetadataList => (4, 4 + u32::from_be_bytes(*buffer.first_chunk()?) as usize),
        };
        let mut frame = (buffer.len() >= end).then(|| buffer.split_to(end))?;
        frame.advance(header);
        Some(frame.freeze())
    }

    /// A watch event's type and object.
    pub(super) fn event(self, frame: Bytes) -> Option<(String, Bytes)> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: String,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        match self {
            Self::Json => {
                let event: Event = serde_json::from_slice(&frame).ok()?;
                Some((event.r#type, frame.slice_ref(event.object.get().as_bytes())))
            }
            Self::Protobuf | Self::MetadataList => {
                let event = proto::WatchEvent::decode(frame).ok()?;
                Some((event.kind, self.unwrap(event.object.raw)?))
            }
        }
    }

    pub(super) fn key(self, object: &[u8]) -> Option<Key> {
        #[derive(Deserialize)]
        struct Keyed {
            metadata: Key,
        }
        match self {
            Self::Json => json(object).map(|keyed: Keyed| keyed.metadata),
            Self::Protobuf | Self::MetadataList => {
                let proto::Key { name, namespace, uid, version, .. } = proto::Keyed::decode(object).ok()?.meta;
                Some(Key { namespace, name, uid, version })
            }
        }
    }

    /// A `Status` object's code and message.
    pub(super) fn status(self, object: &[u8]) -> Option<(u16, String)> {
        match self {
            Self::Json => json(object).map(|status: kube::core::Status| (status.code, status.message)),
            Self::Protobuf | Self::MetadataList => {
                proto::Status::decode(object).ok().map(|status| (status.code as u16, status.message))
            }
        }
    }
}

pub fn json<T: DeserializeOwned>(object: impl AsRef<[u8]>) -> Option<T> {
    serde_json::from_slice(object.as_ref()).ok()
}

/// Joins path segments. `None` if one of them can name nothing: the apiserver would route even an escaped `/`.
pub(super) fn path<'a>(segments: impl IntoIterator<Item = &'a str>) -> Option<String> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    segments.into_iter().try_fold(String::new(), |path, segment| {
        let valid = !matches!(segment, "" | "." | "..") && !segment.contains(['/', '%']);
        valid.then(|| format!("{path}/{}", utf8_percent_encode(segment, ESCAPED)))
    })
}

/// The path of a collection: in one namespace, or in all.
pub(super) fn collection(group: &str, version: &str, namespace: Option<&str>, plural: &str) -> Option<String> {
    let scope = namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]);
    Some(group_version(group, version)? + &path(scope.chain([plural]))?)
}

pub(super) fn group_version(group: &str, version: &str) -> Option<String> {
    if group.is_empty() { path(["api", version]) } else { path(["apis", group, version]) }
}

pub(super) fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    let pairs = pairs.iter().filter(|(_, value)| !value.is_empty());
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

pub(super) async fn in_time<T>(request: impl Future<Output = Result<T, Cause>>) -> Result<T, Cause> {
    tokio::time::timeout(DEADLINE, request).await.unwrap_or(Err(Cause::Timeout))
}

/// Sends a GET and returns the body of a successful reply.
pub(super) async fn open(client: &Client, format: Format, uri: &str) -> Result<Body, Cause> {
    let request = Request::get(uri).header(ACCEPT, format.media_type()).body(Body::empty());
    let (head, body) = client.send(request.map_err(kube::Error::HttpError)?).await?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let status = format.unwrap(body.collect_bytes().await?).and_then(|status| format.status(&status));
    let message = status.map_or_else(|| head.status.canonical_reason().unwrap_or_default().into(), |status| status.1);
    let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(Cause::Status { code: head.status.as_u16(), message, retry_after_seconds: retry_after.unwrap_or(0) })
}

/// Appends the body's next chunk to `buffer`. False at its end.
pub(super) async fn fill(body: &mut Body, buffer: &mut BytesMut) -> Result<bool, Cause> {
    let Some(frame) = body.frame().await else { return Ok(false) };
    if let Some(chunk) = frame?.data_ref() {
        buffer.extend_from_slice(chunk);
    }
    Ok(true)
}

/// Reads one object. `None` if there is none, or no path that could name it.
pub(super) async fn get<T>(
    client: &Client,
    format: Format,
    path: Option<String>,
    decode: impl FnOnce(Bytes) -> Option<T>,
) -> Result<Option<T>, Cause> {
    let Some(path) = path else { return Ok(None) };
    match in_time(async { Ok(open(client, format, &path).await?.collect_bytes().await?) }).await {
        Ok(body) => format.unwrap(body).and_then(decode).map(Some).ok_or(Cause::Undecodable),
        Err(cause) if cause.code() == Some(404) => Ok(None),
        Err(cause) => Err(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_another_path() {
        assert_eq!(path(["pods", "a.b-c:d?e"]).unwrap(), "/pods/a.b-c%3Ad%3Fe");
        for name in ["", ".", "..", "a/status", "a%2Fstatus"] {
            assert_eq!(path(["pods", name]), None, "{name}");
        }
    }

    #[test]
    fn a_frame_is_taken_only_when_whole() {
        for (format, stream, first) in
            [(Format::Json, &b"{}\n{"[..], &b"{}\n"[..]), (Format::Protobuf, b"\0\0\0\x02ab\0\0\0\x02a", b"ab")]
        {
            let mut buffer = BytesMut::new();
            let frames: Vec<_> = stream
                .iter()
                .filter_map(|byte| {
                    buffer.extend_from_slice(&[*byte]);
                    format.frame(&mut buffer)
                })
                .collect();
            assert_eq!(frames, [first]);
        }
    }
}
