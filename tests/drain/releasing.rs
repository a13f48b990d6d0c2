//! A held request is released only by a budget that allows it.

use harness::{ZONES, pod, scratch_dir};

use super::holding::{ask, await_held, blocked, holder};
use super::*;

const BUDGET_CHANGED: &str = "was deleted, replaced or stopped covering pod";

async fn count_available(ns: &Namespace) -> usize {
    pod::items(&ns.get("pods").await["items"]).filter(|it| pod::is_available(it)).count()
}

#[tokio::test]
async fn replacing_a_budget_releases_none_of_three_waiting_drains() {
    let (ns, gate) = blocked("replace", &[]).await;
    let drains = ZONES.map(|zone| gate.admin().spawn_kubectl(&["drain", &ns.node(zone, 0), &ns.node(zone, 1)]));
    let first_nodes = ZONES.map(|zone| ns.node(zone, 0));
    let is_waiting = |it: &&Value| pod::is_available(it) && first_nodes.iter().any(|node| pod::node(it) == Some(node));
    let waiting_count = ns.pods("web").await.iter().filter(is_waiting).count();
    await_held(&gate, waiting_count).await;

    let file = scratch_dir().join("zdb.json");
    std::fs::write(&file, manifests::zdb("web", 1).to_string()).unwrap();
    ns.admin.kubectl(&["replace", "--force", "-n", &ns.name, "-f", file.to_str().unwrap()]).await.ok();
    eventually("each held request is answered", async || {
        assert_eq!(count_available(&ns).await, 8);
        drains.iter().map(|drain| drain.log().matches(BUDGET_CHANGED).count()).sum::<usize>() == waiting_count
    })
    .await;
    await_held(&gate, waiting_count).await;
    assert_eq!(count_available(&ns).await, 8);
}

#[tokio::test]
async fn a_budget_that_stops_covering_a_held_pod_does_not_release_it() {
    let (ns, gate) = blocked("uncover", &[]).await;
    let new_labels = json!({ "metadata": { "labels": { "app": "other" } } });
    let new_selector = json!({ "spec": { "selector": manifests::selector("other") } });
    for (pod, object, patch) in [("web-1", "pods/web-1", new_labels), ("web-2", "zdb/web", new_selector)] {
        let held = ask(&gate, &ns, pod, 600);
        await_held(&gate, 1).await;
        ns.patch(object, patch).await;
        let reply = held.await.unwrap();
        assert!(reply.code == 429 && reply.message().contains(&format!("zdb/web {BUDGET_CHANGED}")), "{reply}");
    }
    assert_eq!(gate.admin().evict(&ns.name, "web-2").await.code, 201, "a new request is not bound by it");
}

#[tokio::test]
async fn a_deleted_budget_refuses_new_requests_until_it_returns_or_its_timeout_ends() {
    let (ns, gate) = blocked("gap", &[]).await;
    ns.delete("zdb/web").await;
    await_refusal(&gate, &ns, "web-1", "zdb/web was just deleted").await;
    assert_eq!(ask(&gate, &ns, "web-1", 600).await.unwrap().code, 429, "it is neither allowed nor held");
    ns.zdb("web", 1).await;
    await_refusal(&gate, &ns, "web-1", "zone a is disrupted").await;
    ns.delete("zdb/web").await;
    await_eviction(&gate, &ns, "web-1").await;
}

#[tokio::test]
async fn deleting_a_pdb_does_not_release_a_held_request() {
    let (ns, _) = web("delete-pdb", 3).await;
    ns.pdb("web", 1).await;
    let gate = holder(&[]).await;
    ns.hold(Stage::Termination);
    await_eviction(&gate, &ns, "web-0").await;
    await_refusal(&gate, &ns, "web-1", "pdb/web").await;
    let held = ask(&gate, &ns, "web-1", 600);
    await_held(&gate, 1).await;
    ns.delete("pdb/web").await;
    let reply = held.await.unwrap();
    assert!(reply.code == 429 && reply.message().contains(&format!("pdb/web {BUDGET_CHANGED}")), "{reply}");
}
