//! One fault at a time, on one replica.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use harness::{Cluster, Namespace, Options, Stage, eventually, json, manifests, pod};
use http::Response;
use http_body_util::BodyExt;
use tokio::sync::Barrier;

use crate::{
    fault::Replica,
    link::Trouble,
    relay::{Relay, full},
};

async fn start() -> (Cluster, Replica, Namespace) {
    let cluster = Cluster::start(Options::default()).await;
    let replica = Replica::start(&cluster, Rng::with_seed(1)).await;
    let ns = cluster.namespace("single").await;
    ns.run(manifests::statefulset("web", 3)).await;
    (cluster, replica, ns)
}

#[tokio::test]
async fn a_pod_that_falls_ill_behind_frozen_watches_closes_the_other_zones() {
    let (_cluster, Replica { zonegate, link }, ns) = start().await;
    ns.zdb("web", 1).await;
    eventually("zone b is open", async || zonegate.admin().dry_evict(&ns.name, "web-1").await.code == 201).await;
    link.suffer(Trouble::Freeze, "/", Duration::from_secs(600));
    ns.set_ready("web-0", false).await;
    assert_eq!(ns.get("zdb/web").await["status"]["disruptionsAllowed"]["b"], 1, "the status is stale");
    let reply = zonegate.admin().evict(&ns.name, "web-1").await;
    assert!(reply.code == 429 && reply.message().contains("zone a is disrupted (web-0 not Ready"), "{reply}");
}

#[tokio::test]
async fn grants_that_a_frozen_watch_hides_are_not_reported_as_bypasses() {
    let (cluster, Replica { zonegate: blind, link }, ns) = start().await;
    ns.zdb("web", 1).await;
    ns.run(manifests::statefulset("witness", 3)).await;
    ns.zdb("witness", 1).await;
    let other = cluster.zonegate(env!("CARGO_BIN_EXE_zonegate")).start().await;
    for app in ["web", "witness"] {
        let pod = format!("{app}-0");
        eventually("it is counted", async || blind.admin().dry_evict(&ns.name, &pod).await.code == 201).await;
    }
    link.suffer(Trouble::Freeze, "/zonedisruptionbudgets", Duration::from_secs(600));
    other.admin().evict(&ns.name, "web-0").await.ok();
    eventually("its grant closes", async || ns.get("zdb/web").await["status"]["grants"].is_null()).await;

    // A real bypass that comes later shows when the first would have been reported.
    ns.delete("pods/witness-0").await;
    let reported = async |zdb| blind.metrics().await.sum("zonegate_ungated_disruptions_total", &[("zdb", zdb)]);
    eventually("the delete is reported", async || reported("witness").await == 1.0).await;
    assert_eq!(reported("web").await, 0.0);
}

#[tokio::test]
async fn a_first_burst_shares_a_few_connections_to_the_apiserver() {
    let (_cluster, Replica { zonegate, link }, ns) = start().await;
    let (before, caller) = (link.relay.connections(), zonegate.admin().with_http2());
    let replies = join_all((0..200).map(|_| caller.dry_evict(&ns.name, "web-0"))).await;
    assert!(replies.iter().all(|reply| reply.code == 201));
    let opened = link.relay.connections() - before;
    assert!(opened < 20, "{opened} connections");
}

#[tokio::test]
async fn two_thousand_evictions_all_wait_for_a_slow_apiserver() {
    const EVICTIONS: usize = 2_000;
    let cluster = Cluster::start(Options::default()).await;
    let ns = cluster.namespace("single").await;
    ns.run(manifests::statefulset("web", 1)).await;
    let (apiserver, all_came) = (cluster.anonymous(), Arc::new(Barrier::new(EVICTIONS)));
    let slow = Relay::start(&cluster, move |request| {
        let (apiserver, all_came) = (apiserver.clone(), all_came.clone());
        async move {
            if !request.uri().path().ends_with("/eviction") {
                return Ok(apiserver.open(request).await?.map(|body| body.map_err(Into::into).boxed_unsync()));
            }
            all_came.wait().await;
            Ok(Response::builder().status(201).body(full("{}".into()))?)
        }
    })
    .await;
    let client = slow.client.with_token(&harness::token("zonegate"));
    let zonegate = cluster.zonegate(env!("CARGO_BIN_EXE_zonegate")).kubeconfig(client.kubeconfig()).start().await;
    let callers = [(); 20].map(|()| zonegate.admin().with_http2());
    join_all(callers.iter().cycle().take(EVICTIONS).map(async |caller| {
        let reply = caller.evict(&ns.name, "web-0").await;
        assert_eq!(reply.code, 201, "{reply}");
    }))
    .await;
}

#[tokio::test]
async fn the_counts_of_many_budgets_are_written_a_few_at_a_time() {
    let (_cluster, Replica { zonegate, link }, ns) = start().await;
    zonegate.stop().await;
    for number in 0..200 {
        ns.apply(manifests::zdb(&format!("app-{number}"), 1)).await;
    }
    let before = link.relay.connections();
    zonegate.restart().await;
    eventually("every budget has a status", async || {
        pod::items(&ns.get("zdb").await["items"]).all(|zdb| zdb["status"].is_object())
    })
    .await;
    let opened = link.relay.connections() - before;
    assert!(opened < 80, "{opened} connections");
}

#[tokio::test]
async fn a_flight_an_edit_a_shut_budget_and_throttling_each_have_their_own_words() {
    let (cluster, Replica { zonegate, link }, ns) = start().await;
    let refused = async |words: &str| {
        eventually(words, async || {
            let reply = zonegate.admin().dry_evict(&ns.name, "web-1").await;
            if reply.code == 429 && reply.message().ends_with(words) { Ok(reply) } else { Err(reply) }
        })
        .await
    };
    link.suffer(Trouble::Throttling, "/eviction", Duration::from_secs(600));
    let throttled = refused("the apiserver answered 429 Too Many Requests: no reason given").await;
    assert_eq!(throttled.json()["details"]["causes"][0]["reason"], "ApiserverThrottled");
    assert_eq!(throttled.header("retry-after"), Some("1"));
    link.suffer(Trouble::Throttling, "", Duration::ZERO);

    ns.pdb("web", 0).await;
    refused("it needs 3 of 3 pods healthy and has 3. Waiting will not help: relax the PDB or add replicas.").await;

    ns.pdb("web", 1).await;
    ns.hold(Stage::Termination);
    cluster.controller_manager.signal("STOP");
    ns.admin.evict(&ns.name, "web-0").await.ok();
    refused("of 3 healthy pods it needs 2, and the rest are being evicted.").await;

    ns.patch("pdb/web", json!({"spec": {"maxUnavailable": 2}})).await;
    refused("it has just changed, and the disruption controller has not processed it yet.").await;
}
