//! `maxUnhealthy`, `stormCooldownDuration` and `healthyDelay`.

use harness::{Cluster, Value, ZONES, Zonegate, eventually, json, pod};

use crate::{
    BIN,
    site::{LONG_AGO, Site, open_check_schema, shared, start_cluster},
};

const DELAY_START: &str = "remediation.medik8s.io/healthy-delay";
const CONFIRMED: &str = "remediation.medik8s.io/manually-confirmed-healthy";

async fn assert_max_unhealthy_limits_repairs(site: &Site) {
    for index in 0..4 {
        site.add_node(&site.node("d", index), json!({})).await;
    }
    let failed = ZONES.map(|zone| site.node(zone, 0));
    for node in &failed {
        site.fail(node).await;
    }
    let conditions = json!([{"type": "Ready", "status": "Unknown", "duration": "300s"}]);
    let check = site.admin.apply(&site.check(json!({"maxUnhealthy": 1, "unhealthyConditions": conditions}))).await;
    assert_eq!(check["spec"]["minHealthy"], Value::Null);
    let status = site.await_status("3 of 10 nodes are unhealthy", |it| it["healthyNodes"] == 7).await;
    assert_eq!((&status["phase"], &status["inFlightRemediations"]), (&json!("Enabled"), &Value::Null));
    site.await_event("RemediationSkipped", "Only 7 of 10 nodes are healthy, and maxUnhealthy needs 9").await;
    assert_eq!(site.count_reboots().await, 0);

    site.recover(&failed[1]).await;
    site.recover(&failed[2]).await;
    site.await_remedy("Reboot", &failed[0]).await;
    assert_eq!(site.count_reboots().await, 1);
}

#[tokio::test]
async fn max_unhealthy_limits_repairs_on_zonegates_crd() {
    assert_max_unhealthy_limits_repairs(&Site::new(shared().await.0, "limited").await).await;
}

#[tokio::test]
async fn max_unhealthy_limits_repairs_on_another_crd() {
    let cluster = start_cluster().await;
    let _gate = start_controller(&cluster).await;
    open_check_schema(&cluster).await;
    assert_max_unhealthy_limits_repairs(&Site::new(&cluster, "limited").await).await;
}

async fn start_controller(cluster: &Cluster) -> Zonegate {
    cluster.zonegate(BIN).args(["--controllers", "nhc", "--lease-duration", "3s"]).start().await
}

/// Restarts zonegate, and asserts that its first three rounds write nothing but the leader's Lease.
async fn assert_restart_writes_nothing(cluster: &Cluster, gate: &Zonegate, site: &Site) {
    gate.stop().await;
    let start = cluster.audit_log().len();
    let get_requests =
        || cluster.audit_log().split_off(start).into_iter().filter(|it| it["user"]["username"] == "zonegate");
    gate.restart().await;
    eventually("three rounds have read the template", async || {
        // Any change to a check triggers a round.
        let annotations = json!({"example.com/trigger": fastrand::u64(..).to_string()});
        site.admin.patch(&site.check_path(), &json!({"metadata": {"annotations": annotations}})).await.ok();
        get_requests().filter(|it| it["objectRef"]["resource"] == "reboottemplates").count() > 3
    })
    .await;
    let is_write = |it: &Value| !["get", "list", "watch"].iter().any(|verb| it["verb"] == *verb);
    // A new leader announces once why an unhealthy node waits.
    let is_expected = |target: &Value| {
        target["resource"] == "events" || target["resource"] == "leases" && target["namespace"] == "default"
    };
    let writes: Vec<_> = get_requests().filter(|it| is_write(it) && !is_expected(&it["objectRef"])).collect();
    assert_eq!(writes, [] as [Value; 0]);
}

fn get_storm_conditions(status: &Value) -> [&str; 2] {
    ["StormActive", "StormCooldownActive"].map(|name| {
        let condition = pod::items(&status["conditions"]).find(|it| it["type"] == name);
        condition.and_then(|it| it["status"].as_str()).unwrap_or("absent")
    })
}

#[tokio::test]
async fn the_storm_cooldown_postpones_repairs_across_a_restart() {
    let cluster = start_cluster().await;
    let site = Site::new(&cluster, "storm").await;
    let failed = ZONES.map(|zone| site.node(zone, 0));
    for node in &failed {
        site.fail(node).await;
    }
    let gate = start_controller(&cluster).await;
    site.admin.apply(&site.check(json!({"stormCooldownDuration": "1h"}))).await;
    site.await_status("the storm starts", |it| get_storm_conditions(it) == ["True", "False"]).await;

    site.recover(&failed[2]).await;
    let status = site.await_status("the cooldown starts", |it| get_storm_conditions(it) == ["True", "True"]).await;
    assert_eq!(status["conditions"][2]["reason"], "HealthyNodeThresholdChange");
    assert_restart_writes_nothing(&cluster, &gate, &site).await;
    assert_eq!((site.status().await, site.count_reboots().await), (status, 0));

    site.admin.apply(&site.check(json!({"stormCooldownDuration": "1s"}))).await;
    site.await_status("the cooldown ends", |it| get_storm_conditions(it) == ["False", "False"]).await;
    eventually("both nodes are repaired", async || site.count_reboots().await == 2).await;
}

#[tokio::test]
async fn the_healthy_delay_keeps_a_remediation_across_a_restart() {
    let cluster = start_cluster().await;
    let site = Site::new(&cluster, "delay").await;
    let node = site.node("a", 0);
    let gate = start_controller(&cluster).await;
    site.admin.apply(&site.check(json!({"healthyDelay": "1h"}))).await;
    site.fail(&node).await;
    site.await_remedy("Reboot", &node).await;

    site.set_node(&node, "True", LONG_AGO).await;
    let status = site.await_status("the delay starts", |it| it["unhealthyNodes"][0]["healthyDelayed"] == true).await;
    assert_eq!((&status["phase"], &status["healthyNodes"]), (&json!("Remediating"), &json!(5)));
    let remedy = eventually("its start is recorded", async || {
        site.remedy("Reboot", &node).await.filter(|it| it["metadata"]["annotations"][DELAY_START].is_string())
    })
    .await;
    assert_restart_writes_nothing(&cluster, &gate, &site).await;
    assert_eq!(site.remedy("Reboot", &node).await, Some(remedy));

    let backdated = json!({"metadata": {"annotations": {DELAY_START: LONG_AGO}}});
    site.admin.patch(&site.remedy_path("Reboot", &node), &backdated).await.ok();
    site.await_rest(6).await;
    assert_eq!(site.count_reboots().await, 0);
}

#[tokio::test]
async fn a_negative_healthy_delay_lasts_until_the_node_is_confirmed_healthy() {
    let site = Site::new(shared().await.0, "confirmed").await;
    let node = site.node("a", 0);
    site.admin.apply(&site.check(json!({"healthyDelay": "-1s"}))).await;
    site.fail(&node).await;
    site.await_remedy("Reboot", &node).await;
    site.recover(&node).await;
    site.await_status("the delay starts", |it| it["unhealthyNodes"][0]["healthyDelayed"] == true).await;
    assert_eq!(site.count_reboots().await, 1);

    let path = format!("/api/v1/nodes/{node}");
    site.admin.patch(&path, &json!({"metadata": {"annotations": {CONFIRMED: ""}}})).await.ok();
    site.await_rest(6).await;
    assert_eq!(site.count_reboots().await, 0);
    let is_removed = async || site.admin.get(&path).await.ok()["metadata"]["annotations"][CONFIRMED].is_null();
    eventually("the confirmation is removed", is_removed).await;
}
