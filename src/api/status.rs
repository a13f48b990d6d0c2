//! Failures in the form that Kubernetes clients understand: a JSON `Status`.
//!
//! Clients pick their decoder by the reply's `Content-Type`, so JSON serves those that asked for protobuf too.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};

/// The cause that marks a refusal by a budget, the apiserver's or zonegate's.
pub const DISRUPTION_BUDGET: &str = "DisruptionBudget";

/// A failure. Its `reason` follows from its code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status<'a> {
    pub code: StatusCode,
    /// All that kubectl and cluster-autoscaler show.
    pub message: Cow<'a, str>,
    pub details: Details<'a>,
}

/// The part of a `Status` that is meant for programs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details<'a> {
    /// The resource that the failure is about, such as `pods`.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub kind: Cow<'a, str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: Cow<'a, str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause<'a>>,
}

/// One reason for a failure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause<'a> {
    pub reason: Cow<'a, str>,
    pub message: Cow<'a, str>,
}

impl<'a> Status<'a> {
    /// A failure with no causes.
    pub fn failure(code: StatusCode, message: impl Into<Cow<'a, str>>) -> Self {
        Self { code, message: message.into(), details: Details::default() }
    }

    /// "Not now": 429, the only refusal after which every drain tool tries again.
    pub fn not_now(cause: &'a str, message: impl Into<Cow<'a, str>>) -> Self {
        let message = message.into();
        Self::failure(StatusCode::TOO_MANY_REQUESTS, message.clone()).with_cause(cause, message)
    }

    /// Adds a cause.
    #[must_use]
    pub fn with_cause(mut self, reason: &'a str, message: impl Into<Cow<'a, str>>) -> Self {
        self.details.causes.push(Cause { reason: reason.into(), message: message.into() });
        self
    }

    /// The reply. It has no `Retry-After`, on which client-go would retry in silence and hide the message.
    pub fn into_response<B: From<Bytes>>(self) -> Response<B> {
        let mut body = Vec::with_capacity(256 + 2 * self.message.len());
        serde_json::to_writer(&mut body, &self).expect("strings and a number serialize");
        body.push(b'\n');
        let mut response = Response::new(Bytes::from(body).into());
        *response.status_mut() = self.code;
        response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        response
    }

    fn reason(&self) -> Option<&'static str> {
        Some(match self.code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            408 | 504 => "Timeout",
            409 => "Conflict",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => return None,
        })
    }
}

impl Serialize for Status<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Empty {}

        let mut status = serializer.serialize_struct("Status", 8)?;
        status.serialize_field("kind", "Status")?;
        status.serialize_field("apiVersion", "v1")?;
        status.serialize_field("metadata", &Empty {})?;
        status.serialize_field("status", "Failure")?;
        status.serialize_field("message", &self.message)?;
        if let Some(reason) = self.reason() {
            status.serialize_field("reason", reason)?;
        }
        if self.details != Details::default() {
            status.serialize_field("details", &self.details)?;
        }
        status.serialize_field("code", &self.code.as_u16())?;
        status.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_refusal_has_the_shape_of_the_apiservers() {
        let response: Response<Bytes> = Status::not_now(DISRUPTION_BUDGET, "a \"quoted\"\nreason").into_response();
        assert_eq!(response.status(), 429);
        assert_eq!(response.headers().len(), 1);
        assert_eq!(response.headers()[CONTENT_TYPE], "application/json");
        let message = "a \"quoted\"\nreason";
        let expected = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "message": message,
            "reason": "TooManyRequests", "code": 429,
            "details": {"causes": [{"reason": "DisruptionBudget", "message": message}]},
        });
        assert_eq!(serde_json::from_slice::<Value>(response.body()).unwrap(), expected);
    }

    #[test]
    fn a_bare_500_has_no_reason_and_no_details() {
        let status = serde_json::to_value(Status::failure(StatusCode::INTERNAL_SERVER_ERROR, "two")).unwrap();
        assert_eq!((status.get("reason"), status.get("details")), (None, None));
    }
}
