use harness::{Options, manifests::merge};
use kube::CustomResourceExt;
use zonegate::api::zdb::ZoneDisruptionBudget;

use super::*;

#[tokio::test]
async fn a_guarded_budget_has_no_findings_until_it_protects_more_than_the_webhook_sees() {
    let cluster = Cluster::start(Options::default()).await;
    let proxy_only = cluster.zonegate(BIN).start().await;
    let ns = cluster.namespace("clean").await;
    ns.run(manifests::statefulset("web", 9)).await;
    ns.zdb("web", 2).await;
    assert_says(
        &run_in(&ns, "check").await,
        NO,
        &["Unguarded: In clean, evictions that skip the proxy pass unchecked"],
    );
    proxy_only.stop().await;
    let gate = cluster.zonegate(BIN).webhook().start().await;
    ns.await_webhook().await;
    assert_says(&run_in(&ns, "check").await, 0, &["No findings in 1 ZDB and 0 PDBs of namespace clean."]);
    // With no leader, the scope does not follow the budget.
    gate.stop().await;
    ns.patch("zdb/web", json!({"spec": {"protect": ["Delete"]}})).await;
    assert_says(&run_in(&ns, "check").await, NO, &["In clean, deletes pass unchecked", "1 finding"]);
}

#[tokio::test]
async fn chart_webhook_guards_a_namespace_only_through_its_entries() {
    let cluster = Cluster::start(Options::default()).await;
    let gate = cluster.zonegate(BIN).webhook().start().await;
    let (guarded, later) = (cluster.namespace("guarded").await, cluster.namespace("later").await);
    let budget = merge(manifests::zdb("web", 2), json!({"spec": {"protect": ["Delete", "InPlaceUpdate"]}}));
    for ns in [&guarded, &later] {
        ns.run(manifests::statefulset("web", 9)).await;
    }
    guarded.budget(budget.clone()).await;
    guarded.await_webhook().await;
    assert_says(&run_in(&guarded, "check").await, 0, &["No findings"]);

    gate.kill();
    later.apply(budget).await;
    let findings = ["evictions that skip the proxy", "deletes", "in-place updates", "resizes"];
    let findings = findings.map(|what| format!("In later, {what} pass unchecked"));
    assert_says(&run_in(&later, "check").await, NO, &findings.each_ref().map(String::as_str));
}

#[tokio::test]
async fn budgets_that_overlap_are_found_before_a_drain_is() {
    let ns = web("overlap").await;
    ns.budget(named(manifests::zdb("web", 2), "other")).await;
    for name in ["x", "y"] {
        ns.budget(named(manifests::pdb("web", 3), name)).await;
    }
    let found =
        ["pdb/x and pdb/y cover the same pods: web-0, web-1, web-2, and 6 more.", "zdb/other and zdb/web cover"];
    assert_says(&run_in(&ns, "check").await, NO, &found);
    assert_says(
        &run_in(&ns, "explain web-0").await,
        NO,
        &["under several PDBs (pdb/x, pdb/y)", "Waiting will not help"],
    );
}

#[tokio::test]
async fn percentages_that_round_to_a_surprise_are_shown_resolved() {
    let ns = shared().await.0.namespace("rounding").await;
    for (app, replicas, share) in [("three", 3, "40%"), ("one", 1, "30%"), ("nine", 9, "30%")] {
        ns.run(manifests::statefulset(app, replicas)).await;
        ns.pdb(app, share).await;
    }
    ns.zdb("one", "30%").await;
    ns.run(manifests::statefulset("all", 3)).await;
    ns.budget(merge(manifests::pdb("all", 0), json!({"spec": {"maxUnavailable": null, "minAvailable": "70%"}}))).await;
    let output = run_in(&ns, "check").await;
    let found = [
        "pdb/three lets 2 of 3 pods go, which leaves no majority: maxUnavailable 40% rounds up.",
        "pdb/one lets 1 of 1 pod go, which leaves none",
        "zdb/one lets 1 of 1 pod go",
        "pdb/all never allows an eviction: minAvailable 70% rounds up to all 3 pods.",
    ];
    assert_says(&output, NO, &found);
    assert!(!output.stdout.contains("pdb/nine"));
}

#[tokio::test]
async fn budgets_that_cannot_work_are_each_named() {
    let ns = web("faults").await;
    break_long_ago(&ns, "web-0").await;
    ns.add_node("faults-bare", json!({})).await;
    ns.run(merge(manifests::pod("loose", "loose"), json!({"spec": {"nodeName": "faults-bare"}}))).await;
    ns.zdb("loose", 0).await;
    ns.zdb("typo", 1).await;
    ns.pdb("typo", 1).await;
    ns.zdb("bad", "many").await;
    ns.apply(manifests::object("zonecontrol.k8s.aws/v1", "ZoneAwareUpdate", "up", json!({"statefulset": "web"}))).await;
    let found = [
        "Invalid: zdb/bad cannot be evaluated",
        "NeverOpens: zdb/loose never allows a disruption",
        "Stalled: zdb/web: zone a is disrupted (web-0 not Ready",
        "NoZone: zdb/loose refuses its pods on faults-bare",
        "Unmanaged: zdb/loose covers pods that nothing will recreate, or wait for: loose.",
        "MatchesNothing: pdb/typo",
        "MatchesNothing: zdb/typo",
    ];
    assert_says(&await_says(&ns, "check", "Invalid: zau/up cannot run").await, NO, &found);
    assert_says(&run(&ns.admin, "check -A").await, NO, &["label is on faults-bare", "Stalled in faults:"]);
}

#[tokio::test]
async fn each_step_of_the_move_from_aws_is_named() {
    let cluster = Cluster::start(Options::default()).await;
    let ns = cluster.namespace("moving").await;
    assert_says(&run_in(&ns, "status").await, 1, &["CRD is not installed; run `zonegate crds"]);

    let mut crd = serde_json::to_value(ZoneDisruptionBudget::crd()).unwrap();
    let status = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"];
    status.as_object_mut().unwrap().retain(|field, _| field == "observedGeneration");
    cluster.admin().apply(&crd).await;
    ns.run(manifests::statefulset("web", 3)).await;
    ns.apply(manifests::zdb("web", 1)).await;
    await_says(&ns, "check", "AwsCrd: No grant can be recorded").await;
    assert_says(&run_in(&ns, "explain web-0").await, NO, &["the installed CRD drops status.grants"]);
    assert_says(&run_in(&ns, "status").await, 0, &["every zone is closed: the installed CRD drops"]);

    cluster.install_crds(BIN, &[]).await;
    await_says(&ns, "check", "Unserved: zdb/web has no status from zonegate").await;
    ns.patch("zdb/web/status?fieldManager=manager", json!({"status": {"observedGeneration": 1}})).await;
    for command in ["check", "explain web-0"] {
        assert_says(&run_in(&ns, command).await, NO, &["\"manager\" is writing its status"]);
    }
}
