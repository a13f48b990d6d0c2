//! No repair starts from an input that is stale, absent or unreadable.

use std::{sync::Arc, time::Duration};

use harness::{Cluster, Zonegate, eventually, json, manifests};
use http_body_util::BodyExt;
use tokio::sync::Notify;

use crate::{
    BIN,
    link::{Link, Trouble},
    relay::{Relay, full},
    site::{Site, shared, start_cluster},
};

async fn start_controller_behind(cluster: &Cluster, relay: &Relay) -> Zonegate {
    let client = relay.client.with_token(&harness::token("zonegate"));
    cluster.zonegate(BIN).kubeconfig(client.kubeconfig()).args(["--controllers", "nhc"]).start().await
}

#[tokio::test]
async fn failures_that_a_frozen_watch_hides_count_against_min_healthy() {
    let cluster = start_cluster().await;
    let site = Site::new(&cluster, "frozen").await;
    site.fail(&site.node("a", 0)).await;
    site.admin.apply(&site.check(json!({"minHealthy": 6}))).await;
    let link = Link::start(&cluster, fastrand::Rng::with_seed(1)).await;
    let _gate = start_controller_behind(&cluster, &link.relay).await;
    site.await_status("one failure is seen", |it| it["healthyNodes"] == 5).await;

    link.suffer(Trouble::Freeze, "/nodes", Duration::from_secs(600));
    site.fail(&site.node("b", 0)).await;
    site.fail(&site.node("c", 0)).await;
    site.admin.apply(&site.check(json!({"minHealthy": 5}))).await;
    let status = site.await_status("it decides", |it| it["healthyNodes"] == 3 || it["phase"] == "Remediating").await;
    assert_eq!((&status["phase"], site.count_reboots().await), (&json!("Enabled"), 0));
}

#[tokio::test]
async fn a_pause_that_arrives_during_a_pass_stops_its_remediation() {
    let cluster = start_cluster().await;
    let site = Site::new(&cluster, "late").await;
    site.fail(&site.node("a", 0)).await;
    site.admin.apply(&site.check(json!({}))).await;
    let (apiserver, arrived, resume) = (cluster.anonymous(), Arc::new(Notify::new()), Arc::new(Notify::new()));
    let shared = (apiserver, arrived.clone(), resume.clone());
    // Holds the read of the node, which comes after the status is written and before the remediation is created.
    let relay = Relay::start(&cluster, move |request| {
        let (apiserver, arrived, resume) = shared.clone();
        async move {
            if request.uri().path().starts_with("/api/v1/nodes/") {
                arrived.notify_one();
                resume.notified().await;
            }
            Ok(apiserver.open(request).await?.map(|body| body.map_err(Into::into).boxed_unsync()))
        }
    })
    .await;
    let _gate = start_controller_behind(&cluster, &relay).await;
    tokio::time::timeout(harness::PATIENCE, arrived.notified()).await.expect("the controller reads the node");
    site.admin.apply(&site.check(json!({"pauseRequests": ["audit"]}))).await;
    resume.notify_one();
    site.await_status("it is paused", |it| it["phase"] == "Paused").await;
    assert_eq!(site.count_reboots().await, 0);
}

#[tokio::test]
async fn a_condition_without_a_transition_time_starts_no_repair() {
    let site = Site::new(shared().await.0, "undated").await;
    let status = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    site.admin.patch(&format!("/api/v1/nodes/{}/status", site.node("a", 0)), &status).await.ok();
    site.admin.apply(&site.check(json!({}))).await;
    let status = site.await_status("the node is not healthy", |it| it["healthyNodes"] == 5).await;
    assert_eq!(status["phase"], "Enabled");
    site.await_event("RemediationSkipped", "without lastTransitionTime").await;
    assert_eq!(site.count_reboots().await, 0);
}

#[tokio::test]
async fn an_unreadable_cluster_version_starts_no_repair() {
    let cluster = start_cluster().await;
    cluster.admin().apply(&manifests::open_crd("config.openshift.io", "v1", "ClusterVersion", "Cluster")).await;
    let site = Site::new(&cluster, "unreadable").await;
    site.fail(&site.node("a", 0)).await;
    site.admin.apply(&site.check(json!({}))).await;
    let apiserver = cluster.anonymous();
    let relay = Relay::start(&cluster, move |request| {
        let apiserver = apiserver.clone();
        async move {
            if request.uri().path().ends_with("/clusterversions") {
                return Ok(http::Response::builder().status(500).body(full("unavailable".into()))?);
            }
            Ok(apiserver.open(request).await?.map(|body| body.map_err(Into::into).boxed_unsync()))
        }
    })
    .await;
    let gate = start_controller_behind(&cluster, &relay).await;
    eventually("two rounds have met the error", async || gate.log().matches("ClusterVersions").count() >= 2).await;
    assert_eq!(site.count_reboots().await, 0);
}
