//! Runs a zonegate binary against a cluster, as an operator would.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use tokio::sync::OnceCell;

use crate::process::tail;
use crate::webhook::{RELEASE, SECRET};
use crate::{Client, Cluster, Credential, Process, command, eventually, free_port, run, scratch_dir, token};

/// [`Cluster::shared`], and one zonegate on it that all tests of this binary share. It runs no
/// webhook, so nothing corrects a wrong decision of the proxy.
pub async fn shared(binary: &str) -> (&'static Cluster, &'static Zonegate) {
    static SHARED: OnceCell<Zonegate> = OnceCell::const_new();
    let cluster = Cluster::shared().await;
    (cluster, SHARED.get_or_init(|| cluster.zonegate(binary).start()).await)
}

impl Cluster {
    /// Prepares `zonegate serve` as the user `zonegate`, on free ports, with a certificate from the cluster's authority.
    pub fn zonegate(&self, binary: impl AsRef<Path>) -> Launch<'_> {
        let mut serve = command(binary.as_ref());
        serve.arg("serve").env("NO_COLOR", "1");
        let kubeconfig = self.client("zonegate").kubeconfig().into();
        Launch { cluster: self, serve, kubeconfig, serving: self.authority.server(), webhook_port: None }
    }

    /// Applies what `zonegate crds ARGS` prints.
    pub async fn install_crds(&self, binary: impl AsRef<OsStr>, args: &[&str]) {
        let mut crds = command(binary);
        crds.arg("crds").args(args);
        self.admin().apply_yaml(&run(crds).await.ok()).await;
    }
}

pub struct Launch<'a> {
    cluster: &'a Cluster,
    serve: Command,
    kubeconfig: PathBuf,
    serving: Credential,
    webhook_port: Option<u16>,
}

impl Launch<'_> {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.serve.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.serve.env(name, value);
        self
    }

    pub fn kubeconfig(self, file: &Path) -> Self {
        Self { kubeconfig: file.into(), ..self }
    }

    pub fn certificate(self, serving: &Credential) -> Self {
        Self { serving: serving.clone(), ..self }
    }

    /// Also runs the webhook as the chart does: with a secret path, and for every namespace that holds a ZDB. The
    /// apiserver calls the first such replica that [starts](Self::start) on the cluster.
    ///
    /// A replica with `--controllers none` cannot manage the scope. It only listens, for a test that calls it directly.
    pub fn webhook(self) -> Self {
        Self { webhook_port: Some(free_port()), ..self }
    }

    /// The value of `--controllers`, if it was given.
    fn get_controllers(&self) -> Option<&str> {
        let mut words = self.serve.get_args().filter_map(OsStr::to_str).flat_map(|arg| arg.splitn(2, '='));
        words.find(|word| *word == "--controllers").and_then(|_| words.next())
    }

    fn manages_webhook(&self) -> bool {
        self.webhook_port.is_some() && self.get_controllers() != Some("none")
    }

    /// Installs the CRDs and the webhook once for each cluster, starts zonegate and waits until it is ready.
    pub async fn start(self) -> Zonegate {
        self.cluster.crds_installed.get_or_init(|| self.cluster.install_crds(self.serve.get_program(), &[])).await;
        if let Some(port) = self.webhook_port.filter(|_| self.manages_webhook()) {
            let origin = format!("https://127.0.0.1:{port}");
            let install = || self.cluster.install_webhook(&origin, self.get_controllers());
            self.cluster.webhook_installed.get_or_init(install).await;
        }
        let zonegate = self.spawn();
        zonegate.ready().await;
        zonegate
    }

    /// Starts zonegate and nothing more.
    pub fn spawn(self) -> Zonegate {
        let manages_webhook = self.manages_webhook();
        let Self { cluster, mut serve, kubeconfig, serving, webhook_port } = self;
        let (port, admin_port) = (free_port(), free_port());
        let address = |port: u16| format!("127.0.0.1:{port}");
        serve.arg("--kubeconfig").arg(kubeconfig).args([
            "--listen",
            &address(port),
            "--admin-listen",
            &address(admin_port),
        ]);
        serve.arg("--tls-cert").arg(&serving.cert).arg("--tls-key").arg(&serving.key);
        if let Some(port) = webhook_port {
            serve.args(["--webhook-listen", &address(port)]);
        }
        let mut webhook_path = "/admit".to_owned();
        if manages_webhook {
            let secret_file = scratch_dir().join("secret");
            fs::write(&secret_file, SECRET).unwrap();
            serve.args(["--webhook-configuration", RELEASE, "--webhook-secret-file"]).arg(secret_file);
            webhook_path = format!("/admit/{SECRET}");
        }
        let process = Process::spawn(serve);
        cluster.zonegate_logs.lock().unwrap().push(process.log_file().into());
        let anonymous = cluster.anonymous().at(&format!("https://{}", address(port)));
        let probes = anonymous.at(&format!("http://{}", address(admin_port)));
        let admin = anonymous.with_token(&token("admin"));
        Zonegate { port, admin_port, webhook_port, serving, probes, webhook_path, process, anonymous, admin }
    }
}

/// A running zonegate. As a [`Process`] it has `log`, `kill`, `signal` and `wait`. It prints its log if its test fails.
pub struct Zonegate {
    pub port: u16,
    pub admin_port: u16,
    pub webhook_port: Option<u16>,
    pub serving: Credential,
    /// A caller of the admin listener.
    pub probes: Client,
    webhook_path: String,
    process: Process,
    anonymous: Client,
    admin: Client,
}

impl Deref for Zonegate {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Zonegate {
    /// The user `admin`, through the proxy.
    pub fn admin(&self) -> &Client {
        &self.admin
    }

    /// One of [`USERS`](crate::USERS), through the proxy.
    pub fn client(&self, user: &str) -> Client {
        self.anonymous.with_token(&token(user))
    }

    pub fn anonymous(&self) -> &Client {
        &self.anonymous
    }

    /// The webhook's listener, as `https://127.0.0.1:PORT`.
    pub fn webhook_origin(&self) -> String {
        format!("https://127.0.0.1:{}", self.webhook_port.expect("Launch::webhook was called"))
    }

    /// The URL at which it takes an `AdmissionReview` for any namespace.
    pub fn webhook_url(&self) -> String {
        self.webhook_origin() + &self.webhook_path
    }

    /// Waits until `/readyz` says yes.
    pub async fn ready(&self) {
        eventually("zonegate is ready", async || {
            self.assert_running();
            let reply = self.probes.try_get("/readyz").await?;
            anyhow::ensure!(reply.code == 200, "{reply}");
            Ok(())
        })
        .await;
    }

    /// Kills it if it runs, starts it on the same ports and waits until it is ready.
    pub async fn restart(&self) {
        self.respawn();
        self.ready().await;
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub async fn stop(&self) {
        self.signal("TERM");
        let status = self.wait().await;
        assert!(status.success(), "zonegate ended with {status}");
    }

    pub fn pause(&self) {
        self.signal("STOP");
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    pub async fn metrics(&self) -> Metrics {
        let reply = self.probes.get("/metrics").await;
        assert_eq!(reply.code, 200, "{reply}");
        Metrics { text: reply.text() }
    }
}

impl Drop for Zonegate {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- zonegate on port {} ---\n{}", self.port, tail(self.log().lines()));
        }
    }
}

/// One scrape, in Prometheus's text format.
#[derive(Debug)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// Every series of a metric, with its labels. Label values must hold no quotes.
    pub fn series(&self, metric: &str) -> Vec<(BTreeMap<&str, &str>, f64)> {
        let lines = self.text.lines().filter_map(|line| line.strip_prefix(metric));
        let samples = lines.filter(|rest| rest.starts_with(['{', ' '])).filter_map(|rest| rest.rsplit_once(' '));
        samples
            .map(|(labels, value)| {
                let parts: Vec<_> = labels.split('"').collect();
                let labels =
                    parts.as_chunks().0.iter().map(|[name, value]| (name.trim_matches(['{', ',', '=']), *value));
                (labels.collect(), value.parse().expect("a number"))
            })
            .collect()
    }

    /// The sum over the series that have all of these labels.
    pub fn sum(&self, metric: &str, labels: &[(&str, &str)]) -> f64 {
        let matches = |has: &BTreeMap<&str, &str>| labels.iter().all(|(name, value)| has.get(name) == Some(value));
        self.series(metric).iter().filter(|(has, _)| matches(has)).fold(0.0, |sum, (_, value)| sum + value)
    }
}
