//! Credential plugins and OIDC tokens: when they are fetched and renewed, and that no message quotes them.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, path::PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use harness::{free_port, scratch_dir, token};
use k8s_openapi::jiff::Timestamp;

use super::{http_server::*, kubeconfigs::*, *};

const SECRET: &str = "hunter2";

/// A credential plugin that runs a script which the test can replace, with [`SECRET`] as an argument and a variable.
struct FakePlugin(PathBuf);

impl FakePlugin {
    const FAILING_SCRIPT: &str = r#"echo "{\"token\": \"$1\"}"; echo "$PASSWORD" >&2; exit 7"#;

    fn new() -> Self {
        Self(scratch_dir())
    }

    fn set_script(&self, script: &str) {
        let directory = self.0.display();
        fs::write(self.0.join("next"), format!("echo \"$KUBERNETES_EXEC_INFO\" >> {directory}/runs\n{script}"))
            .unwrap();
        fs::rename(self.0.join("next"), self.0.join("script")).unwrap();
    }

    fn set_status(&self, status: Value) {
        let output =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        self.set_script(&format!("cat <<'END'\n{output}\nEND\necho \"$PASSWORD\" >&2"));
    }

    /// The `KUBERNETES_EXEC_INFO` of each run.
    fn read_runs(&self) -> Vec<Value> {
        let runs = fs::read_to_string(self.0.join("runs")).unwrap();
        serde_json::Deserializer::from_str(&runs).into_iter().map(Result::unwrap).collect()
    }

    fn build_kubeconfig(&self, ns: &Namespace) -> Value {
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable", "provideClusterInfo": true,
            "command": "sh", "args": [self.0.join("script"), SECRET], "env": [{"name": "PASSWORD", "value": SECRET}],
        });
        build_kubeconfig_with_user(ns, json!({"exec": exec}))
    }

    async fn start_server(&self, ns: &Namespace) -> Zonegate {
        let launch = shared().await.0.zonegate(BIN).args(["--controllers=none", "--log-level=debug"]);
        launch.kubeconfig(&write_file(self.build_kubeconfig(ns).to_string())).start().await
    }
}

fn build_kubeconfig_with_user(ns: &Namespace, user: Value) -> Value {
    let mut kubeconfig = build_kubeconfig(ns);
    kubeconfig["users"][0]["user"] = user;
    kubeconfig
}

fn build_certificate_status(cluster: &Cluster, user: &str, lifetime: Duration) -> Value {
    let identity = cluster.authority.client(user, Some("system:masters"));
    let [certificate, key] = [identity.cert, identity.key].map(|path| fs::read_to_string(path).unwrap());
    json!({"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": Timestamp::now() + lifetime})
}

#[track_caller]
fn assert_fails_without_secret(output: &Output, phrase: &str) {
    assert!(!words(output).contains(SECRET), "{output}");
    assert_says(output, 1, &[phrase]);
}

#[tokio::test]
async fn plugin_runs_once_for_each_command() {
    let (cluster, ns) = (shared().await.0, create_namespace_with_zdb("one-run").await);
    let hour = Duration::from_hours(1);
    for status in [
        json!({"token": token("admin")}),
        json!({"token": token("admin"), "expirationTimestamp": Timestamp::now() + hour}),
        build_certificate_status(cluster, "erin", hour),
    ] {
        let plugin = FakePlugin::new();
        plugin.set_status(status);
        let kubeconfig = write_file(plugin.build_kubeconfig(&ns).to_string());
        assert_both_find_zdb(&[("KUBECONFIG", kubeconfig.as_ref())]).await;
        let runs = plugin.read_runs();
        let [kubectl, zonegate] = runs.as_slice() else { panic!("expected one run for each program: {runs:?}") };
        for field in
            ["/apiVersion", "/spec/interactive", "/spec/cluster/server", "/spec/cluster/certificate-authority-data"]
        {
            assert_eq!(zonegate.pointer(field), kubectl.pointer(field), "{field}");
        }
    }
}

/// The apiserver names the user when it refuses a request, which shows the certificate in use.
#[tokio::test]
async fn plugin_certificate_is_renewed_when_it_expires() {
    let (cluster, ns, plugin) = (shared().await.0, create_namespace_with_zdb("renewal").await, FakePlugin::new());
    plugin.set_status(build_certificate_status(cluster, "first", Duration::from_secs(2)));
    let mut watch = command(BIN);
    watch.args(["status", "--watch"]).env("KUBECONFIG", write_file(plugin.build_kubeconfig(&ns).to_string()));
    let watch = Process::spawn(watch);
    await_log(&watch, "zdb/web").await;

    let identity = cluster.authority.client("second", None);
    let [certificate, key] = [identity.cert, identity.key].map(|path| fs::read_to_string(path).unwrap());
    plugin.set_status(json!({"clientCertificateData": certificate, "clientKeyData": key}));
    await_log(&watch, "User \"second\" cannot").await;
}

#[tokio::test]
async fn plugin_token_is_renewed_after_a_401() {
    let (ns, plugin) = (create_namespace_with_zdb("revoked").await, FakePlugin::new());
    let valid = json!({"apiVersion": "client.authentication.k8s.io/v1", "status": {"token": token("zonegate")}});
    let runs = plugin.0.join("runs");
    let is_first_run = format!("[ $(wc -l < {}) -le 1 ]", runs.display());
    let revoked = json!({"apiVersion": "client.authentication.k8s.io/v1", "status": {"token": "revoked"}});
    plugin.set_script(&format!("if {is_first_run}; then echo '{revoked}'; else echo '{valid}'; fi"));
    plugin.start_server(&ns).await;
    assert_eq!(plugin.read_runs().len(), 2);
}

#[tokio::test]
async fn failing_plugin_is_named_but_not_quoted_at_startup() {
    let (cluster, ns, plugin) = (shared().await.0, create_namespace_with_zdb("startup").await, FakePlugin::new());
    let kubeconfig = plugin.build_kubeconfig(&ns);
    for (script, phrase) in [
        (FakePlugin::FAILING_SCRIPT, "the credential plugin sh failed (exit status: 7)"),
        (r#"echo "{\"status\": \"$1\"}""#, "the credential plugin sh printed no valid ExecCredential"),
        (r#"echo "status: {token: a, expirationTimestamp: $1}""#, "printed no valid ExecCredential"),
        (r#"echo "status: {clientCertificateData: a, clientKeyData: '-----BEGIN $1'}""#, "not valid PEM"),
    ] {
        plugin.set_script(script);
        assert_fails_without_secret(&run_status(&kubeconfig).await, phrase);
        let gate = cluster.zonegate(BIN).kubeconfig(&write_file(kubeconfig.to_string())).spawn();
        assert_fails_without_secret(
            &Output { status: gate.wait().await, stdout: gate.log(), stderr: String::new() },
            phrase,
        );
    }
}

#[tokio::test]
async fn failing_plugin_is_not_quoted_in_refusals_or_logs() {
    let (ns, plugin) = (web("refusals").await, FakePlugin::new());
    plugin.set_status(json!({"token": token("zonegate"), "expirationTimestamp": Timestamp::now()}));
    let gate = plugin.start_server(&ns).await;
    plugin.set_script(FakePlugin::FAILING_SCRIPT);
    eventually("a refusal names the plugin", async || {
        let reply = gate.admin().evict(&ns.name, "absent-0").await;
        assert!(!reply.text().contains(SECRET), "{reply}");
        let names_plugin = reply.message().contains("the credential plugin sh failed (exit status: 7)");
        if reply.code == 429 && names_plugin { Ok(()) } else { Err(reply) }
    })
    .await;
    await_log(&gate, "exit status: 7").await;
    let published = [gate.log(), ns.get("events").await.to_string(), ns.get("zdb/web").await.to_string()];
    assert!(!published.concat().contains(SECRET), "{published:?}");
}

#[tokio::test]
async fn invalid_kubeconfig_values_are_not_quoted() {
    let ns = create_namespace_with_zdb("invalid-values").await;
    let closed = format!("127.0.0.1:{}", free_port());
    for (pointer, patch, phrase) in [
        ("/clusters/0/cluster", json!({"server": format!("https://me:{SECRET}@{closed}")}), "refused"),
        ("/clusters/0/cluster", json!({"proxy-url": format!("http://me:{SECRET}@{closed}")}), "refused"),
        ("/clusters/0/cluster", json!({"proxy-url": format!("ftp://me:{SECRET}@{closed}")}), "must start with http://"),
        ("/clusters/0/cluster", json!({"proxy-url": format!("http://me:{SECRET} @{closed}")}), "not a valid URL"),
        ("/users/0/user", json!({"token": null, "tokenFile": SECRET}), "cannot read the tokenFile"),
        (
            "/users/0/user",
            json!({"client-certificate-data": "AAAA", "client-key": SECRET}),
            "cannot read the client-key",
        ),
        ("/users/0/user", json!({"exec": SECRET}), "not a valid kubeconfig at line"),
    ] {
        let mut kubeconfig = build_kubeconfig(&ns);
        let entry = kubeconfig.pointer_mut(pointer).unwrap();
        *entry = manifests::merge(entry.take(), patch);
        assert_fails_without_secret(&run_status(&kubeconfig).await, phrase);
    }
}

fn build_jwt(expiry: Timestamp) -> String {
    format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry.as_second()}).to_string()))
}

/// Runs `status` as a user with `oidc_config`, against one server that is both an issuer and a front for the apiserver.
///
/// The issuer answers a refresh with `token_reply`, and the front accepts only the `id_token` in it. Also returns the
/// body of each refresh request.
async fn run_status_with_oidc(ns: &Namespace, oidc_config: Value, token_reply: Value) -> (Output, Vec<String>) {
    let (cluster, refreshes) = (shared().await.0, Arc::<Mutex<Vec<String>>>::default());
    let recorded = refreshes.clone();
    let url = start_server(cluster, move |request| {
        let (token_reply, recorded) = (token_reply.clone(), recorded.clone());
        async move {
            let expected = format!("Bearer {}", token_reply["id_token"].as_str().unwrap_or_default());
            match request.uri().path() {
                "/.well-known/openid-configuration" => {
                    let endpoint = format!("https://{}/token", request.headers()["host"].to_str()?);
                    build_response(200, json!({"token_endpoint": endpoint}))
                }
                "/token" => {
                    recorded.lock().unwrap().push(String::from_utf8_lossy(request.body()).into());
                    build_response(200, token_reply)
                }
                _ if request.headers()["authorization"] == expected => forward_as_admin(cluster, request).await,
                _ => build_response(401, "Unauthorized"),
            }
        }
    })
    .await;
    let config = json!({"idp-issuer-url": format!("{url}/"), "client-id": "kubectl", "refresh-token": SECRET});
    let provider = json!({"name": "oidc", "config": manifests::merge(config, oidc_config)});
    let mut kubeconfig = build_kubeconfig_with_user(ns, json!({"auth-provider": provider}));
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(url);
    let file = write_file(kubeconfig.to_string());
    let variables = [("KUBECONFIG", file.as_os_str()), ("SSL_CERT_FILE", cluster.authority.file.as_os_str())];
    (run_with_variables(BIN, "status", &variables).await, refreshes.lock().unwrap().clone())
}

#[tokio::test]
async fn expired_or_absent_oidc_token_is_renewed() {
    let ns = create_namespace_with_zdb("oidc").await;
    let reply = json!({"id_token": build_jwt(Timestamp::now() + Duration::from_hours(1))});
    for config in [json!({"id-token": build_jwt(Timestamp::UNIX_EPOCH), "client-secret": "a"}), json!({})] {
        let (output, refreshes) = run_status_with_oidc(&ns, config, reply.clone()).await;
        assert_says(&output, 0, &["zdb/web"]);
        assert_eq!(refreshes, [format!("grant_type=refresh_token&refresh_token={SECRET}")]);
    }
}

#[tokio::test]
async fn invalid_oidc_reply_is_not_quoted() {
    let ns = create_namespace_with_zdb("oidc-reply").await;
    let (output, _) = run_status_with_oidc(&ns, json!({}), json!(SECRET)).await;
    assert_fails_without_secret(
        &output,
        "cannot renew the expired OIDC id-token: the issuer's reply cannot be decoded",
    );
}
