//! Who a request runs as.
//!
//! A token passes through. A client certificate ends here, so zonegate impersonates its subject. The apiserver
//! knows one level of impersonation only: when such a caller sends `--as`, its right to do so is checked here.
//! A name that HTTP would alter on the way is refused, since an empty one would leave the request running as zonegate.

use std::sync::Arc;

use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{AUTHORIZATION, USER_AGENT},
};
use moka::future::Cache;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use x509_parser::{time::ASN1Time, x509::AttributeTypeAndValue};

use super::{Proxy, headers, reviews::Right, upstream::Failure};
use crate::api::{eviction::is_object_name, status::Status};

pub const IMPERSONATE_USER: HeaderName = HeaderName::from_static("impersonate-user");
const IMPERSONATE_GROUP: HeaderName = HeaderName::from_static("impersonate-group");
const IMPERSONATE: &str = "impersonate-";
const AUTHENTICATION_GROUP: &str = "authentication.k8s.io";
const MAX_CERTIFICATES: u64 = 1_000;
/// The audit log keeps 1,024 bytes of a user agent, and the note at its end must be among them.
const MAX_USER_AGENT: usize = 512;

/// How a request proves who sent it.
#[derive(Clone)]
pub enum Caller {
    /// By its own headers, which only the apiserver checks. It may have none.
    Bearer,
    /// By a verified client certificate. Its headers say whom zonegate impersonates.
    Certified(Arc<Subject>),
}

/// Whether a header has a part in who a request runs as.
pub fn is_credential(name: &HeaderName) -> bool {
    name == AUTHORIZATION || name.as_str().starts_with(IMPERSONATE)
}

/// What a client certificate says of its holder.
pub struct Subject {
    pub user: String,
    /// The headers that impersonate the holder.
    headers: HeaderMap,
    expires: ASN1Time,
}

impl Subject {
    fn read(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let value = |part: &AttributeTypeAndValue| {
            HeaderValue::from_bytes(part.as_str().ok().filter(|text| is_exact(text))?.as_bytes()).ok()
        };
        // Of several common names, Go takes the last.
        let user = certificate.subject().iter_common_name().last()?;
        let mut headers = HeaderMap::from_iter([(IMPERSONATE_USER, value(user)?)]);
        for group in certificate.subject().iter_organization() {
            headers.append(IMPERSONATE_GROUP, value(group)?);
        }
        Some(Self { user: user.as_str().ok()?.into(), headers, expires: certificate.validity().not_after })
    }
}

/// Whether the apiserver will read from a header just this name.
fn is_exact(name: &str) -> bool {
    !name.is_empty() && name.trim() == name && !name.contains(char::is_control)
}

/// The subjects of certificates seen lately, so that none is parsed for each request.
pub struct Certificates(Cache<Vec<u8>, Option<Arc<Subject>>>);

impl Certificates {
    pub fn new() -> Self {
        Self(Cache::new(MAX_CERTIFICATES))
    }
}

/// Why a request with a certificate goes no further.
pub enum Error {
    Refused(Status<'static>),
    Unavailable(Failure),
}

impl Proxy {
    /// Replaces the request's credentials with the impersonation that `certificate` entitles it to.
    pub(super) async fn impersonate(
        &self,
        certificate: &CertificateDer<'_>,
        headers: &mut HeaderMap,
    ) -> Result<Caller, Error> {
        let refuse = |code, message: String| Error::Refused(Status::failure(code, message));
        let unauthorized = |why| refuse(StatusCode::UNAUTHORIZED, format!("the client certificate {why}"));
        let der: &[u8] = certificate;
        let subject = self.certificates.0.get_with_by_ref(der, async { Subject::read(der).map(Arc::new) }).await;
        let subject = subject.ok_or_else(|| unauthorized("has no common name, or a name that cannot be passed on"))?;
        // A connection can outlive the certificate that opened it.
        if subject.expires < ASN1Time::now() {
            return Err(unauthorized("has expired"));
        }
        let caller = Caller::Certified(subject.clone());

        // A certificate outranks a token. `X-Remote-*` would be believed if zonegate's were a front proxy's.
        headers::remove_where(headers, |name| name == AUTHORIZATION || name.as_str().starts_with("x-remote-"));
        let rights = rights_needed(headers).map_err(|why| refuse(StatusCode::BAD_REQUEST, why))?;
        if rights.is_empty() {
            headers.extend(subject.headers.clone());
            return Ok(caller);
        }
        for right in &rights {
            if !self.reviews.allows(&caller, &subject.headers, right).await.map_err(Error::Unavailable)? {
                let (Right { resource, name, group, .. }, user) = (right, &subject.user);
                let message = format!(
                    "{resource} {name:?} is forbidden: \
                     User {user:?} cannot impersonate resource {resource:?} in API group {group:?}"
                );
                return Err(refuse(StatusCode::FORBIDDEN, message));
            }
        }
        note_impersonator(headers, &subject);
        Ok(caller)
    }
}

/// The audit log has room for zonegate and the impersonated user only, so the caller goes in the user agent.
fn note_impersonator(headers: &mut HeaderMap, subject: &Subject) {
    let agent = headers.get(USER_AGENT).map_or(&[][..], HeaderValue::as_bytes);
    let noted = [&agent[..agent.len().min(MAX_USER_AGENT)], b" (impersonated by ", subject.user.as_bytes(), b")"];
    let noted = HeaderValue::from_bytes(noted.concat().trim_ascii()).expect("both parts were header values");
    headers.insert(USER_AGENT, noted);
}

/// The rights that the apiserver would ask of someone who sent these `Impersonate-*` headers.
fn rights_needed(headers: &HeaderMap) -> Result<Vec<Right<'_>>, String> {
    let mut rights = Vec::new();
    for (header, value) in headers {
        let Some(part) = header.as_str().strip_prefix(IMPERSONATE) else { continue };
        let name = str::from_utf8(value.as_bytes()).ok().filter(|name| is_exact(name));
        let name = name.ok_or_else(|| format!("the header {header} is empty or not a plain name"))?;
        let right = |group, resource| Right { verb: "impersonate", group, resource, name, ..Right::default() };
        rights.push(match (part, part.strip_prefix("extra-")) {
            ("user", _) => match service_account(name) {
                Some((namespace, name)) => Right { namespace, name, ..right("", "serviceaccounts") },
                None => right("", "users"),
            },
            ("group", _) => right("", "groups"),
            ("uid", _) => right(AUTHENTICATION_GROUP, "uids"),
            (_, Some(key)) => {
                let subresource = percent_decode_str(key).decode_utf8_lossy();
                Right { subresource, ..right(AUTHENTICATION_GROUP, "userextras") }
            }
            _ => return Err(format!("zonegate does not know the header {header}")),
        });
    }
    if !rights.is_empty() && !headers.contains_key(IMPERSONATE_USER) {
        return Err("a group, UID or extra cannot be impersonated without a user".into());
    }
    Ok(rights)
}

fn service_account(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    (is_object_name(namespace) && !namespace.contains('.') && is_object_name(name)).then_some((namespace, name))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    fn subject(user: Option<&str>, group: &str) -> Option<Subject> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, group);
        if let Some(user) = user {
            params.distinguished_name.push(DnType::CommonName, user);
        }
        Subject::read(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der())
    }

    #[test]
    fn a_subject_that_http_would_alter_is_nobody() {
        let expected = headers::of(&[("impersonate-user", "Zoë B"), ("impersonate-group", "ops")]);
        assert_eq!(subject(Some("Zoë B"), "ops").unwrap().headers, expected);
        for user in [None, Some(""), Some(" "), Some("admin "), Some("a\r\nb")] {
            assert!(subject(user, "ops").is_none(), "{user:?}");
        }
        assert!(subject(Some("ann"), " system:masters").is_none());
    }

    #[test]
    fn each_impersonated_value_needs_its_own_right() {
        let headers = headers::of(&[
            ("impersonate-user", "system:serviceaccount:ns:bot"),
            ("impersonate-group", "a"),
            ("impersonate-group", "b"),
            ("impersonate-uid", "7"),
            ("Impersonate-Extra-Example.com%2Fteam", "x"),
        ]);
        let rights = rights_needed(&headers).unwrap();
        let rights: Vec<_> = rights.iter().map(|it| [it.resource, &it.subresource, it.namespace, it.name]).collect();
        let expected = [
            ["serviceaccounts", "", "ns", "bot"],
            ["groups", "", "", "a"],
            ["groups", "", "", "b"],
            ["uids", "", "", "7"],
            ["userextras", "example.com/team", "", "x"],
        ];
        assert_eq!(rights, expected);
    }

    #[test]
    fn impersonation_that_names_no_user_is_refused() {
        for header in [("impersonate-user", ""), ("impersonate-user", " "), ("impersonate-group", "a")] {
            assert!(rights_needed(&headers::of(&[header])).is_err(), "{header:?}");
        }
    }
}
