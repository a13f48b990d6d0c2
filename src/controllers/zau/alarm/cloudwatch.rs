//! CloudWatch's `DescribeAlarms`, in its JSON protocol, signed with the standard credential chain.

use anyhow::{Context as _, bail};
use bytes::Bytes;
use http::{Request, Response, header::CONTENT_TYPE};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, PayloadHash, RequestSigner};
use reqsign_core::{Context, Env, Signer, hash::hex_sha256};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use serde::Deserialize;
use serde_json::json;

use super::host::Host;

pub struct CloudWatch {
    host: Host,
    /// `None` when the environment names no region.
    regional: Option<(String, Signer<Credential>)>,
}

impl CloudWatch {
    pub fn new(host: Host, env: impl Env) -> Self {
        let var = |names: [&str; 2]| names.iter().find_map(|name| env.var(name).filter(|value| !value.is_empty()));
        let endpoint = var(["AWS_ENDPOINT_URL_CLOUDWATCH", "AWS_ENDPOINT_URL"]);
        // The chain goes on after a failure, which would swap the pod's own role for the node's until that expires.
        let has_role = var(["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"]).is_some();
        let chain = DefaultCredentialProvider::builder();
        let chain = if has_role { chain.no_imds() } else { chain };
        let regional = var(["AWS_REGION", "AWS_DEFAULT_REGION"]).map(|region| {
            let context = Context::new()
                .with_env(env)
                .with_crypto(RustCryptoProvider::new())
                .with_http_send(host.clone())
                .with_file_read(host.clone())
                .with_command_execute(host.clone())
                .with_sleep(host.clone());
            let signer = RequestSigner::new("monitoring", &region);
            let endpoint = endpoint.unwrap_or_else(|| default_endpoint(&region));
            (endpoint, Signer::new(context, chain.build(), signer))
        });
        Self { host, regional }
    }

    pub async fn is_firing(&self, name: &str) -> anyhow::Result<bool> {
        read(name, &self.host.fetch(self.request(name).await?).await?)
    }

    async fn request(&self, name: &str) -> anyhow::Result<Request<Bytes>> {
        let (endpoint, signer) = self.regional.as_ref().context("AWS_REGION is not set for zonegate")?;
        // Without AlarmTypes, composite alarms are left out.
        let body = json!({"AlarmNames": [name], "AlarmTypes": ["CompositeAlarm", "MetricAlarm"]}).to_string();
        let (mut head, body) = Request::post(endpoint)
            .header(CONTENT_TYPE, "application/x-amz-json-1.0")
            .header("x-amz-target", "GraniteServiceVersion20100801.DescribeAlarms")
            .extension(PayloadHash::new(hex_sha256(&RustCryptoProvider::new(), body.as_bytes())?)?)
            .body(Bytes::from(body))
            .context("the CloudWatch endpoint")?
            .into_parts();
        signer.sign(&mut head, None).await.context("signing with AWS credentials")?;
        Ok(Request::from_parts(head, body))
    }
}

fn default_endpoint(region: &str) -> String {
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    format!("https://monitoring.{region}.{domain}/")
}

fn read(name: &str, reply: &Response<Bytes>) -> anyhow::Result<bool> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "PascalCase")]
    struct Described {
        composite_alarms: Vec<Alarm>,
        metric_alarms: Vec<Alarm>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Alarm {
        alarm_name: String,
        state_value: String,
    }
    #[derive(Deserialize)]
    struct Failure {
        #[serde(rename = "__type")]
        kind: String,
    }

    if !reply.status().is_success() {
        // The message is left out: that of a bad signature repeats the request, session token and all.
        let kind = serde_json::from_slice::<Failure>(reply.body()).map(|failure| failure.kind).unwrap_or_default();
        bail!("{}", format!("{} {}", reply.status(), kind.rsplit('#').next().unwrap_or_default()).trim_end());
    }
    let described: Described = serde_json::from_slice(reply.body()).context("the reply is not CloudWatch's")?;
    let alarm = described.composite_alarms.iter().chain(&described.metric_alarms).find(|it| it.alarm_name == name);
    match alarm.map(|alarm| alarm.state_value.as_str()) {
        Some("ALARM") => Ok(true),
        Some("OK" | "INSUFFICIENT_DATA") => Ok(false),
        Some(state) => bail!("its state {state:?} is unknown"),
        None => bail!(
            "there is no such alarm of type metric or composite (the latter shows only with cloudwatch:DescribeAlarms on *)"
        ),
    }
}

#[cfg(test)]
mod tests {
    use reqsign_core::StaticEnv;
    use serde_json::Value;

    use super::*;

    fn cloudwatch(region: &str) -> CloudWatch {
        let envs = [
            ("AWS_REGION", region),
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_SESSION_TOKEN", "token"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        let envs = envs.map(|(name, value)| (name.into(), value.into())).into();
        CloudWatch::new(Host::default(), StaticEnv { home_dir: None, envs })
    }

    fn answer(status: u16, body: Value) -> Result<bool, String> {
        let reply = Response::builder().status(status).body(body.to_string().into()).unwrap();
        read("errors", &reply).map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn the_request_asks_for_both_types_and_signs_its_body() {
        let request = cloudwatch("eu-west-1").request("a \"b\"").await.unwrap();
        let header = |name| request.headers()[name].to_str().unwrap();
        assert_eq!(request.uri(), "https://monitoring.eu-west-1.amazonaws.com/");
        assert_eq!(request.body(), r#"{"AlarmNames":["a \"b\""],"AlarmTypes":["CompositeAlarm","MetricAlarm"]}"#);
        assert_eq!(header("x-amz-content-sha256"), hex_sha256(&RustCryptoProvider::new(), request.body()).unwrap());
        assert_eq!(header("x-amz-security-token"), "token");
        assert!(header("authorization").contains("/eu-west-1/monitoring/aws4_request"));
        assert_eq!(default_endpoint("cn-north-1"), "https://monitoring.cn-north-1.amazonaws.com.cn/");
    }

    #[tokio::test]
    async fn a_missing_region_is_named() {
        assert!(cloudwatch("").request("errors").await.unwrap_err().to_string().contains("AWS_REGION"));
    }

    #[test]
    fn only_the_state_alarm_fires() {
        for kind in ["CompositeAlarms", "MetricAlarms"] {
            let state = |state| answer(200, json!({kind: [{"AlarmName": "errors", "StateValue": state}]}));
            assert_eq!(["ALARM", "OK", "INSUFFICIENT_DATA"].map(state), [Ok(true), Ok(false), Ok(false)]);
            assert!(state("NEW").is_err());
        }
    }

    #[test]
    fn an_absent_alarm_is_not_taken_for_a_quiet_one() {
        let other = json!({"MetricAlarms": [{"AlarmName": "other", "StateValue": "OK"}]});
        assert!(answer(200, other).unwrap_err().contains("no such alarm"));
    }

    #[test]
    fn a_failure_is_named_without_what_it_echoes() {
        let failure = json!({"__type": "com.amazon.coral.service#InvalidSignatureException", "message": "token"});
        assert_eq!(answer(403, failure), Err("403 Forbidden InvalidSignatureException".into()));
    }
}
