//! The cluster as a command reads it: the server's own view, under the user's rights.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Namespace, jiff::Timestamp};
use kube::{Api, Client};
use serde_json::Value;

use super::{AT_ONCE, output::Format, rights};
use crate::{
    api::eviction::is_object_name,
    budget::Zdb,
    client,
    ledger::{PRUNED, RIVAL_SILENCE, rivalry},
    view::{self, View, objects::ZDBS},
};

/// How long one request may take.
pub const PATIENCE: Duration = Duration::from_secs(30);

const KUBECONFIG_HELP: &str =
    "The kubeconfig to use. Without it: $KUBECONFIG, else ~/.kube/config, else the pod's service account";

/// The flags that every command takes.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(mut_arg("kubeconfig", |flag| flag.help(KUBECONFIG_HELP)))]
pub struct Common {
    #[command(flatten)]
    pub cluster: client::Source,

    /// The namespace. Without it: the context's, or all of them for plan and drain
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    pub namespace: Option<String>,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

/// An object's name.
pub fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'));
    (is_plain && !text.is_empty() && is_object_name(text))
        .then(|| text.into())
        .ok_or("expected a name of letters, digits, '-' and '.'")
}

/// Which namespaces a command reads when `-n` names none.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Context,
    Cluster,
}

impl Reach {
    pub fn of(all_namespaces: bool) -> Self {
        if all_namespaces { Self::Cluster } else { Self::Context }
    }
}

pub struct Session {
    pub client: Client,
    /// `None` is all of them.
    pub namespace: Option<String>,
    pub view: Arc<View>,
    /// The installed CRD cannot hold grants.
    pub is_pruned: bool,
}

impl Session {
    pub async fn open(common: &Common, reach: Reach) -> Result<Self> {
        Self::open_tapped(common, reach, |_| ()).await
    }

    /// `tap` is shown each version of each pod, in protobuf, before the view has it.
    pub async fn open_tapped(
        common: &Common,
        reach: Reach,
        tap: impl Fn(&Bytes) + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut config = common.cluster.load_for_command()?;
        config.read_timeout = Some(PATIENCE);
        // Otherwise the time that a connection was idle counts against its next request.
        config.reset_reader_on_write = true;
        let namespace =
            common.namespace.clone().or((reach == Reach::Context).then(|| config.default_namespace.clone()));
        let server = config.cluster_url.to_string();
        let client = client::connect(config)?;
        let view = View::start_tapped(client.clone(), namespace.clone(), tap);
        let mut session = Self { client, namespace, view, is_pruned: false };

        let (synced, exists) = tokio::join!(session.view.first_sync(), session.has_namespace());
        ensure!(exists, "there is no namespace {:?}", session.namespace.unwrap_or_default());
        if let Err(why) = synced {
            let group = session.get(&format!("/apis/{}", ZDBS.group)).await;
            if group.with_context(|| format!("cannot use {}", server.trim_end_matches('/')))?.is_none() {
                bail!("the ZoneDisruptionBudget CRD is not installed; run `zonegate crds | kubectl apply -f -`");
            }
            rights::require(&session.client, rights::to_view(&["list", "watch"], session.namespace.as_deref())).await?;
            bail!("{why}");
        }
        let zdbs = session.zdbs();
        session.poll(&zdbs).await;
        // Only zonegate's CRD keeps `format`, so one status that has it settles the question.
        if !zdbs.is_empty() && zdbs.iter().all(|zdb| zdb.status.format.is_none()) {
            session.is_pruned = session.crd_drops_grants().await?;
        }
        Ok(session)
    }

    /// Only a definite "no" is false: the user may not be allowed to ask.
    async fn has_namespace(&self) -> bool {
        let Some(namespace) = &self.namespace else { return true };
        !matches!(Api::<Namespace>::all(self.client.clone()).get_metadata_opt(namespace).await, Ok(None))
    }

    /// Read from the published schema, which needs no right.
    pub async fn crd_drops_grants(&self) -> Result<bool> {
        let document = self.get(&format!("/openapi/v3/apis/{}/v1", ZDBS.group)).await;
        let document = document.context("cannot read the schema of the ZoneDisruptionBudget CRD")?.unwrap_or_default();
        let schema = &document["components"]["schemas"]["aws.k8s.zonecontrol.v1.ZoneDisruptionBudget"];
        Ok(schema["properties"]["status"]["properties"].as_object().is_some_and(|known| !known.contains_key("grants")))
    }

    /// `None` if there is nothing at `path`.
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        match self.client.request(http::Request::get(path).body(Vec::new())?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            reply => reply.map(Some).map_err(failure),
        }
    }

    /// In order of namespace and name.
    pub fn zdbs(&self) -> Vec<Arc<Zdb>> {
        let mut zdbs: Vec<_> = self.view.budgets().iter().map(|tracked| tracked.zdb()).collect();
        zdbs.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        zdbs
    }

    /// Reads the owners whose kinds the view does not watch.
    pub async fn poll(&self, zdbs: &[Arc<Zdb>]) {
        let poll = async |zdb: &Arc<Zdb>| self.view.poll_owners(&self.view.scope(zdb), &zdb.namespace).await;
        stream::iter(zdbs).for_each_concurrent(AT_ONCE, poll).await;
    }

    /// Why the server can record no grant in `zdb`.
    pub fn trouble(&self, zdb: &Zdb, now: Timestamp) -> Option<Arc<str>> {
        let own = zdb.fault.as_deref().filter(|_| !zdb.writable).or(self.is_pruned.then_some(PRUNED));
        let rival = zdb.rival.as_ref().filter(|(_, wrote)| now.duration_since(*wrote).unsigned_abs() < RIVAL_SILENCE);
        own.map(Into::into).or_else(|| rival.map(|_| rivalry(zdb).into()))
    }

    /// `in namespace shop`, or `in any namespace`.
    pub fn place(&self) -> String {
        self.namespace.as_ref().map_or("in any namespace".into(), |namespace| format!("in namespace {namespace}"))
    }
}

/// A failed request in plain words.
pub fn failure(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 401 => anyhow!("the server does not accept your credentials"),
        kube::Error::Api(status) => anyhow!("{}", status.message),
        other => anyhow!("{}", view::Cause::from(other)),
    }
}
