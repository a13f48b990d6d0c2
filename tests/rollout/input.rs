//! Specs and sets that rule a rollout out, and dry runs.

use harness::{ZONE_LABEL, json, manifests};

use crate::stage::{V2, Web, on_delete, stage, zau};

#[tokio::test]
async fn bad_input_is_reported_and_deletes_nothing() {
    let web = Web::nine("bad", json!({})).await;
    web.configure(json!({"maxUnavailable": 0})).await;
    let revision = web.release_image(V2).await;
    for (spec, words) in [
        (json!({"maxUnavailable": 0}), "spec.maxUnavailable is 0"),
        (json!({"maxUnavailable": null}), "spec.maxUnavailable is not set"),
        (json!({"maxUnavailable": "lots"}), "\"lots\" is neither"),
        (json!({"maxUnavailable": 1u64 << 40}), "cannot be read"),
        (json!({"maxUnavailable": "2", "exponentialFactor": "0.5"}), "spec.exponentialFactor \"0.5\""),
        (json!({"exponentialFactor": "two"}), "spec.exponentialFactor \"two\""),
        (json!({"exponentialFactor": null, "statefulset": null}), "spec.statefulset is not set"),
        (json!({"statefulset": "../db"}), "there is no StatefulSet named ../db"),
    ] {
        web.configure(spec).await;
        assert_eq!(web.state("Invalid", words).await["conditions"][0]["status"], "False");
    }
    web.apply(zau("twin", json!({"statefulset": "web", "maxUnavailable": 0}))).await;
    web.configure(json!({"statefulset": "web"})).await;
    web.state("Invalid", "zau/twin names statefulset/web too").await;
    web.await_event("Invalid", "spec.maxUnavailable is 0").await;
    assert_eq!(web.deleted(0).await, [0; 0]);

    web.delete("zau/twin").await;
    web.finished(&revision).await;
}

#[tokio::test]
async fn a_set_that_updates_itself_is_left_alone_but_can_be_tried_dry() {
    let web = Web::new(stage().await.cluster, "rolling").await;
    let held_back = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 9}}}});
    web.run(manifests::merge(manifests::statefulset("web", 9), held_back)).await;
    web.release_image(V2).await;
    web.apply(zau("web", json!({}))).await;
    web.state("Invalid", "OnDelete").await;

    web.configure(json!({"dryRun": true})).await;
    let status = web.state("DryRun", "would delete web-6 in zone a").await;
    assert!(status["updateStep"].is_null(), "{status}");
    let version = web.get("zau/web").await["metadata"]["resourceVersion"].clone();
    // Each of these makes it look again.
    for n in 0..10 {
        web.patch("pods/web-0", json!({"metadata": {"labels": {"touched": n.to_string()}}})).await;
    }
    web.await_event("DryRun", "web-6").await;
    assert_eq!(web.get("zau/web").await["metadata"]["resourceVersion"], version);
    assert_eq!(web.deleted(0).await, [0; 0]);
}

#[tokio::test]
async fn nodes_without_the_zone_label_are_named() {
    let web = Web::new(stage().await.cluster, "racks").await;
    web.start(on_delete(3), json!({"topologyKey": "example.com/rack"})).await;
    let revision = web.release_image(V2).await;
    web.state("ZoneUnknown", "which has no example.com/rack label").await;
    assert_eq!(web.deleted(0).await, [0; 0]);
    web.configure(json!({"topologyKey": ZONE_LABEL})).await;
    web.finished(&revision).await;
}
