use harness::{Cluster, Options, WEBHOOK_CONFIGURATION, eventually, json, manifests};

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");

#[tokio::test]
async fn the_apiserver_calls_the_webhook_as_soon_as_await_webhook_returns() {
    let cluster = Cluster::start(Options::default()).await;
    let gate = cluster.zonegate(BIN).webhook().start().await;
    let (guarded, plain) = (cluster.bare_namespace("guarded").await, cluster.bare_namespace("plain").await);
    guarded.apply(manifests::zdb("web", 1)).await;
    guarded.await_webhook().await;
    gate.kill();
    let reply = guarded.admin.evict(&guarded.name, "absent").await;
    assert!(reply.message().contains("failed calling webhook"), "{reply}");
    assert_eq!(plain.admin.evict(&plain.name, "absent").await.code, 404);
}

#[tokio::test]
async fn the_charts_admission_policy_restricts_the_user_zonegate() {
    let cluster = Cluster::shared().await;
    cluster.install_webhook(&format!("https://127.0.0.1:{}", harness::free_port()), None).await;
    let mut configuration = cluster.admin().get(WEBHOOK_CONFIGURATION).await.ok();
    configuration["webhooks"][0]["rules"] =
        json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}]);
    let path = format!("{WEBHOOK_CONFIGURATION}?dryRun=All");
    eventually("the policy denies a rule for Secrets", async || {
        let reply = cluster.client("zonegate").put(&path, &configuration).await;
        if reply.message().contains("ValidatingAdmissionPolicy") { Ok(()) } else { Err(reply) }
    })
    .await;
    cluster.admin().put(&path, &configuration).await.ok();
}
