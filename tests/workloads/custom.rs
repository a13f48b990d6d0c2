//! Owners of kinds that zonegate has never heard of.

use harness::manifests::{object, template};
use harness::{Cluster, Namespace, Value, eventually, json};

use crate::{BIN, await_counts, await_refusal, crd, evict, namespace, run_pods};

/// An owner named `web` with six pods, under a budget of 2. Each test has a group of its own.
async fn start(test: &str, kind: &str, has_scale: bool, spec: Value) -> (Namespace, Value) {
    let ns = namespace(test).await;
    let group = format!("{test}.example.com");
    ns.admin.apply(&crd(&group, kind, &["v1"], has_scale)).await;
    let owner = ns.apply(object(&format!("{group}/v1"), kind, "web", spec)).await;
    run_pods(&ns, &owner, 0..6).await;
    ns.zdb("web", 2).await;
    (ns, owner)
}

#[tokio::test]
async fn a_kind_with_a_scale_expects_what_that_says() {
    let (ns, owner) = start("scale", "Flock", true, json!({"replicas": 6, "template": template("web")})).await;
    await_counts(&ns, [2, 2, 2], 0).await;
    evict(&ns, "web-0").await;
    await_counts(&ns, [1, 0, 0], 0).await;
    run_pods(&ns, &owner, [9]).await;
    await_counts(&ns, [2, 2, 2], 0).await;

    // The first grant is confirmed live, so it need not wait for the next poll.
    ns.admin.patch(&ns.admin.path_of(&owner).await, &json!({"spec": {"replicas": 7}})).await.ok();
    let reply = crate::gate().await.admin().evict(&ns.name, "web-1").await;
    assert!(reply.message().contains("flock/web missing"), "{reply}");
    await_counts(&ns, [0, 0, 0], 1).await;
}

#[tokio::test]
async fn a_kind_with_no_scale_is_short_until_it_has_as_many_as_before() {
    let (ns, owner) = start("noscale", "Herd", false, json!({})).await;
    evict(&ns, "web-0").await;
    eventually("the pod is gone", async || ns.pods("web").await.len() == 5).await;
    await_refusal(&ns, "web-1", "web-0 not yet replaced").await;
    run_pods(&ns, &owner, [9]).await;
    evict(&ns, "web-1").await;
}

#[tokio::test]
async fn an_owner_that_cannot_be_read_refuses_until_it_can() {
    let (ns, _) = start("forbidden", "Swarm", true, json!({"replicas": 6})).await;
    await_refusal(&ns, "web-0", "owner swarm/web cannot be read: the apiserver answered 403").await;
    ns.allow("dave", &["get"], &["swarms", "swarms/scale"]).await;
    evict(&ns, "web-0").await;
}

#[tokio::test]
async fn an_owner_that_lost_all_its_pods_is_remembered_by_a_new_process_until_it_is_deleted() {
    let (ns, owner) = start("remembered", "Flock", true, json!({"replicas": 6})).await;
    await_counts(&ns, [2, 2, 2], 0).await;
    ns.delete("pods?gracePeriodSeconds=0").await;
    ns.run(harness::manifests::pod("loose", "web")).await;
    await_counts(&ns, [0, 0, 0], 6).await;

    let second = Cluster::shared().await.zonegate(BIN).args(["--controllers=none"]).start().await;
    let reply = second.admin().evict(&ns.name, "loose").await;
    assert_eq!(reply.code, 429, "{reply}");
    eventually("the new process has read the owner", async || {
        second.admin().dry_evict(&ns.name, "loose").await.message().contains("flock/web missing 6 pods")
    })
    .await;
    drop(second);

    ns.admin.delete(&ns.admin.path_of(&owner).await).await.ok();
    evict(&ns, "loose").await;
}

#[tokio::test]
async fn an_owner_is_found_when_its_pods_name_a_version_that_is_no_longer_served() {
    let ns = namespace("retired").await;
    ns.admin.apply(&crd("retired.example.com", "Flock", &["v2"], true)).await;
    let mut owner = ns.apply(object("retired.example.com/v2", "Flock", "web", json!({"replicas": 4}))).await;
    owner["apiVersion"] = json!("retired.example.com/v1");
    run_pods(&ns, &owner, 0..3).await;
    ns.zdb("web", 1).await;
    await_counts(&ns, [0, 0, 0], 1).await;
}
