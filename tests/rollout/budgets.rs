//! Rollouts and evictions under one ZoneDisruptionBudget.

use harness::{Stage, eventually, json};

use crate::stage::{V2, Web, stage};

#[tokio::test]
async fn a_rollout_closes_the_other_zones_to_evictions() {
    let (stage, web) = (stage().await, Web::nine("closes", json!({})).await);
    web.zdb("web", 2).await;
    web.hold(Stage::Readiness);
    web.release_image(V2).await;
    web.state("Updating", "web-6 (not Ready in a)").await;

    let grant = &web.get("zdb/web").await["status"]["grants"][0];
    assert_eq!([&grant["pod"], &grant["action"], &grant["by"]], ["web-6", "Rollout", "zau/web"]);
    let refusal = stage.gate.admin().evict(&web.name, "web-1").await;
    assert!(refusal.code == 429 && refusal.message().contains("web-6"), "{refusal}");
}

#[tokio::test]
async fn a_rollout_queues_behind_a_drain_and_follows_it() {
    let (stage, web) = (stage().await, Web::nine("queues", json!({"dryRun": true})).await);
    web.zdb("web", 2).await;
    let referee = web.referee("app=web", 2).await;
    let revision = web.release_image(V2).await;
    web.hold(Stage::Readiness);
    stage.gate.admin().evict(&web.name, "web-1").await.ok();
    web.state("WaitingForPods", "web-1 (not Ready in b)").await;

    web.configure(json!({"dryRun": false})).await;
    eventually("zone a is queued", async || web.get("zdb/web").await["status"]["waiting"][0]["zone"] == "a").await;
    assert_eq!(web.deleted(1).await, [1]);
    web.release(Stage::Readiness);
    web.finished(&revision).await;
    assert_eq!(referee.finish().await.turns, ["b", "a", "b", "c"]);
}

#[tokio::test]
async fn of_a_rollout_and_an_eviction_that_start_together_only_one_goes_ahead() {
    let (stage, web) = (stage().await, Web::nine("race", json!({"maxUnavailable": 3, "exponentialFactor": "0"})).await);
    web.zdb("web", 3).await;
    let referee = web.referee("app=web", 3).await;
    for round in 0..4 {
        web.configure(json!({"dryRun": true})).await;
        web.state("UpToDate", "").await;
        let revision = web.release_image(&format!("{V2}.{round}")).await;
        web.state("DryRun", "in zone a").await;

        web.hold(Stage::Readiness);
        let evict = async {
            tokio::time::sleep(std::time::Duration::from_millis(round * 4)).await;
            stage.gate.admin().evict(&web.name, "web-1").await
        };
        let ((), eviction) = tokio::join!(web.configure(json!({"dryRun": false})), evict);
        match eviction.code {
            201 => web.state("WaitingForPods", "web-1 (not Ready in b)").await,
            _ => web.state("Updating", "(not Ready in a)").await,
        };
        referee.catch_up().await;
        assert_eq!(referee.down().len(), 1);
        web.release(Stage::Readiness);
        web.finished(&revision).await;
    }
    referee.finish().await;
}

#[tokio::test]
async fn the_budget_cuts_a_larger_batch_short_and_says_when_it_refuses() {
    let web = Web::nine("short", json!({"maxUnavailable": "100%", "exponentialFactor": "0"})).await;
    web.zdb("web", 0).await;
    let referee = web.referee("app=web", 2).await;
    let revision = web.release_image(V2).await;
    let status = web.state("WaitingForBudget", "zdb/web: maxUnavailable is 0").await;
    assert!(status["batch"].is_null() && status["updateStep"].is_null(), "{status}");

    web.hold(Stage::Readiness);
    web.zdb("web", 2).await;
    let status = web.state("Updating", "(not Ready in a)").await;
    assert_eq!((status["batch"]["pods"].as_array().unwrap().len(), &status["deletedReplicas"]), (2, &json!(2)));
    web.release(Stage::Readiness);
    web.finished(&revision).await;
    assert_eq!(referee.finish().await.losses, 9);
}

#[tokio::test]
async fn a_drain_gets_its_turn_in_the_middle_of_a_rollout() {
    let (stage, web) = (stage().await, Web::nine("turns", json!({"maxUnavailable": 1})).await);
    web.zdb("web", 1).await;
    web.patch("zdb/web", json!({"spec": {"turnTime": "1ms"}})).await;
    let referee = web.referee("app=web", 1).await;
    web.hold(Stage::Readiness);
    let revision = web.release_image(V2).await;
    web.state("Updating", "web-6 (not Ready in a)").await;
    assert_eq!(stage.gate.admin().evict(&web.name, "web-2").await.code, 429);
    eventually("zone c is queued", async || web.get("zdb/web").await["status"]["waiting"][0]["zone"] == "c").await;

    web.release(Stage::Readiness);
    web.state("WaitingForBudget", "zone c has waited").await;
    stage.gate.admin().evict(&web.name, "web-2").await.ok();
    web.finished(&revision).await;
    assert_eq!(referee.finish().await.turns, ["a", "c", "a", "b", "c"]);
}
