//! A Helm release on a real apiserver. No container runs: the test starts zonegate as a kubelet would.

use std::fs;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use harness::{
    Client, Cluster, Namespace, Options, Process, Value, command, eventually, free_port, json, manifests, run,
    scratch_dir,
};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::{BIN, CHART, helm, repository};

pub const ACCOUNT: &str = "system:serviceaccount:zonegate:zonegate";
pub const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/zonegate";
const BUDGETS: &str = "/apis/zonecontrol.k8s.aws/v1/zonedisruptionbudgets";
pub const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/zonegate/deployments/zonegate";

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// The release `zonegate`, in the namespace of that name.
pub struct Release<'a> {
    pub cluster: &'a Cluster,
    pub admin: &'a Client,
    /// The port that [`Release::upgrade`] points the webhook at, since no Service routes here.
    pub webhook_port: u16,
    _shared_cluster_lock: Option<MutexGuard<'static, ()>>,
}

impl<'a> Release<'a> {
    /// Creates the release's namespace, and installs nothing yet.
    pub async fn new(cluster: &'a Cluster) -> Self {
        let admin = cluster.admin();
        admin.apply_yaml(&fs::read_to_string(repository("deploy/manifests/namespace.yaml")).unwrap()).await;
        Self { cluster, admin, webhook_port: free_port(), _shared_cluster_lock: None }
    }

    /// [`Release::new`] on a cluster that tests use one at a time, cleared of the last one's release and budgets.
    pub async fn on_shared_cluster() -> Self {
        static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
        static LOCK: Mutex<()> = Mutex::const_new(());
        let lock = LOCK.lock().await;
        let mut release = Self::new(CLUSTER.get_or_init(|| Cluster::start(Options::default())).await).await;
        release._shared_cluster_lock = Some(lock);
        release.run_helm(&["uninstall", "zonegate", "--ignore-not-found"]).await;
        for budget in items(&release.admin.get(BUDGETS).await.json()["items"]) {
            release.admin.delete(&release.admin.path_of(budget).await).await.ok();
        }
        release
    }

    pub async fn run_helm(&self, args: &[&str]) {
        let mut helm = helm(args);
        helm.arg("--namespace=zonegate").env("KUBECONFIG", self.admin.kubeconfig());
        run(helm).await.ok();
    }

    /// Installs or upgrades the chart, with the webhook at `webhook_port`.
    pub async fn upgrade(&self, args: &[&str]) {
        let url = format!("--set=webhook.url=https://127.0.0.1:{}", self.webhook_port);
        self.run_helm(&[&["upgrade", "--install", "zonegate", CHART, &url], args].concat()).await;
    }

    /// Starts the replica that the apiserver calls. It leads at once, without waiting for a killed leader's Lease.
    pub async fn start_leader(&self) -> Container {
        self.admin.delete("/apis/coordination.k8s.io/v1/namespaces/zonegate/leases/zonegate").await;
        Container::start(self.cluster, self.webhook_port).await
    }

    pub async fn get_webhooks(&self) -> Vec<Value> {
        items(&self.admin.get(WEBHOOKS).await.ok()["webhooks"]).cloned().collect()
    }

    /// A new namespace whose three pods, `web-0` to `web-2`, are under a budget that refuses and protects everything.
    pub async fn create_closed_namespace(&self, name: &str) -> Namespace {
        let ns = self.cluster.namespace(name).await;
        ns.run(manifests::statefulset("web", 3)).await;
        ns.apply(make_protecting_budget("web", 0)).await;
        ns
    }
}

pub fn make_protecting_budget(app: &str, max_unavailable: u32) -> Value {
    manifests::merge(manifests::zdb(app, max_unavailable), json!({"spec": {"protect": ["Delete", "InPlaceUpdate"]}}))
}

/// Waits until the webhook refuses an eviction in a namespace from [`Release::create_closed_namespace`].
pub async fn wait_until_guarded(ns: &Namespace) {
    eventually(&format!("the webhook guards {}", ns.name), async || {
        let reply = ns.admin.dry_evict(&ns.name, "web-0").await;
        if reply.code == 429 && reply.message().contains("zdb/web") { Ok(()) } else { Err(reply) }
    })
    .await;
}

/// The Deployment's container, with its own arguments, volumes and token. Only its addresses and its root differ.
pub struct Container {
    pub process: Process,
    root: PathBuf,
    proxy_port: u16,
    pub account: Client,
}

impl Container {
    pub async fn start(cluster: &Cluster, webhook_port: u16) -> Self {
        let (admin, root) = (cluster.admin(), scratch_dir());
        let rooted = |text: &str| text.replace("/etc/zonegate", root.to_str().unwrap());
        let pod = admin.get(DEPLOYMENT).await.ok()["spec"]["template"]["spec"].take();
        let container = &pod["containers"][0];
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            let secret = volume["secret"]["secretName"].as_str();
            let source = secret.map_or_else(
                || format!("configmaps/{}", text(&volume["configMap"]["name"])),
                |name| format!("secrets/{name}"),
            );
            let directory = PathBuf::from(rooted(text(&mount["mountPath"])));
            fs::create_dir_all(&directory).unwrap();
            for (key, value) in
                admin.get(&format!("/api/v1/namespaces/zonegate/{source}")).await.ok()["data"].as_object().unwrap()
            {
                let bytes = if secret.is_some() {
                    BASE64_STANDARD.decode(text(value)).unwrap()
                } else {
                    rooted(text(value)).into()
                };
                fs::write(directory.join(key), bytes).unwrap();
            }
        }
        let token = admin.kubectl(&["create", "token", "-n", "zonegate", text(&pod["serviceAccountName"])]).await.ok();
        let account = admin.with_token(token.trim());
        let mut serve = command(BIN);
        serve.args(items(&container["args"]).map(|arg| rooted(text(arg))));
        serve.env("ZONEGATE_KUBECONFIG", account.kubeconfig()).env("ZONEGATE_LEASE_NAMESPACE", "zonegate");
        let proxy_port = free_port();
        for (name, port) in [("LISTEN", proxy_port), ("ADMIN_LISTEN", 0), ("WEBHOOK_LISTEN", webhook_port)] {
            serve.env(format!("ZONEGATE_{name}"), format!("127.0.0.1:{port}"));
        }
        let process = Process::spawn(serve);
        eventually("zonegate is ready", async || {
            process.assert_running();
            if process.log().contains("\"ready\"") { Ok(()) } else { Err(process.log()) }
        })
        .await;
        Self { process, root, proxy_port, account }
    }

    /// Runs kubectl through the proxy, trusting the CA that was installed.
    pub async fn kubectl(&self, caller: &Client, args: &[&str]) -> harness::Output {
        let mut kubectl = caller.kubectl_command(args);
        kubectl.arg(format!("--server=https://127.0.0.1:{}", self.proxy_port));
        kubectl.arg("--certificate-authority").arg(self.root.join("tls/ca.crt"));
        run(kubectl).await
    }

    #[track_caller]
    pub fn assert_nothing_was_forbidden(&self) {
        assert!(!self.process.log().to_lowercase().contains("forbidden"), "{}", self.process.log());
    }
}
