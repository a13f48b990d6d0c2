//! `status` and `explain`.

use harness::{Process, Stage, manifests::merge};

use super::*;

#[tokio::test]
async fn they_show_who_took_a_zone_and_who_waits_for_it() {
    let (ns, gate) = (web("picture").await, shared().await.1);
    let watch = Process::spawn(zonegate(&ns.admin, "status --watch -n picture"));
    eventually("the first picture", async || watch.log().contains("no pod is down")).await;
    assert_says(&run_in(&ns, "explain pod/web-1").await, 0, &["can be evicted now", "zone b may lose 2 pods now"]);

    ns.hold(Stage::Start);
    eventually("zone a opens", async || gate.admin().evict(&ns.name, "web-0").await.code == 201).await;
    let blocker = "web-0 in a: Pending for";
    await_says(&ns, "status", blocker).await;
    assert_eq!(gate.admin().evict(&ns.name, "web-1").await.code, 429);
    let picture =
        ["zdb/web: zone a is disrupted", "2 of 9 pods may be down", "a ██▒ 2 1 1 1 holds", "evicted by admin"];
    assert_says(&await_says(&ns, "status", "b ███ 3 0 0 0 waits").await, 0, &picture);
    let reasons = ["cannot be evicted now", "zdb/web refuses: zone a is disrupted", blocker, "Waiting should help."];
    assert_says(&run_in(&ns, "explain web-1").await, NO, &reasons);
    eventually("the watch follows", async || watch.log().contains("zone a is disrupted")).await;

    let status = json_in(&ns, "status").await;
    assert_eq!(items(&status["budgets"][0]["zones"]).map(|it| &it["allowed"]).collect::<Vec<_>>(), [1, 0, 0]);
    let yaml = manifests::parse(&run_in(&ns, "status -o yaml").await.ok());
    assert_eq!(yaml[0]["budgets"][0]["down"], status["budgets"][0]["down"]);
}

#[tokio::test]
async fn explain_lists_the_pods_that_exhaust_a_pdb_and_what_a_dry_run_would_refuse() {
    let ns = web("opinions").await;
    ns.patch("zdb/web", json!({"spec": {"dryRun": true}})).await;
    break_long_ago(&ns, "web-0").await;
    assert_says(&run_in(&ns, "explain web-1").await, 0, &["dry run, and would otherwise refuse: zone a is disrupted"]);
    ns.pdb("web", 1).await;
    let reasons = ["pdb/web refuses: it needs 8 of 9 pods healthy and has 8. In the way: web-0 not Ready for"];
    assert_says(&run_in(&ns, "explain web-1").await, NO, &reasons);
}

#[tokio::test]
async fn they_cover_what_a_budget_protects_and_kruises_updates() {
    let ns = web("protect").await;
    let updating = json!({"metadata": {"labels": {"lifecycle.apps.kruise.io/state": "Updating"}}});
    ns.patch("pods/web-0", updating).await;
    assert_says(&run_in(&ns, "explain web-1 --action delete").await, 0, &["its spec.protect does not list Delete"]);
    ns.patch("zdb/web", json!({"spec": {"protect": ["Delete", "InPlaceUpdate"]}})).await;
    for (action, done) in [("delete", "cannot be deleted"), ("in-place-update", "cannot be updated in place")] {
        assert_says(
            &run_in(&ns, &format!("explain web-1 --action {action}")).await,
            NO,
            &[done, "web-0 in a: updating in place"],
        );
    }
    assert_says(&run_in(&ns, "status").await, 0, &["It also guards deletes and in-place updates."]);

    let owner = json!({"apiVersion": "apps.kruise.io/v1alpha1", "kind": "CloneSet", "name": "clone", "uid": "1", "controller": true});
    ns.run(merge(manifests::pod("clone-x", "clone"), json!({"metadata": {"ownerReferences": [owner]}}))).await;
    ns.zdb("clone", 1).await;
    assert_says(
        &run_in(&ns, "check").await,
        NO,
        &["zdb/clone does not stop Kruise from updating cloneset/clone in place"],
    );
}

#[tokio::test]
async fn they_cover_rollouts_and_node_repairs() {
    // A NodeHealthCheck shows in every namespace.
    let cluster = Cluster::start(harness::Options::default()).await;
    let _gate = cluster.zonegate(BIN).start().await;
    let ns = cluster.namespace("neighbours").await;
    ns.run(manifests::statefulset("web", 9)).await;
    ns.zdb("web", 2).await;
    ns.patch("statefulsets/web", json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}))
        .await;
    let spec = json!({"statefulset": "web", "maxUnavailable": 2});
    ns.apply(manifests::object("zonecontrol.k8s.aws/v1", "ZoneAwareUpdate", "up", spec)).await;
    let rollout = "zau/up UpToDate, 9 of 9 pods of web updated";
    await_says(&ns, "status", rollout).await;

    cluster.install_crds(BIN, &["--nhc"]).await;
    let template = json!({"apiVersion": "example.com/v1", "kind": "RebootTemplate", "namespace": "x", "name": "x"});
    let spec = json!({"selector": manifests::selector("none"), "remediationTemplate": template});
    let check =
        ns.admin.apply(&manifests::object("remediation.medik8s.io/v1alpha1", "NodeHealthCheck", "workers", spec)).await;
    let path = ns.admin.path_of(&check).await + "/status";
    let node = pod::node(&ns.get("pods/web-0").await).unwrap().to_owned();
    let repairs = json!({&node: "2020-01-01T00:00:00Z"});
    let status =
        json!({"phase": "Remediating", "observedNodes": 6, "healthyNodes": 5, "inFlightRemediations": repairs});
    ns.admin.patch(&path, &json!({"status": status})).await.ok();
    let (repair, down) =
        (format!("5 of 6 nodes healthy Under repair: {node}"), format!("web-0 in a: on node {node}, which"));
    assert_says(&run_in(&ns, "status").await, 0, &[&repair, &down]);
    assert_says(&run_in(&ns, "explain web-1").await, NO, &[&repair, &down, rollout]);

    ns.allow("dave", &["list", "watch"], &["*"]).await;
    cluster.allow("dave", &["list", "watch"], &["nodes"]).await;
    assert_says(&run(&cluster.client("dave"), "status -n neighbours").await, 0, &["you may not list nodehealthchecks"]);
    ns.admin.patch(&path, &json!({"status": {"phase": "Disabled", "reason": "no template"}})).await.ok();
    assert_says(&run_in(&ns, "check").await, NO, &["nhc/workers repairs nothing: no template"]);
}

#[tokio::test]
async fn text_from_the_cluster_cannot_drive_the_terminal() {
    let ns = web("hostile").await;
    let hostile = "\u{1b}[2J\u{9b}\u{202e}\r\nforged";
    let waiver = json!({"pod": hostile, "reason": hostile, "until": "2999-01-01T00:00:00Z"});
    ns.patch("zdb/web", json!({"spec": {"topologyKey": hostile, "waivers": [waiver]}})).await;
    for command in ["status", "explain web-0", "check", "plan hostile-a0", "drain hostile-a0"] {
        for format in ["text", "json", "yaml"] {
            let output = run_in(&ns, &format!("{command} -o {format}")).await;
            let all = output.stdout + &output.stderr;
            assert!(all.contains("forged") && !all.contains("\nforged"), "{command}: {all:?}");
            assert!(!all.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{command}: {all:?}");
        }
    }
}
