//! An instant query to Prometheus. What it returns is never shown: whoever may read a rollout may not read metrics.

use anyhow::{Context, bail};
use bytes::Bytes;
use http::{Request, Response, Uri, header::CONTENT_TYPE};
use serde::{Deserialize, de::IgnoredAny};

use super::host::Host;

pub async fn returns_anything(host: &Host, server: &Uri, query: &str) -> anyhow::Result<bool> {
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs([("query", query)]).finish();
    let request = Request::post(format!("{}/api/v1/query", server.to_string().trim_end_matches('/')))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .body(form.into())?;
    read(&host.fetch(request).await?)
}

fn read(reply: &Response<Bytes>) -> anyhow::Result<bool> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Answer {
        data: Option<Data>,
        error_type: Option<String>,
        #[serde(default)]
        error: String,
        #[serde(default)]
        warnings: Vec<IgnoredAny>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Data {
        result_type: String,
        result: Vec<IgnoredAny>,
    }

    let foreign = || format!("the reply ({}) is not that of a Prometheus query", reply.status());
    let answer: Answer = serde_json::from_slice(reply.body()).ok().with_context(foreign)?;
    match answer.error_type.as_deref() {
        Some("bad_data") => bail!("{}", answer.error),
        // Errors in evaluation quote series.
        Some(kind) => bail!("Prometheus answered {} ({kind})", reply.status()),
        None => {}
    }
    let data = answer.data.filter(|_| reply.status().is_success()).with_context(foreign)?;
    if !matches!(data.result_type.as_str(), "vector" | "matrix") {
        bail!("it returns a {}, which is never empty", data.result_type);
    }
    if data.result.is_empty() && !answer.warnings.is_empty() {
        bail!("the result is empty, but came with warnings, so it may be partial");
    }
    Ok(!data.result.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, body: &'static str) -> Result<bool, String> {
        read(&Response::builder().status(status).body(body.into()).unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_whole_and_empty_result_is_quiet() {
        assert_eq!(answer(200, r#"{"data":{"resultType":"vector","result":[]}}"#), Ok(false));
        assert_eq!(answer(200, r#"{"data":{"resultType":"vector","result":[{}]}}"#), Ok(true));
        for (status, body, why) in [
            (200, r#"{"data":{"resultType":"vector","result":[]},"warnings":["a store is down"]}"#, "partial"),
            (200, r#"{"data":{"resultType":"scalar","result":[1,"0"]}}"#, "scalar"),
            (200, "{}", "not that of a Prometheus query"),
            (502, "<html>", "502"),
            (400, r#"{"errorType":"bad_data","error":"parse error"}"#, "parse error"),
            (422, r#"{"errorType":"execution","error":"duplicate series {a=\"b\"}"}"#, "(execution)"),
        ] {
            assert!(answer(status, body).unwrap_err().contains(why), "{body}");
        }
    }
}
