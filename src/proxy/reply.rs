//! What the apiserver's reply to an eviction proves, and what the caller is told.
//!
//! Whatever means "not now" becomes a 429, because 403 and 5xx end a drain, and 404 and 409 tell callers that the
//! pod is gone. Whatever is final passes through word for word.

use std::borrow::Cow;

use bytes::Bytes;
use http::{
    Response, StatusCode,
    header::{RETRY_AFTER, WARNING},
};
use serde::Deserialize;

use super::{Body, headers, upstream::Failure};
use crate::api::status::{DISRUPTION_BUDGET, Details, Status};

/// How the two 500s begin that the eviction handler gives before it has touched anything.
const FINAL_500S: [&str; 2] = ["This pod has more than one PodDisruptionBudget", "Non-matching dry-run options"];

/// What a reply proves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proof {
    Evicted,
    /// The request was in order, and a budget refused it.
    OverBudget,
    /// The pod did not meet a precondition.
    PodChanged,
    /// The caller was turned away.
    Denied,
    /// Nothing happened, for some other reason.
    Refused,
    /// The pod may or may not be going.
    Nothing,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Said {
    kind: String,
    message: String,
    details: Details<'static>,
}

pub fn read(reply: Result<Response<Bytes>, Failure>) -> (Proof, Response<Body>) {
    let mut reply = match reply {
        Ok(reply) => reply,
        Err(why @ Failure::NotSent(_)) => return (Proof::Refused, why.not_now()),
        Err(why) => return (Proof::Nothing, why.not_now()),
    };
    headers::strip_hop_by_hop(reply.headers_mut());
    let code = reply.status();
    let said: Said = serde_json::from_slice(reply.body()).unwrap_or_default();
    let about_pdb = said.details.kind.starts_with("poddisruptionbudget");
    let (proof, not_now) = match code.as_u16() {
        200..300 => (Proof::Evicted, None),
        403 | 404 if about_pdb => (Proof::OverBudget, Some("PodDisruptionBudgetUnusable")),
        409 if about_pdb => (Proof::OverBudget, Some("PodDisruptionBudgetConflict")),
        401 | 403 => (Proof::Denied, None),
        409 if matches!(&*said.details.kind, "Pod" | "pods") => (Proof::PodChanged, None),
        429 if said.details.causes.iter().any(|cause| cause.reason == DISRUPTION_BUDGET) => {
            reply.headers_mut().remove(RETRY_AFTER);
            (Proof::OverBudget, None)
        }
        429 if said.kind != "Status" => (Proof::Refused, Some("ApiserverThrottled")),
        500 if FINAL_500S.iter().any(|start| said.message.starts_with(start)) => (Proof::Refused, None),
        408 | 504 => (Proof::Nothing, Some("ApiserverTimeout")),
        500.. => (Proof::Nothing, Some("ApiserverError")),
        _ => (Proof::Refused, None),
    };
    let Some(cause) = not_now else { return (proof, reply.map(Body::from)) };

    let why: Cow<str> = if said.message.is_empty() { "no reason given".into() } else { said.message.into() };
    let mut response = Status::not_now(cause, format!("the apiserver answered {code}: {why}")).into_response();
    let throttled = code == StatusCode::TOO_MANY_REQUESTS;
    let kept = reply.headers().iter().filter(|&(name, _)| name == WARNING || (throttled && name == RETRY_AFTER));
    response.headers_mut().extend(kept.map(|(name, value)| (name.clone(), value.clone())));
    (proof, response)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_not_now_is_a_429_and_only_a_definite_refusal_is_proof() {
        let about = |kind| json!({"kind": "Status", "details": {"kind": kind}}).to_string();
        let saying = |message| json!({"kind": "Status", "message": message}).to_string();
        let budget = json!({"kind": "Status", "details": {"causes": [{"reason": "DisruptionBudget"}]}}).to_string();
        for (code, body, proof, told, retry_after) in [
            (201, saying(""), Proof::Evicted, 201, true),
            (403, about("poddisruptionbudget"), Proof::OverBudget, 429, false),
            (403, about("pods"), Proof::Denied, 403, true),
            (404, about("poddisruptionbudgets"), Proof::OverBudget, 429, false),
            (404, about("pods"), Proof::Refused, 404, true),
            (409, about("poddisruptionbudgets.policy"), Proof::OverBudget, 429, false),
            (409, about("Pod"), Proof::PodChanged, 409, true),
            (429, budget, Proof::OverBudget, 429, false),
            (429, "Too many requests, please try again later.".into(), Proof::Refused, 429, true),
            (500, saying(FINAL_500S[0]), Proof::Refused, 500, true),
            (500, saying("etcdserver: leader changed"), Proof::Nothing, 429, false),
            (502, "<html>".into(), Proof::Nothing, 429, false),
            (504, saying("Timeout"), Proof::Nothing, 429, false),
        ] {
            let reply = Response::builder().status(code).header(RETRY_AFTER, "10").body(body.clone().into());
            let (proved, response) = read(Ok(reply.unwrap()));
            let got = (proved, response.status().as_u16(), response.headers().contains_key(RETRY_AFTER));
            assert_eq!(got, (proof, told, retry_after), "{code} {body}");
        }
        for (why, proof) in
            [(Failure::NotSent("".into()), Proof::Refused), (Failure::Unanswered("".into()), Proof::Nothing)]
        {
            let (proved, response) = read(Err(why));
            assert_eq!((proved, response.status().as_u16()), (proof, 429));
        }
    }
}
