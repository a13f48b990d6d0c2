use std::fs;

use harness::{Authority, Client, Cluster, eventually, json, scratch_dir, token};

use crate::BIN;

async fn is_heard(client: &Client) -> bool {
    client.try_get("/api").await.is_ok_and(|reply| reply.code == 200)
}

#[tokio::test]
async fn a_new_certificate_is_served_once_its_key_has_come_too() {
    let cluster = Cluster::shared().await;
    let gate = cluster.zonegate(BIN).args(["--controllers=none"]).start().await;
    let next = Authority::new("next");
    let issued = next.server();
    let trusting = |authority| Client::new(&gate.admin().url, authority).with_token(&token("admin"));

    fs::copy(&issued.cert, &gate.serving.cert).unwrap();
    eventually("the mismatch is noticed", async || gate.log().contains("not a usable pair")).await;
    assert!(is_heard(&trusting(&cluster.authority)).await);

    fs::copy(&issued.key, &gate.serving.key).unwrap();
    eventually("the new certificate is served", async || is_heard(&trusting(&next)).await).await;
    assert!(!is_heard(&trusting(&cluster.authority)).await);
}

#[tokio::test]
async fn a_new_client_ca_replaces_the_old() {
    let cluster = Cluster::shared().await;
    let (old, new, file) = (Authority::new("old"), Authority::new("new"), scratch_dir().join("ca.crt"));
    fs::copy(&old.file, &file).unwrap();
    let gate = cluster.zonegate(BIN).args(["--controllers=none"]).env("ZONEGATE_CLIENT_CA", &file).start().await;
    let holder = |authority: &Authority| gate.anonymous().with_certificate(&authority.client("erin", None));
    assert!(is_heard(&holder(&old)).await && !is_heard(&holder(&new)).await);

    fs::copy(&new.file, &file).unwrap();
    eventually("the new CA is trusted", async || is_heard(&holder(&new)).await).await;
    assert!(!is_heard(&holder(&old)).await);
}

#[tokio::test]
async fn zonegates_own_token_is_read_again() {
    let (cluster, _) = harness::shared(BIN).await;
    let (ns, folder) = (cluster.bare_namespace("token").await, scratch_dir());
    let mut kubeconfig: harness::Value = fs::read_to_string(cluster.admin().kubeconfig()).unwrap().parse().unwrap();
    kubeconfig["users"][0]["user"] = json!({"tokenFile": "token"});
    fs::write(folder.join("kubeconfig"), kubeconfig.to_string()).unwrap();
    cluster.allow("carol", &["list", "get", "watch"], &["pods", "*"]).await;
    fs::write(folder.join("token"), token("carol")).unwrap();
    let launch = cluster.zonegate(BIN).kubeconfig(&folder.join("kubeconfig"));
    let gate = launch.args(["--lease-namespace", &ns.name]).start().await;
    eventually("carol may not lead", async || gate.log().contains("cannot claim the Lease")).await;

    fs::write(folder.join("token"), token("zonegate")).unwrap();
    eventually("the new token may", async || ns.admin.get(&ns.path("leases/zonegate")).await.code == 200).await;
}
