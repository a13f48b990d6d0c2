//! Where a pod's zone comes from.

use harness::manifests::{self, merge, statefulset};
use harness::{Stage, ZONE_LABEL, json, pod};

use crate::{await_counts, await_refusal, evict, namespace};

#[tokio::test]
async fn a_ready_pod_whose_node_is_deleted_is_down_in_its_zone() {
    let ns = namespace("nodeless").await;
    ns.run(statefulset("web", 6)).await;
    ns.zdb("web", 2).await;
    let node = pod::node(&ns.get("pods/web-0").await).unwrap().to_owned();
    ns.admin.delete(&format!("/api/v1/nodes/{node}")).await.ok();
    let reply = crate::gate().await.admin().evict(&ns.name, "web-1").await;
    let expected = format!("zone a is disrupted (web-0 on node {node}, which no longer exists");
    assert!(reply.code == 429 && reply.message().contains(&expected), "{reply}");

    ns.set_ready("web-1", false).await;
    await_counts(&ns, [0, 0, 0], 0).await;
    evict(&ns, "web-0").await;
}

#[tokio::test]
async fn a_pod_whose_phase_is_unknown_is_down() {
    let ns = namespace("unknown").await;
    ns.run(statefulset("web", 6)).await;
    ns.zdb("web", 2).await;
    ns.patch("pods/web-1/status", json!({"status": {"phase": "Unknown"}})).await;
    await_counts(&ns, [0, 1, 0], 0).await;
}

#[tokio::test]
async fn a_node_without_the_label_refuses_until_it_has_one() {
    let ns = namespace("unlabelled").await;
    ns.add_node("plain", json!({})).await;
    ns.run(merge(manifests::pod("lost", "web"), json!({"spec": {"nodeName": "plain"}}))).await;
    ns.zdb("web", 1).await;
    await_refusal(&ns, "lost", &format!("node plain has no {ZONE_LABEL} label")).await;
    ns.admin.patch("/api/v1/nodes/plain", &json!({"metadata": {"labels": {ZONE_LABEL: "c"}}})).await.ok();
    await_counts(&ns, [0, 0, 1], 0).await;
    evict(&ns, "lost").await;
}

#[tokio::test]
async fn a_topology_key_makes_zones_of_another_label() {
    let ns = namespace("racks").await;
    ns.run(statefulset("web", 6)).await;
    for (zone, rack) in [("a", "left"), ("b", "left"), ("c", "right")] {
        for index in 0..2 {
            let labels = json!({"metadata": {"labels": {"example.com/rack": rack}}});
            ns.admin.patch(&format!("/api/v1/nodes/{}", ns.node(zone, index)), &labels).await.ok();
        }
    }
    ns.budget(merge(manifests::zdb("web", 2), json!({"spec": {"topologyKey": "example.com/rack"}}))).await;
    ns.hold(Stage::Readiness);
    evict(&ns, "web-0").await;
    evict(&ns, "web-1").await;
    await_refusal(&ns, "web-2", "zone left is disrupted").await;
}
