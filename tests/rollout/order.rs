//! The order and pace of a rollout that no budget covers.

use std::sync::{Arc, Mutex};

use harness::{Change, Placement, Stage, background, eventually, follow, json, manifests, manifests::BROKEN_IMAGE};

use crate::stage::{V1, V2, Web, on_delete, ordinal, sorted, stage};

#[tokio::test]
async fn thirty_pods_follow_the_documented_order() {
    let stage = stage().await;
    let web = Web::new(stage.cluster, "thirty").await;
    for n in 0..30 {
        let zone = match n {
            28 | 27 | 22 | 19 | 17 | 15 | 10 | 8 | 6 | 1 => "a",
            29 | 26 | 23 | 20 | 16 | 14 | 11 | 7 | 5 | 2 => "b",
            _ => "c",
        };
        web.behave(|it| it.placement = Placement::Zone(zone.into()));
        web.run(on_delete(n + 1)).await;
    }
    web.behave(|it| it.placement = Placement::Sticky);
    web.start(on_delete(30), json!({"maxUnavailable": 4})).await;
    let referee = web.referee("app=web", 4).await;
    let batches = Arc::new(Mutex::new(Vec::<Vec<u32>>::new()));
    let seen = batches.clone();
    let listed = Arc::new(tokio::sync::Notify::new());
    let listing = listed.clone();
    let _following = background(follow(web.admin.clone(), web.path("zau"), move |change| {
        let Change::Applied(zau) = change else { return listing.notify_one() };
        if let Some(pods) = zau["status"]["batch"]["pods"].as_array() {
            let mut seen = seen.lock().unwrap();
            seen.push(pods.iter().map(|it| ordinal(it["name"].as_str().unwrap())).collect());
            seen.dedup();
        }
    }));
    listed.notified().await;

    let revision = web.release_image(V2).await;
    let status = web.finished(&revision).await;

    let expected: [&[u32]; 10] = [
        &[28],
        &[27, 22],
        &[19, 17, 15, 10],
        &[8, 6, 1],
        &[29, 26, 23, 20],
        &[16, 14, 11, 7],
        &[5, 2],
        &[25, 24, 21, 18],
        &[13, 12, 9, 4],
        &[3, 0],
    ];
    eventually("all batches are seen", async || batches.lock().unwrap().len() >= expected.len()).await;
    assert_eq!(*batches.lock().unwrap(), expected);
    let mut deleted = web.deleted(30).await.into_iter();
    for batch in expected {
        assert_eq!(sorted(&deleted.by_ref().take(batch.len()).collect::<Vec<_>>()), sorted(batch));
    }
    assert_eq!(deleted.next(), None);
    assert_eq!(referee.finish().await.turns, ["a", "b", "c"]);
    assert_eq!((&status["oldReplicas"], &status["updateStep"]), (&json!({"a": 0, "b": 0, "c": 0}), &json!(null)));
    assert_eq!(web.get("statefulsets/web").await["status"]["currentRevision"], revision);
    web.await_event("BatchDeleted", "web-27, web-22 in zone a").await;
    web.await_event("UpToDate", "all pods").await;
}

#[tokio::test]
async fn status_columns_and_metrics_say_what_it_waits_for() {
    let (stage, web) = (stage().await, Web::nine("waits", json!({})).await);
    web.hold(Stage::Readiness);
    web.release_image(V2).await;
    let status = web.state("Updating", "waiting for web-6 (not Ready in a)").await;
    assert_eq!([&status["updateStep"], &status["deletedReplicas"], &status["updatedReplicas"]], [1, 1, 1]);
    assert_eq!(status["oldReplicas"], json!({"a": 2, "b": 3, "c": 3}));

    let table = web.admin.kubectl(&["get", "zau", "-n", &web.name, "-o", "wide", "--no-headers"]).await.ok();
    let row = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(row.starts_with("web web Updating 1 9 a waiting for web-6"), "{table}");
    let labels = [("namespace", &*web.name), ("zau", "web")];
    let names =
        ["zau_status_update_step", "zau_status_deleted_replicas", "zau_status_old_replicas", "zonegate_rollout_state"];
    let values = async || {
        let metrics = stage.gate.metrics().await;
        names.map(|name| metrics.sum(name, &labels))
    };
    eventually("the metrics agree", async || values().await == [1.0, 1.0, 8.0, 1.0]).await;
    web.delete("zau/web").await;
    eventually("the metrics go with the object", async || values().await == [0.0; 4]).await;
}

#[tokio::test]
async fn a_missing_pod_stops_it() {
    let web = Web::nine("missing", json!({})).await;
    web.forbid_new_pods(true).await;
    web.delete("pods/web-5").await;
    web.deleted(1).await;
    let revision = web.release_image(V2).await;
    web.state("WaitingForPods", "web-5 (missing)").await;
    assert_eq!(web.deleted(1).await, [5]);
    web.forbid_new_pods(false).await;
    web.finished(&revision).await;
}

#[tokio::test]
async fn a_broken_revision_is_fixed_forward_before_any_healthy_pod_is_touched() {
    let web = Web::nine("forward", json!({})).await;
    web.zdb("web", 1).await;
    web.release_image(BROKEN_IMAGE).await;
    web.state("Updating", "web-6 (not Ready in a)").await;

    web.hold(Stage::Start);
    let revision = web.release_image(V2).await;
    web.state("Updating", "web-6 (Pending in a)").await;
    assert_eq!(web.deleted(2).await, [6, 6]);
    web.release(Stage::Start);
    web.finished(&revision).await;
    assert_eq!(web.deleted(10).await.len(), 10);
}

#[tokio::test]
async fn an_ordered_set_is_rolled_back_though_its_later_pods_are_missing() {
    let web = Web::new(stage().await.cluster, "ordered").await;
    let set = manifests::merge(on_delete(9), json!({"spec": {"podManagementPolicy": "OrderedReady"}}));
    web.start(set, json!({"maxUnavailable": 3, "exponentialFactor": "0"})).await;
    web.zdb("web", 3).await;
    web.release_image(BROKEN_IMAGE).await;
    web.state("Updating", "(not Ready in a)").await;

    let revision = web.release_image(V1).await;
    web.finished(&revision).await;
    web.await_available("web", 9).await;
    assert!(web.deleted(4).await.iter().all(|ordinal| ordinal % 3 == 0));
}

#[tokio::test]
async fn a_revision_that_cannot_be_scheduled_is_rolled_back() {
    let web = Web::nine("unscheduled", json!({})).await;
    web.zdb("web", 2).await;
    web.hold(Stage::Scheduling);
    web.release_image(V2).await;
    web.state("Updating", "web-6 (unscheduled)").await;

    let revision = web.release_image(V1).await;
    assert_eq!(web.deleted(2).await, [6, 6]);
    web.release(Stage::Scheduling);
    web.finished(&revision).await;
}
