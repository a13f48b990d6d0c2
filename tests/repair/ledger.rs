//! A node under repair is part of the same picture as a drain.

use harness::{Cluster, Value, Zonegate, eventually, json, manifests, pod};

use crate::{
    BIN,
    site::{GROUP, LEASES, LONG_AGO, Site, exclusive, now, shared, uninstall},
};

/// Runs six pods, one on each node, of which one may be down. Returns a node of zone a, and its pod.
async fn run_web(site: &Site) -> (String, String) {
    site.run(manifests::statefulset("web", 6)).await;
    site.zdb("web", 1).await;
    let name = site.pods_in("web", "a").await.remove(0);
    (pod::node(&site.get(&format!("pods/{name}")).await).unwrap().into(), name)
}

async fn zone_b(site: &Site, gate: &Zonegate) -> Result<(), String> {
    let reply = gate.admin().dry_evict(&site.name, &site.pods_in("web", "b").await[0]).await;
    assert!([201, 429].contains(&reply.code), "{reply}");
    if reply.code == 201 { Ok(()) } else { Err(reply.message()) }
}

async fn await_zone_b_waits_for(site: &Site, gate: &Zonegate, node: &str) {
    eventually(&format!("zone b waits for {node}"), async || match zone_b(site, gate).await {
        Err(refusal) if refusal.contains(node) => Ok(()),
        other => Err(other),
    })
    .await;
}

#[tokio::test]
async fn a_rebooting_node_keeps_its_remediation_and_its_zone_until_the_clean_up_ends() {
    let (cluster, gate) = shared().await;
    let site = Site::new(cluster, "reboot").await;
    let (node, _) = run_web(&site).await;
    site.admin.apply(&site.check(json!({}))).await;
    site.fail(&node).await;
    let remedy = site.await_remedy("Reboot", &node).await;
    site.finalize("Reboot", &node, true).await;
    await_zone_b_waits_for(&site, gate, &node).await;

    // Nodes are watched in order, so the pass that counts the second change has seen the first.
    site.set_node(&node, "False", &now()).await;
    site.add_node("reboot-extra", json!({})).await;
    let status = site.await_status("the change is seen", |it| it["observedNodes"] == 7).await;
    assert_eq!((&status["phase"], &status["healthyNodes"]), (&json!("Remediating"), &json!(6)));
    assert!(status["unhealthyNodes"][0]["conditionsHealthyTimestamp"].is_null());
    let same = site.await_remedy("Reboot", &node).await;
    assert!(pod::uid(&same) == pod::uid(&remedy) && !pod::is_terminating(&same));

    site.recover(&node).await;
    eventually("it is deleted", async || pod::is_terminating(&site.await_remedy("Reboot", &node).await)).await;
    let status = site.status().await;
    assert!(status["unhealthyNodes"][0]["conditionsHealthyTimestamp"].is_string() && status["healthyNodes"] == 6);
    assert!(zone_b(&site, gate).await.unwrap_err().contains(&node));
    site.finalize("Reboot", &node, false).await;
    site.await_rest(7).await;
    eventually("zone b opens", || zone_b(&site, gate)).await;
}

#[tokio::test]
async fn another_operators_repairs_count_when_its_crd_comes_late() {
    let (cluster, gate, _turn) = exclusive().await;
    let site = Site::new(cluster, "foreign").await;
    let (node, victim) = run_web(&site).await;
    eventually("zone b is open", || zone_b(&site, gate)).await;

    cluster.install_crds(BIN, &["--nhc"]).await;
    site.admin.apply(&site.check(json!({}))).await;
    let report = async |in_flight: Value, listed: Value| {
        let status = json!({"status": {"inFlightRemediations": in_flight, "unhealthyNodes": [listed]}});
        site.admin.patch(&format!("{}/status", site.check_path()), &status).await.ok();
    };
    report(json!({&node: LONG_AGO}), json!({"name": node})).await;
    await_zone_b_waits_for(&site, gate, &node).await;
    report(Value::Null, json!({"name": node})).await;
    eventually("a node that is only listed closes nothing", || zone_b(&site, gate)).await;
    let remediations = json!([{"resource": {"kind": "Reboot", "name": node}, "started": LONG_AGO}]);
    report(Value::Null, json!({"name": node, "remediations": remediations})).await;
    await_zone_b_waits_for(&site, gate, &node).await;

    let waiting = site.pods_in("web", "b").await.remove(0);
    let neighbour = site.pods_in("web", "a").await.into_iter().find(|name| *name != victim).unwrap();
    assert_eq!(gate.admin().dry_evict(&site.name, &neighbour).await.code, 429, "the repair took zone a's allowance");

    site.set_ready(&waiting, false).await;
    let unready = async || site.get("zdb/web").await["status"]["currentUnhealthy"]["b"] == 1;
    eventually("a second zone is disrupted", unready).await;
    assert_eq!(gate.admin().evict(&site.name, &victim).await.code, 201, "a repair never waits for a budget");
    site.set_ready(&waiting, true).await;

    uninstall(cluster, "nodehealthchecks.remediation.medik8s.io").await;
    eventually("zone b opens", || zone_b(&site, gate)).await;
}

/// A controller that may make one kind of write, so that it stops just there and can be killed.
struct Stepper<'a> {
    cluster: &'a Cluster,
    repairer: Zonegate,
}

const STATUS: (&str, &str) = ("update", "nodehealthchecks/status");
const WRITES: [(&str, &str); 9] = [
    STATUS,
    ("create", "leases"),
    ("update", "leases"),
    ("delete", "leases"),
    ("create", "reboots"),
    ("patch", "reboots"),
    ("delete", "reboots"),
    ("create", "replaces"),
    ("delete", "replaces"),
];

impl<'a> Stepper<'a> {
    async fn new(cluster: &'a Cluster) -> Self {
        cluster.allow("alice", &["get", "list", "watch"], &["*"]).await;
        cluster.allow("alice", &["create", "patch"], &["events", "namespaces"]).await;
        let home = cluster.bare_namespace("repairer").await;
        home.allow("alice", &["create", "update", "patch"], &["leases"]).await;
        let args = ["--controllers", "nhc", "--lease-namespace", &home.name, "--lease-duration", "3s"];
        let repairer = cluster.zonegate(BIN).kubeconfig(cluster.client("alice").kubeconfig()).args(args).spawn();
        repairer.kill();
        Self { cluster, repairer }
    }

    /// Starts the controller, lets it make these writes until `done`, and kills it.
    async fn step(&self, allowed: &[(&str, &str)], done: impl AsyncFn() -> bool) {
        let (admin, rbac) = (self.cluster.admin(), "rbac.authorization.k8s.io");
        let rule =
            |(verb, resource): &(&str, &str)| json!({"apiGroups": ["*"], "verbs": [verb], "resources": [resource]});
        let object = |kind| json!({"apiVersion": format!("{rbac}/v1"), "kind": kind, "metadata": {"name": "step"}});
        let rules: Vec<_> = allowed.iter().map(rule).collect();
        admin.apply(&manifests::merge(object("ClusterRole"), json!({"rules": rules}))).await;
        let binding = json!({"roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "step"},
            "subjects": [{"apiGroup": rbac, "kind": "User", "name": "alice"}]});
        admin.apply(&manifests::merge(object("ClusterRoleBinding"), binding)).await;
        for write @ (verb, resource) in WRITES {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let attributes = json!({"verb": verb, "group": GROUP, "resource": resource, "subresource": subresource});
            let review = json!({"spec": {"user": "alice", "resourceAttributes": attributes}});
            eventually("the rights take effect", async || {
                let verdict = admin.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await.ok();
                verdict["status"]["allowed"] == allowed.contains(&write)
            })
            .await;
        }
        self.repairer.respawn();
        eventually(&format!("the controller has done {allowed:?}"), || done()).await;
        self.repairer.kill();
    }
}

#[tokio::test]
async fn a_drain_waits_out_an_escalating_repair_whose_controller_crashes_at_every_step() {
    let (cluster, gate, _turn) = exclusive().await;
    cluster.install_crds(BIN, &["--nhc"]).await;
    let site = Site::new(cluster, "crash").await;
    let (node, _) = run_web(&site).await;
    let stepper = Stepper::new(cluster).await;
    site.admin.apply(&site.check(site.escalating())).await;
    let recorded = async || site.status().await["unhealthyNodes"][0]["remediations"].take();
    let exists = async |kind| site.remedy(kind, &node).await.is_some();
    let lease = async || site.admin.get(&format!("{LEASES}/node-{node}")).await;

    site.fail(&node).await;
    stepper.step(&[STATUS], async || site.status().await["inFlightRemediations"][&node].is_string()).await;
    await_zone_b_waits_for(&site, gate, &node).await;
    let waiting = site.get(&format!("pods/{}", site.pods_in("web", "b").await[0])).await;
    let drain = gate.admin().spawn_kubectl(&["drain", pod::node(&waiting).unwrap()]);

    let renew = ("update", "leases");
    stepper.step(&[("create", "leases")], async || lease().await.code == 200).await;
    stepper.step(&[renew, ("create", "reboots")], async || exists("Reboot").await).await;
    let reboot = site.await_remedy("Reboot", &node).await;
    stepper.step(&[STATUS], async || recorded().await[0].is_object()).await;

    site.report("Reboot", &node, "False").await;
    let annotated = |it: Value| it["metadata"]["annotations"]["remediation.medik8s.io/nhc-timed-out"].is_string();
    stepper.step(&[("patch", "reboots")], async || annotated(site.await_remedy("Reboot", &node).await)).await;
    stepper.step(&[STATUS], async || recorded().await[0]["timedOut"].is_string()).await;
    stepper.step(&[renew, ("create", "replaces")], async || exists("Replace").await).await;
    let replace = site.await_remedy("Replace", &node).await;
    stepper.step(&WRITES, async || recorded().await[1].is_object()).await;
    let uids: Vec<_> = recorded().await.as_array().unwrap().iter().map(|it| it["resource"]["uid"].clone()).collect();
    assert_eq!(uids, [pod::uid(&reboot), pod::uid(&replace)]);
    assert_eq!(lease().await.ok()["spec"]["leaseDurationSeconds"], 7260);

    site.report("Replace", &node, "True").await;
    site.recover(&node).await;
    stepper.step(&[STATUS, ("delete", "reboots")], async || !exists("Reboot").await).await;
    stepper.step(&[("delete", "replaces")], async || !exists("Replace").await).await;
    eventually("the drain is told why it waits", async || drain.log().contains(&node)).await;
    drain.assert_running();
    let untouched = site.get(&format!("pods/{}", pod::name(&waiting))).await;
    assert!(pod::uid(&untouched) == pod::uid(&waiting) && pod::is_available(&untouched));

    stepper.step(&[STATUS], async || site.status().await["phase"] == "Enabled").await;
    stepper.step(&WRITES, async || lease().await.code == 404).await;
    site.await_rest(6).await;
    assert!(!exists("Reboot").await && !exists("Replace").await);
    assert!(drain.wait().await.success(), "{}", drain.log());
}
