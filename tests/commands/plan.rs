use harness::manifests::merge;

use super::*;

#[tokio::test]
async fn a_leftover_pdb_is_named_as_the_true_limit() {
    let ns = shared().await.0.namespace("leftover").await;
    run_on_first_nodes(&ns, manifests::statefulset("web", 18)).await;
    ns.zdb("web", 5).await;
    let plan = format!("plan {} {}", ns.node("a", 0), ns.node("b", 0));
    let wide = run_in(&ns, &plan).await;
    assert_says(
        &wide,
        0,
        &["12 pods can leave 2 nodes, in 4 waves", "Wave 1 (zone a, 5 pods)", "Wave 3 (zone b, 5 pods)"],
    );
    assert!(!wide.stdout.contains("true limit"));

    ns.pdb("web", 1).await;
    let limit = "pdb/web is the true limit: it lets 1 pod go at a time, where zdb/web would let 5.";
    assert_says(&run_in(&ns, &plan).await, 0, &["in 12 waves", "Waves 1-6 (zone a, 6 pods, up to 1 at a time)", limit]);
    assert_says(&run_in(&ns, "check").await, NO, &[limit]);
}

#[tokio::test]
async fn it_warns_when_cluster_autoscaler_would_give_up_first() {
    let ns = shared().await.0.namespace("patience").await;
    let node = ns.node("a", 0);
    for (app, grace) in [("quick", 30), ("slow", 600)] {
        let spec = json!({"nodeName": node, "terminationGracePeriodSeconds": grace});
        ns.run(merge(manifests::statefulset(app, 2), json!({"spec": {"template": {"spec": spec}}}))).await;
        ns.pdb(app, 1).await;
    }
    let output = run_in(&ns, &format!("plan {node}")).await;
    let warning = "cluster-autoscaler may fail to drain patience-a0. In patience, pdb/slow lets 1 pod go at a time";
    assert_says(&output, 0, &[warning, "can wait 10m", "--max-pod-eviction-time is 2m"]);
    assert!(!output.stdout.contains("pdb/quick"));
}

#[tokio::test]
async fn a_long_dead_pod_blocks_other_zones_unless_it_is_drained_too() {
    let ns = shared().await.0.namespace("dead").await;
    run_on_first_nodes(&ns, manifests::statefulset("web", 9)).await;
    ns.zdb("web", 2).await;
    break_long_ago(&ns, "web-2").await;
    for command in ["plan", "drain"] {
        let output = run_in(&ns, &format!("{command} {}", ns.node("a", 0))).await;
        assert_says(
            &output,
            NO,
            &["3 pods cannot move:", "zone c is disrupted (web-2 not Ready for", "Waiting will not help"],
        );
    }
    let both = run_in(&ns, &format!("plan {} {}", ns.node("a", 0), ns.node("c", 0))).await;
    assert_says(&both, 0, &["Wave 1 (already down, 1 pod): dead/web-2", "6 pods can leave"]);
}

#[tokio::test]
async fn it_warns_of_a_zone_that_is_left_with_volumes_and_no_node() {
    let ns = shared().await.0.bare_namespace("volumes").await;
    ns.add_node("volumes-x", json!({harness::ZONE_LABEL: "x"})).await;
    let spec = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    ns.run(merge(manifests::statefulset("db", 1), json!({"spec": {"template": {"spec": spec}}}))).await;
    assert_says(&run_in(&ns, &format!("plan -l {}", ns.node_selector())).await, 0, &["No node is left in zone x."]);
}
