//! Alarms, against moto and a real Prometheus.

use harness::{
    Client, Cluster, Launch, Process, Stage, Value, command, eventually, free_port, json, program, scratch_dir,
};

use crate::stage::{V1, V2, Web, stage, zau};

const REGION: &str = "eu-west-1";

/// moto on loopback, and an IAM user in it who may only describe alarms.
pub struct Moto {
    client: Client,
    url: String,
    key: [String; 2],
    _server: Process,
}

impl Moto {
    pub async fn start(cluster: &Cluster) -> Self {
        let fetch = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rollout/fetch-moto.sh"))
            .output()
            .unwrap();
        assert!(fetch.status.success(), "cannot install moto: {}", String::from_utf8_lossy(&fetch.stderr));
        let port = free_port();
        let mut server = command(String::from_utf8(fetch.stdout).unwrap().trim_end());
        server.args(["-H", "127.0.0.1", "-p", &port.to_string()]).env("AWS_EC2_METADATA_DISABLED", "true");
        let url = format!("http://127.0.0.1:{port}");
        let mut moto =
            Self { client: cluster.anonymous().at(&url), url, key: <_>::default(), _server: Process::spawn(server) };
        eventually("moto listens", async || {
            moto._server.assert_running();
            moto.client.try_get("/moto-api/").await
        })
        .await;

        // moto names an action after the service that is signed for, where AWS says `cloudwatch`.
        let statement = json!({"Effect": "Allow", "Action": "monitoring:DescribeAlarms", "Resource": "*"});
        let policy = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
        moto.iam("CreateUser", &[]).await;
        moto.iam("PutUserPolicy", &[("PolicyName", "alarms"), ("PolicyDocument", &policy)]).await;
        let key = moto.iam("CreateAccessKey", &[]).await;
        let field = |name| key.split_once(&format!("<{name}>")).unwrap().1.split('<').next().unwrap().to_owned();
        moto.key = ["AccessKeyId", "SecretAccessKey"].map(field);
        moto
    }

    /// The credentials are static, so that nothing looks for others.
    pub fn configure<'a>(&self, launch: Launch<'a>) -> Launch<'a> {
        launch
            .env("AWS_REGION", REGION)
            .env("AWS_ENDPOINT_URL_CLOUDWATCH", &self.url)
            .env("AWS_ACCESS_KEY_ID", &self.key[0])
            .env("AWS_SECRET_ACCESS_KEY", &self.key[1])
            .env("AWS_EC2_METADATA_DISABLED", "true")
    }

    /// moto finds the service in the signature's scope.
    fn caller(&self, service: &str) -> Client {
        let scope = format!("AWS4-HMAC-SHA256 Credential=test/20200101/{REGION}/{service}/aws4_request, Signature=0");
        self.client.with_header("authorization", &scope)
    }

    async fn iam(&self, action: &str, fields: &[(&str, &str)]) -> String {
        let mut form = form_urlencoded::Serializer::new(String::new());
        let form = form.extend_pairs([("Action", action), ("UserName", "zonegate")]).extend_pairs(fields).finish();
        let reply = self.caller("iam").send("POST", "/", "application/x-www-form-urlencoded", form).await.unwrap();
        reply.ok();
        reply.text()
    }

    async fn cloudwatch(&self, action: &str, input: Value) {
        let client =
            self.caller("monitoring").with_header("x-amz-target", &format!("GraniteServiceVersion20100801.{action}"));
        client.send("POST", "/", "application/x-amz-json-1.0", input.to_string()).await.unwrap().ok();
    }

    async fn set_state(&self, alarm: &str, state: &str) {
        self.cloudwatch("SetAlarmState", json!({"AlarmName": alarm, "StateValue": state, "StateReason": "test"})).await;
    }

    /// While on, requests need a true signature and the right to be made, which the test's own lack.
    async fn check_signatures(&self, on: bool) {
        self.client
            .send("POST", "/moto-api/reset-auth", "text/plain", if on { "0" } else { "inf" })
            .await
            .unwrap()
            .ok();
    }
}

#[tokio::test]
async fn cloudwatch_alarms_pause_a_rollout_but_not_its_rollback() {
    let (moto, web) = (&stage().await.moto, Web::nine("cloudwatch", json!({"pauseRolloutAlarm": "absent"})).await);
    let metric = json!({
        "AlarmName": "errors", "Namespace": "web", "MetricName": "errors", "Statistic": "Sum", "Period": 60,
        "EvaluationPeriods": 1, "Threshold": 1, "ComparisonOperator": "GreaterThanThreshold",
    });
    moto.cloudwatch("PutMetricAlarm", metric).await;
    // moto has no PutCompositeAlarm, and makes one of any alarm that has a rule.
    moto.cloudwatch("PutMetricAlarm", json!({"AlarmName": "health", "AlarmRule": "ALARM(errors)"})).await;
    moto.set_state("errors", "ALARM").await;
    moto.set_state("health", "ALARM").await;

    moto.check_signatures(true).await;
    web.release_image(V2).await;
    assert_eq!(web.state("AlarmUnreadable", "no such alarm").await["pausedRollout"], true);
    for alarm in ["health", "errors"] {
        web.configure(json!({"pauseRolloutAlarm": alarm})).await;
        assert_eq!(web.state("AlarmFiring", alarm).await["pausedRollout"], true);
    }
    assert_eq!(web.deleted(0).await, [0; 0]);
    moto.check_signatures(false).await;

    web.hold(Stage::Readiness);
    moto.set_state("errors", "OK").await;
    assert!(web.state("Updating", "web-6 (not Ready in a)").await["pausedRollout"].is_null());
    moto.set_state("errors", "ALARM").await;
    web.release(Stage::Readiness);
    web.state("AlarmFiring", "errors").await;

    web.finished(&web.release_image(V1).await).await;
    assert_eq!(web.deleted(2).await, [6, 6]);

    let revision = web.release_image(V2).await;
    web.state("AlarmFiring", "errors").await;
    web.configure(json!({"ignoreAlarm": true})).await;
    web.finished(&revision).await;
}

#[tokio::test]
async fn a_prometheus_query_pauses_a_rollout_while_it_returns_anything() {
    let (stage, web) = (stage().await, Web::nine("prometheus", json!({"pauseRolloutQuery": "up == ("})).await);
    let revision = web.release_image(V2).await;
    web.state("AlarmUnreadable", "Connection refused").await;

    // Prometheus scrapes zonegate, so another object's spec.dryRun is a switch for a series.
    web.apply(zau("switch", json!({"statefulset": "none", "dryRun": true}))).await;
    let folder = scratch_dir();
    let job = json!({"job_name": "zonegate", "static_configs": [{"targets": [format!("127.0.0.1:{}", stage.gate.admin_port)]}]});
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
    std::fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    let mut server = command(program("prometheus"));
    server.current_dir(folder).arg(format!("--web.listen-address=127.0.0.1:{}", stage.prometheus_port));
    let _server = Process::spawn(server);
    let client = stage.cluster.anonymous().at(&format!("http://127.0.0.1:{}", stage.prometheus_port));
    eventually("Prometheus has scraped", async || {
        client.try_get("/api/v1/query?query=zau_dryrun_enabled==1").await.is_ok_and(|it| it.text().contains("switch"))
    })
    .await;

    for (query, words) in [("up == ((", "parse error"), ("1", "scalar")] {
        web.configure(json!({"pauseRolloutQuery": query})).await;
        web.state("AlarmUnreadable", words).await;
    }
    web.configure(json!({"pauseRolloutQuery": r#"zau_dryrun_enabled{zau="switch", zone!="&#"} + 1 == 2"#})).await;
    web.state("AlarmFiring", "spec.pauseRolloutQuery").await;
    assert_eq!(web.deleted(0).await, [0; 0]);
    web.patch("zau/switch", json!({"spec": {"dryRun": false}})).await;
    web.finished(&revision).await;
}
