//! etcd, kube-apiserver and kube-controller-manager, with TLS and RBAC, listening on loopback only.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use crate::kubelets::Kubelets;
use crate::{Authority, Client, Process, background, command, eventually, free_port, program, scratch_dir};

/// Users who have a [`token`]. `admin` and `zonegate` may do anything; the others start with no rights.
pub const USERS: [&str; 6] = ["admin", "zonegate", "alice", "bob", "carol", "dave"];

const CONTROLLERS: &str = "disruption,statefulset,deployment,replicaset,replicationcontroller,daemonset,job,\
                           garbagecollector,namespace";

pub fn token(user: &str) -> String {
    format!("secret-token-of-{user}")
}

#[derive(Clone, Default)]
pub struct Options {
    /// Record every request for [`Cluster::audit_log`].
    pub audit: bool,
    /// Let etcd wait for the disk, as it does in production.
    pub fsync: bool,
    /// The apiserver's `GOMEMLIMIT`, if 3 GiB is too little.
    pub apiserver_memory: Option<&'static str>,
    /// These come last, so they override the harness's own.
    pub apiserver_flags: Vec<String>,
    pub controller_manager_flags: Vec<String>,
}

/// A control plane, which stops when this is dropped.
pub struct Cluster {
    /// Issues the serving certificates. The apiserver also trusts the client certificates that it issues.
    pub authority: Arc<Authority>,
    pub controller_manager: Process,
    pub apiserver: Process,
    pub etcd: Process,
    pub etcd_url: String,
    pub(crate) kubelets: Kubelets,
    pub(crate) crds_installed: OnceCell<()>,
    pub(crate) webhook_installed: OnceCell<()>,
    pub(crate) zonegate_logs: Arc<Mutex<Vec<PathBuf>>>,
    pub(crate) namespaces: Mutex<HashSet<String>>,
    admin: Client,
    dir: PathBuf,
    running_kubelets: AbortOnDropHandle<()>,
}

impl Cluster {
    /// The one cluster that all tests of this binary share.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        SHARED.get_or_init(|| Self::start(Options::default())).await
    }

    pub async fn start(options: Options) -> Self {
        let (dir, authority) = (scratch_dir(), Authority::new("cluster"));
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = command(program("etcd"));
        etcd.current_dir(&dir).arg(format!("--unsafe-no-fsync={}", !options.fsync));
        etcd.args(["--data-dir=etcd", "--heartbeat-interval=50", "--election-timeout=250", "--logger=zap"]);
        etcd.args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url]);
        etcd.args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url]);
        etcd.arg(format!("--initial-cluster=default={peer_url}"));
        let etcd = Process::spawn(etcd);

        let line = |user| {
            let group = if USERS[..2].contains(&user) { "system:masters" } else { "people" };
            format!("{},{user},uid-{user},{group}\n", token(user))
        };
        fs::write(dir.join("tokens.csv"), USERS.map(line).concat()).unwrap();
        let signer = rcgen::KeyPair::generate().unwrap();
        fs::write(dir.join("accounts.key"), signer.serialize_pem()).unwrap();
        fs::write(dir.join("accounts.pub"), signer.public_key_pem()).unwrap();
        let (port, serving) = (free_port(), authority.server());
        let mut apiserver = go_server("kube-apiserver");
        apiserver.current_dir(&dir).args(["--etcd-servers", &etcd_url, "--secure-port", &port.to_string()]);
        apiserver.arg("--tls-cert-file").arg(serving.cert).arg("--tls-private-key-file").arg(serving.key);
        apiserver.arg("--client-ca-file").arg(&authority.file).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://localhost",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--kubelet-preferred-address-types=InternalIP",
        ]);
        if options.audit {
            let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy",
                "omitStages": ["RequestReceived"], "rules": [{"level": "Metadata"}]});
            fs::write(dir.join("audit.json"), policy.to_string()).unwrap();
            apiserver.args(["--audit-policy-file=audit.json", "--audit-log-path=audit.log"]);
        }
        apiserver.args(options.apiserver_flags).envs(options.apiserver_memory.map(|limit| ("GOMEMLIMIT", limit)));
        let apiserver = Process::spawn(apiserver);
        let admin = Client::new(&format!("https://127.0.0.1:{port}"), &authority).with_token(&token("admin"));
        await_apiserver(&etcd, &apiserver, &admin).await;

        let mut manager = go_server("kube-controller-manager");
        manager.arg("--kubeconfig").arg(admin.kubeconfig()).args(["--controllers", CONTROLLERS]);
        manager.args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"]);
        manager.args(options.controller_manager_flags);
        let kubelets = Kubelets::default();
        Self {
            controller_manager: Process::spawn(manager),
            running_kubelets: background(kubelets.clone().run(admin.clone())),
            crds_installed: OnceCell::new(),
            webhook_installed: OnceCell::new(),
            zonegate_logs: Arc::default(),
            namespaces: Mutex::default(),
            authority,
            apiserver,
            etcd,
            etcd_url,
            kubelets,
            admin,
            dir,
        }
    }

    /// `admin`, straight at the apiserver.
    pub fn admin(&self) -> &Client {
        &self.admin
    }

    /// One of [`USERS`], straight at the apiserver.
    pub fn client(&self, user: &str) -> Client {
        self.admin.with_token(&token(user))
    }

    /// A caller with no credentials, to which a certificate can be added.
    pub fn anonymous(&self) -> Client {
        Client::new(&self.admin.url, &self.authority)
    }

    /// Gives a user rights in the whole cluster, on resources such as `pods/eviction` or `daemonsets` of any group.
    pub async fn allow(&self, user: &str, verbs: &[&str], resources: &[&str]) {
        allow(&self.admin, None, user, verbs, resources).await;
    }

    /// Kills the apiserver, starts it again and waits until it is ready.
    pub async fn restart_apiserver(&self) {
        self.apiserver.respawn();
        await_apiserver(&self.etcd, &self.apiserver, &self.admin).await;
    }

    /// Afterwards [`restart_apiserver`](Self::restart_apiserver) gives a cluster in which nothing acts.
    pub fn stop_all_but_etcd(&self) {
        self.running_kubelets.abort();
        self.controller_manager.kill();
        self.apiserver.kill();
    }

    /// The audit events so far. Needs [`Options::audit`].
    pub fn audit_log(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.dir.join("audit.log")).expect("Options::audit is on");
        // The last line may be half written.
        log.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| line.parse().unwrap()).collect()
    }
}

/// Trades memory for processor time.
fn go_server(name: &str) -> std::process::Command {
    let mut server = command(program(name));
    server.env("GOGC", "300").env("GOMEMLIMIT", "3GiB");
    server
}

async fn await_apiserver(etcd: &Process, apiserver: &Process, admin: &Client) {
    eventually("the apiserver is ready", async || {
        etcd.assert_running();
        apiserver.assert_running();
        let reply = admin.try_get("/readyz").await?;
        anyhow::ensure!(reply.code == 200, "{reply}");
        Ok(())
    })
    .await;
}

pub(crate) async fn allow(admin: &Client, namespace: Option<&str>, user: &str, verbs: &[&str], resources: &[&str]) {
    let (group, name) = ("rbac.authorization.k8s.io", format!("allow-{}", fastrand::u64(..)));
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let (version, metadata) = (format!("{group}/v1"), json!({"name": name, "namespace": namespace}));
    let rules = json!([{"apiGroups": ["*"], "verbs": verbs, "resources": resources}]);
    admin.apply(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules})).await;
    let binding = json!({
        "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": kind, "name": name},
        "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
    });
    admin.apply(&binding).await;
    let (resource, subresource) = resources[0].split_once('/').unwrap_or((resources[0], ""));
    let attributes =
        json!({"namespace": namespace, "verb": verbs[0], "resource": resource, "subresource": subresource});
    let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
    eventually("the rights take effect", async || {
        admin.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await.ok()["status"]["allowed"]
            == true
    })
    .await;
}
