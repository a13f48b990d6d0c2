use std::fs;
use std::path::Path;

use harness::{Authority, Cluster, Options, Process, command, eventually, free_port, run, scratch_dir, token};

use crate::BIN;

const FREE_PORTS: [&str; 2] = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"];

fn file(text: impl AsRef<[u8]>) -> String {
    let path = scratch_dir().join("file");
    fs::write(&path, text).unwrap();
    path.display().to_string()
}

/// The one message of a start that must fail.
async fn failure(kubeconfig: impl AsRef<Path>, args: &[&str]) -> String {
    let mut serve = command(BIN);
    serve.args(["serve", "--log-level=error"]).args(args).env("ZONEGATE_KUBECONFIG", kubeconfig.as_ref());
    serve.env("ZONEGATE_LISTEN", "127.0.0.1:0").env("ZONEGATE_ADMIN_LISTEN", "127.0.0.1:0");
    let output = run(serve).await;
    assert!(!output.status.success() && output.stderr.starts_with("error: "), "{output}");
    output.stderr
}

#[track_caller]
fn assert_says(message: &str, expected: &str) {
    assert!(message.contains(expected), "expected {expected:?} in: {message}");
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let cluster = Cluster::shared().await;
    let (one, other) = (cluster.authority.server(), cluster.authority.server());
    let [cert, key, other_key] = [&one.cert, &one.key, &other.key].map(|path| path.to_str().unwrap());
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (args, expected) in [
        (&["--hodl=1s"][..], "a similar argument exists: '--hold'"),
        (&["--hold=20"], "expected a duration with its unit"),
        (&["--config", "absent.yaml"], "cannot read the config file absent.yaml"),
        (&["--config", &file("max_held: 1")], "did you mean `max-held`?"),
        (&["--tls-cert", cert], "give --tls-cert and --tls-key together"),
        (&["--tls-cert", "absent.crt", "--tls-key", key], "cannot read the certificate absent.crt"),
        (&["--tls-cert", key, "--tls-key", key], "no certificate in it"),
        (&["--tls-cert", cert, "--tls-key", cert], "holds no unencrypted PEM private key"),
        (&["--tls-cert", cert, "--tls-key", other_key], "are not a usable pair"),
        (&["--client-ca", key], "no certificate in it"),
        (&["--context", "mars"], "no context named \"mars\""),
        (&["--listen", &taken], "the proxy cannot listen on"),
    ] {
        assert_says(&failure(cluster.admin().kubeconfig(), args).await, expected);
    }
}

#[tokio::test]
async fn a_bad_kubeconfig_is_named_and_never_quoted() {
    assert_says(&failure("absent", &[]).await, "cannot use the kubeconfig absent");
    assert_says(&failure(file(""), &[]).await, "it has no current-context");
    let message = failure(file("users:\n- name: a\n  user:\n    token: hunter2\n   oops: [\n"), &[]).await;
    assert_says(&message, "not a valid kubeconfig at line 5");
    assert!(!message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn a_cluster_that_cannot_be_used_is_explained() {
    let cluster = Cluster::start(Options::default()).await;
    let (admin, stranger, alice) = (cluster.admin(), cluster.admin().with_token("wrong"), cluster.client("alice"));
    let (no_crds, no_entry, no_rights) = tokio::join!(
        failure(admin.kubeconfig(), &[]),
        failure(stranger.kubeconfig(), &[]),
        failure(alice.kubeconfig(), &[])
    );
    assert_says(&no_crds, "no ZoneDisruptionBudget (zonecontrol.k8s.aws/v1); install the CRDs with `zonegate crds |");
    assert_says(&no_entry, "does not accept zonegate's credentials");
    assert_says(&no_rights, "User \"alice\" cannot list resource \"pods\"");

    cluster.install_crds(BIN, &[]).await;
    assert_says(&failure(admin.kubeconfig(), &["--controllers=nhc"]).await, "`zonegate crds --nhc |");
}

#[tokio::test]
async fn an_apiserver_that_cannot_be_reached_is_waited_for_aloud() {
    let cluster = Cluster::shared().await;
    let nobody_there = cluster.admin().at(&format!("https://127.0.0.1:{}", free_port()));
    let wrong_ca = harness::Client::new(&cluster.admin().url, &Authority::new("other")).with_token("any");
    for (client, cause) in [(nobody_there, "Connection refused"), (wrong_ca, "UnknownIssuer")] {
        let gate = cluster.zonegate(BIN).kubeconfig(client.kubeconfig()).spawn();
        eventually("it says why", async || gate.log().contains("cannot reach the apiserver")).await;
        assert_says(&gate.log(), cause);
        gate.stop().await;
    }
}

#[tokio::test]
async fn it_serves_with_a_certificate_of_its_own_and_files_saved_on_windows() {
    let (cluster, _) = harness::shared(BIN).await;
    let windows = |text: String| file(format!("\u{feff}# saved by hand\r\n{}", text.replace('\n', "\r\n")));
    let kubeconfig = windows(cluster.admin().kubectl(&["config", "view", "--flatten"]).await.ok());
    let config = windows(format!("kubeconfig: {kubeconfig}\nlog-format: text\nmax-held: \"5\"\ncontrollers: none\n"));
    let mut serve = command(BIN);
    serve.arg("serve").args(FREE_PORTS).env("ZONEGATE_CONFIG", config).env("ZONEGATE_LOG_FORMAT", "json");
    serve.env("HTTPS_PROXY", "http://127.0.0.1:1").env("NO_PROXY", "127.0.0.1");
    let gate = Process::spawn(serve);
    eventually("it is ready", async || {
        gate.assert_running();
        gate.log().contains("\"ready\"")
    })
    .await;
    let lines = harness::manifests::parse(&gate.log().replace('\n', "\n---\n"));
    let address =
        |listener: &str| lines.iter().find(|line| line["listener"] == listener).unwrap()["addr"].as_str().unwrap();

    let ca = file(cluster.anonymous().at(&format!("http://{}", address("admin"))).get("/tls.crt").await.text());
    let server = format!("https://{}", address("proxy"));
    let whoami = ["auth", "whoami", "--server", &server, "--certificate-authority", &ca, "--token", &token("bob")];
    assert_says(&cluster.admin().kubectl(&whoami).await.ok(), "bob");
}
