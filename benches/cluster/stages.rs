//! The control planes that cases share. One stands at a time, so that it has the machine to itself.

use std::path::{Path, PathBuf};

use harness::{Client, Cluster, Namespace, Options, Zonegate};

use crate::fleet;

/// A control plane and a ready zonegate.
pub struct Stage {
    pub gate: Zonegate,
    pub cluster: Cluster,
    pub binary: PathBuf,
}

impl Stage {
    /// With the webhook, as the chart installs it.
    pub async fn start(binary: &Path, options: Options) -> Self {
        let cluster = Cluster::start(options).await;
        Self { gate: cluster.zonegate(binary).webhook().start().await, cluster, binary: binary.into() }
    }

    async fn start_without_webhook(binary: &Path) -> Self {
        let cluster = Cluster::start(Options::default()).await;
        Self { gate: cluster.zonegate(binary).start().await, cluster, binary: binary.into() }
    }

    /// A new namespace, in which RBAC lets the [`callers`](Self::callers) read, evict, delete and update pods.
    pub async fn namespace(&self, name: &str) -> Namespace {
        let ns = self.cluster.namespace(name).await;
        ns.allow("alice", &["create", "get", "delete", "patch"], &["pods/eviction", "pods", "pods/status"]).await;
        ns
    }

    /// One user over HTTP/2: through zonegate, and direct.
    pub fn callers(&self) -> [Client; 2] {
        [self.gate.client("alice").with_http2(), self.cluster.client("alice").with_http2()]
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Size {
    Small,
    Large,
}

pub struct Stages {
    pub binary: PathBuf,
    standing: Option<(Size, Stage)>,
}

impl Stages {
    pub fn new(binary: &Path) -> Self {
        Self { binary: binary.into(), standing: None }
    }

    /// An ordinary cluster, with its controllers and kubelets. Take a namespace in it. It has no webhook, so that a
    /// baseline which goes straight to the apiserver does not involve zonegate.
    pub async fn small(&mut self) -> &Stage {
        self.stage(Size::Small).await
    }

    /// The 15,000 pods of [`fleet::LARGE`]. Nothing replaces a pod here, so evict only as a dry run.
    pub async fn large(&mut self) -> &Stage {
        self.stage(Size::Large).await
    }

    /// Stops what stands, for a case that starts a control plane of its own.
    pub fn clear(&mut self) {
        self.standing = None;
    }

    async fn stage(&mut self, size: Size) -> &Stage {
        if self.standing.as_ref().is_none_or(|(standing, _)| *standing != size) {
            self.clear();
            let stage = match size {
                Size::Small => Stage::start_without_webhook(&self.binary).await,
                Size::Large => fleet::LARGE.build(&self.binary).await,
            };
            self.standing = Some((size, stage));
        }
        &self.standing.as_ref().unwrap().1
    }
}
