//! While zonegate is down, every request that reaches the webhook fails. That shows which ones reach it.

use harness::manifests::{self, statefulset};
use harness::{Client, Reply, eventually, json};

use crate::protect::{enable_resize, lower_gate, make_resizable_statefulset, new_image, resize_container};
use crate::{CONFIGURATION, guarded, start};

#[track_caller]
fn assert_blocked(reply: &Reply) {
    assert!(reply.message().contains("failed calling webhook"), "{reply}");
}

pub fn acting_as(admin: &Client, user: &str) -> Client {
    admin.with_header("impersonate-user", user).with_header("impersonate-group", "system:masters")
}

#[tokio::test]
async fn an_outage_blocks_only_what_a_budget_protects() {
    let (cluster, gate) = start().await;
    let admin = cluster.admin();
    for namespace in ["default", "kube-system"] {
        let budget = manifests::merge(manifests::zdb("web", 0), json!({"metadata": {"namespace": namespace}}));
        admin.apply(&budget).await;
    }
    let former = guarded(&cluster, "former", statefulset("web", 3), 1, &["Delete"]).await;
    former.delete("zdb/web").await;
    eventually("the scope shrinks", async || !admin.get(CONFIGURATION).await.text().contains("former")).await;
    let plain = guarded(&cluster, "plain", statefulset("web", 3), 1, &[]).await;
    let strict = guarded(&cluster, "strict", make_resizable_statefulset(4), 1, &["Delete", "InPlaceUpdate"]).await;
    lower_gate(&strict, "web-3", false).await.ok();
    gate.kill();

    // zonegate's Lease is in `default`, which makes that its own namespace.
    for namespace in ["default", "kube-system"] {
        assert_eq!(admin.evict(namespace, "absent").await.code, 404);
    }
    admin.evict(&former.name, "web-0").await.ok();
    assert_blocked(&admin.evict(&plain.name, "web-0").await);
    new_image(&plain, "web-1").await.ok();
    plain.delete("pods/web-0").await;

    let delete = strict.path("pods/web-0?dryRun=All");
    assert_blocked(&admin.delete(&delete).await);
    assert_blocked(&new_image(&strict, "web-0").await);
    assert_blocked(&lower_gate(&strict, "web-0", true).await);
    strict.patch("pods/web-0", json!({"metadata": {"labels": {"colour": "red"}}})).await;
    strict.patch("pods/web-0/status", json!({"status": {"message": "all is well"}})).await;

    if enable_resize(&strict).await {
        assert_blocked(
            &resize_container(&strict, "web-0", json!({"resources": {"requests": {"memory": "2Gi"}}})).await,
        );
        resize_container(&strict, "web-0", json!({"resources": {"requests": {"cpu": "2"}}})).await.ok();
    }
    // Its in-place condition is no readiness gate, so this pod goes on serving.
    assert_blocked(&admin.delete(&strict.path("pods/web-3")).await);

    for cleaner in [
        "device-taint-eviction-controller",
        "generic-garbage-collector",
        "namespace-controller",
        "node-controller",
        "pod-garbage-collector",
    ] {
        acting_as(admin, &format!("system:serviceaccount:kube-system:{cleaner}")).delete(&delete).await.ok();
    }
    acting_as(admin, "system:node:a").with_header("impersonate-group", "system:nodes").delete(&delete).await.ok();
    let manager = acting_as(admin, "system:kube-controller-manager");
    assert_blocked(&manager.delete(&delete).await);
    manager.delete(&format!("{delete}&propagationPolicy=Background")).await.ok();
    manager.delete(&strict.path("pods?dryRun=All")).await.ok();

    strict.set_ready("web-1", false).await;
    strict.delete("pods/web-1").await;

    admin.kubectl(&["delete", "validatingwebhookconfiguration", "zonegate"]).await.ok();
    eventually("evictions are free", async || admin.evict(&strict.name, "web-2").await.code == 201).await;
}
