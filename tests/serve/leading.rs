use harness::{Cluster, Namespace, Zonegate, eventually};

use crate::BIN;

async fn replica(ns: &Namespace, name: &str, flags: &[&str]) -> Zonegate {
    let launch = Cluster::shared().await.zonegate(BIN).env("HOSTNAME", name);
    launch.args(["--lease-namespace", &ns.name]).args(flags).start().await
}

async fn await_leader(ns: &Namespace, name: &str) {
    eventually(&format!("{name} leads"), async || {
        let lease = ns.admin.get(&ns.path("leases/zonegate")).await.json();
        lease["spec"]["holderIdentity"].as_str().is_some_and(|holder| holder.starts_with(name))
    })
    .await;
}

#[tokio::test]
async fn a_leader_that_stalls_is_replaced_and_stands_down() {
    let ns = Cluster::shared().await.bare_namespace("stall").await;
    let first = replica(&ns, "first", &["--lease-duration=4s"]).await;
    await_leader(&ns, "first").await;
    let _second = replica(&ns, "second", &["--lease-duration=4s"]).await;
    first.pause();
    await_leader(&ns, "second").await;
    first.resume();
    eventually("it stands down", async || first.log().contains("no longer leading")).await;
}

#[tokio::test]
async fn on_sigterm_it_turns_unready_and_hands_over_but_goes_on_serving() {
    let ns = Cluster::shared().await.bare_namespace("handover").await;
    // Neither the Lease nor the delay can run out during the test.
    let first = replica(&ns, "first", &["--lease-duration=1h", "--shutdown-delay=1h"]).await;
    await_leader(&ns, "first").await;
    let second = replica(&ns, "second", &[]).await;
    first.signal("TERM");
    await_leader(&ns, "second").await;
    assert_eq!(first.probes.get("/readyz").await.code, 503);
    assert_eq!(first.probes.get("/livez").await.code, 200);
    assert_eq!(first.admin().evict(&ns.name, "absent").await.code, 404);
    first.stop().await;

    second.stop().await;
    assert!(ns.get("leases/zonegate").await["spec"]["holderIdentity"].is_null());
}
