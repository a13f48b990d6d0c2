//! Requests run as their caller, never as zonegate, and only those who may evict reach the gate.

use std::{fs, time::Duration};

use harness::{
    Authority, Client, Cluster, Namespace, PATIENCE, Reply, Value, eventually, eventually_within, json, manifests,
    scratch_dir, token,
};
use tokio::time::Instant;

use crate::{another, audited, is_evicted, shared, with_pods};

async fn review(client: &Client) -> Reply {
    client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await
}

async fn whoami(client: &Client) -> Value {
    review(client).await.ok()["status"]["userInfo"].take()
}

/// Gives `user` a right over just these names.
async fn allow_named(cluster: &Cluster, user: &str, verb: &str, resource: &str, names: &[&str]) {
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": format!("{user}-{}", names[0])}));
    let rules = json!([{"apiGroups": [""], "verbs": [verb], "resources": [resource], "resourceNames": names}]);
    cluster
        .admin()
        .apply(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}))
        .await;
    let binding = json!({
        "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
        "roleRef": {"kind": "ClusterRole", "name": metadata["name"]}, "subjects": [{"kind": "User", "name": user}],
    });
    cluster.admin().apply(&binding).await;
    // RBAC learns of roles and bindings in order.
    cluster.allow(user, &["get"], &[names[0]]).await;
}

async fn audited_eviction(cluster: &Cluster, ns: &Namespace, pod: &str) -> Value {
    let is_it = |it: &Value| it["objectRef"]["name"] == pod && it["objectRef"]["subresource"] == "eviction";
    eventually("the eviction is audited", async || audited(cluster, ns).into_iter().find(is_it)).await
}

#[tokio::test]
async fn a_caller_without_the_right_gets_the_apiservers_answer_and_holds_no_zone() {
    let (cluster, gate) = shared().await;
    let ns = cluster.namespace("outsiders").await;
    ns.run(manifests::statefulset("web", 3)).await;
    ns.zdb("web", 1).await;
    let nobody = cluster.anonymous();
    let outsiders = [
        (nobody.clone(), 403),
        (nobody.with_token("wrong"), 401),
        (cluster.client("dave"), 403),
        (cluster.client("dave").with_header("impersonate-user", "admin"), 403),
        (cluster.admin().with_header("impersonate-user", "dave"), 403),
        (nobody.with_certificate(&cluster.authority.client("dave", None)), 403),
    ];
    let turned_away = async |pod| {
        for (direct, code) in &outsiders {
            let expected = direct.evict(&ns.name, pod).await;
            let reply = direct.at(&gate.admin().url).evict(&ns.name, pod).await;
            assert_eq!((reply.code, reply.json()), (*code, expected.json()));
        }
    };

    turned_away("web-0").await;
    let status = ns.get("zdb/web").await["status"].take();
    assert_eq!(status["disruptionsAllowed"], json!({"a": 1, "b": 1, "c": 1}));
    ns.hold(harness::Stage::Readiness);
    gate.admin().evict(&ns.name, "web-1").await.ok();
    // Now the budget would refuse, and they still learn nothing of it.
    turned_away("web-0").await;
    assert!(!is_evicted(&ns, "web-0").await);
}

#[tokio::test]
async fn a_right_to_one_pod_is_not_a_right_to_its_neighbour() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "named", ["carols-own", "other"]).await;
    ns.zdb("app", 0).await;
    allow_named(cluster, "carol", "create", "pods/eviction", &["carols-own"]).await;
    assert_eq!(gate.client("carol").evict(&ns.name, "carols-own").await.code, 429);
    assert_eq!(gate.client("carol").evict(&ns.name, "other").await.code, 403);
}

#[tokio::test]
async fn a_new_right_works_at_once_and_through_the_gate() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "promoted", ["p"]).await;
    ns.zdb("app", 0).await;
    assert_eq!(gate.client("bob").evict(&ns.name, "p").await.code, 403);
    ns.allow("bob", &["create"], &["pods/eviction"]).await;
    assert!(gate.client("bob").evict(&ns.name, "p").await.message().contains("zdb/app"));
}

#[tokio::test]
async fn the_audit_log_and_the_grant_name_the_real_caller() {
    let (cluster, gate) = shared().await;
    let ns = cluster.namespace("audit").await;
    ns.run(manifests::statefulset("web", 12)).await;
    ns.zdb("web", 4).await;
    ns.hold(harness::Stage::Readiness);
    ns.allow("alice", &["create"], &["pods/eviction"]).await;
    ns.allow("erin", &["create"], &["pods/eviction"]).await;
    allow_named(cluster, "frank", "impersonate", "users", &["alice"]).await;
    let certified = |user| gate.anonymous().with_certificate(&cluster.authority.client(user, None));
    let callers = [
        (gate.client("alice"), "alice", None, "alice"),
        (gate.admin().with_header("impersonate-user", "alice"), "admin", Some("alice"), "alice"),
        (certified("erin"), "zonegate", Some("erin"), "erin"),
        (
            certified("frank").with_header("impersonate-user", "alice"),
            "zonegate",
            Some("alice"),
            "alice (impersonated by frank)",
        ),
    ];
    for ((client, user, impersonated, by), pod) in callers.iter().zip(ns.pods_in("web", "a").await) {
        client.evict(&ns.name, &pod).await.ok();
        let event = audited_eviction(cluster, &ns, &pod).await;
        assert_eq!(event["user"]["username"], *user);
        assert_eq!(event["impersonatedUser"]["username"].as_str(), *impersonated);
        assert_eq!(event["userAgent"].to_string().contains("(impersonated by frank)"), by.contains("frank"));
        let grants = ns.get("zdb/web").await["status"]["grants"].take();
        assert_eq!(grants.as_array().unwrap().iter().find(|grant| grant["pod"] == pod).unwrap()["by"], *by);
    }
    assert!(!format!("{}{}", gate.log(), gate.metrics().await.text).contains(&token("")));
}

#[tokio::test]
async fn a_certificate_is_its_subject_whatever_else_the_request_says() {
    let (cluster, gate) = shared().await;
    let grace = gate.anonymous().with_certificate(&cluster.authority.client("grace", Some("ops")));
    for client in [
        grace.with_http2(),
        grace.with_token(&token("admin")),
        grace.with_header("connection", "Impersonate-User, Impersonate-Group"),
        grace.with_header("x-remote-user", "admin"),
    ] {
        assert_eq!(whoami(&client).await, json!({"username": "grace", "groups": ["ops", "system:authenticated"]}));
    }
    for header in [("impersonate-user", ""), ("impersonate-group", "system:masters")] {
        assert_eq!(review(&grace.with_header(header.0, header.1)).await.code, 400, "{header:?}");
    }
    let accented = gate.anonymous().with_certificate(&cluster.authority.client("Zoë B", None));
    assert_eq!(whoami(&accented).await["username"], "Zoë B");
    for name in ["", " "] {
        let nameless = gate.anonymous().with_certificate(&cluster.authority.client(name, Some("ops")));
        assert_eq!(review(&nameless).await.code, 401);
    }
    let stranger = gate.anonymous().with_certificate(&Authority::new("other").client("admin", Some("system:masters")));
    assert!(!stranger.try_get("/api/v1/secrets").await.is_ok_and(|reply| reply.code == 200));
}

#[tokio::test]
async fn a_certificate_may_impersonate_just_what_the_apiserver_would_let_it() {
    let (cluster, gate) = shared().await;
    allow_named(cluster, "heidi", "impersonate", "users", &["bob"]).await;
    allow_named(cluster, "heidi", "impersonate", "groups", &["ops"]).await;
    allow_named(cluster, "heidi", "impersonate", "serviceaccounts", &["bot"]).await;
    let direct = cluster.anonymous().with_certificate(&cluster.authority.client("heidi", None));
    for (flags, allowed) in [
        (&["--as=bob"][..], true),
        (&["--as=bob", "--as-group=ops"], true),
        (&["--as=system:serviceaccount:default:bot"], true),
        (&["--as=admin"], false),
        (&["--as=bob", "--as-group=ops", "--as-group=system:masters"], false),
        (&["--as=bob", "--as-uid=7"], false),
        (&["--as=system:serviceaccount:default:other"], false),
    ] {
        let args = [&["auth", "whoami"], flags].concat();
        let proxied = direct.at(&gate.admin().url);
        let (expected, got) = tokio::join!(direct.kubectl(&args), proxied.kubectl(&args));
        assert_eq!((expected.status.success(), got.status.success()), (allowed, allowed), "{flags:?}: {got:?}");
        assert_eq!(got.stdout, expected.stdout);
    }
}

#[tokio::test]
async fn zonegates_own_certificate_is_never_lent_to_a_caller() {
    let (cluster, _) = shared().await;
    let own = cluster.anonymous().with_certificate(&cluster.authority.client("zonegate", Some("system:masters")));
    let client_ca = ["--client-ca".as_ref(), cluster.authority.file.as_path()];
    let gate = another(cluster).kubeconfig(own.kubeconfig()).args(client_ca).start().await;
    let ivan = gate.anonymous().with_certificate(&cluster.authority.client("ivan", None));
    assert_eq!(whoami(&ivan).await["username"], "ivan");
    assert_eq!(whoami(&gate.client("dave")).await["username"], "dave");
    assert_eq!(gate.anonymous().get("/api/v1/secrets").await.code, 403);
    assert_eq!(gate.anonymous().with_header("impersonate-user", "admin").get("/api/v1/secrets").await.code, 403);
}

#[tokio::test]
async fn a_replaced_token_and_authority_are_picked_up() {
    let (cluster, _) = shared().await;
    let [token_file, ca_file, kubeconfig] = ["token", "ca.crt", "kubeconfig"].map(|name| scratch_dir().join(name));
    fs::write(&token_file, token("admin")).unwrap();
    fs::write(&ca_file, cluster.authority.pem()).unwrap();
    let mut config: Value = fs::read_to_string(cluster.admin().kubeconfig()).unwrap().parse().unwrap();
    config["users"][0]["user"] = json!({"tokenFile": token_file});
    config["clusters"][0]["cluster"]["certificate-authority"] = json!(ca_file);
    fs::write(&kubeconfig, config.to_string()).unwrap();

    let client_ca = ["--client-ca".as_ref(), cluster.authority.file.as_path()];
    let gate = another(cluster).kubeconfig(&kubeconfig).args(client_ca).start().await;
    let due = Instant::now() + Duration::from_secs(61);
    let judy = gate.anonymous().with_certificate(&cluster.authority.client("judy", None));
    assert_eq!(whoami(&judy).await["username"], "judy");

    fs::write(&token_file, token("dave")).unwrap();
    fs::write(&ca_file, Authority::new("other").pem()).unwrap();
    let as_dave = async || review(&judy).await.message().contains(r#"User "dave" cannot impersonate"#);
    eventually_within(2 * PATIENCE, "the token is read again", as_dave).await;
    // Polling would leave a connection and a TLS session behind, and neither is verified again.
    tokio::time::sleep_until(due).await;
    let reply = gate.admin().get("/api").await;
    assert!(reply.message().contains("invalid peer certificate"), "{reply}");
}
