//! Which requests are evictions. The apiserver percent-decodes a path once, trims trailing slashes, and cleans
//! nothing. Whatever is not an eviction here must be forwarded with the very bytes that were looked at.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;

/// The pod that an eviction's URL names. Either part may be any text until [`super::Eviction::check`] has passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target<'a> {
    pub namespace: Cow<'a, str>,
    pub name: Cow<'a, str>,
}

impl<'a> Target<'a> {
    /// The target, if the apiserver would route this request to its eviction handler.
    pub fn of(method: &Method, path: &'a str) -> Option<Self> {
        if method != Method::POST {
            return None;
        }
        Some(match percent_decode_str(path).decode_utf8_lossy() {
            Cow::Borrowed(path) => split(path).map(|[namespace, name]| Self::new(namespace, name))?,
            Cow::Owned(path) => {
                split(&path).map(|[namespace, name]| Self::new(namespace.to_owned(), name.to_owned()))?
            }
        })
    }

    fn new<S: Into<Cow<'a, str>>>(namespace: S, name: S) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

fn split(path: &str) -> Option<[&str; 2]> {
    let middle = path.trim_end_matches('/').strip_suffix("/eviction")?.strip_prefix("/api/v1/namespaces/")?;
    let (namespace, rest) = middle.split_once('/')?;
    let name = rest.strip_prefix("pods/")?;
    (!name.contains('/')).then_some([namespace, name])
}

/// Whether a pod, namespace or service account could have this name. If so, it is safe in a URL and a log line.
pub fn is_object_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}
