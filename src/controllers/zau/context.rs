//! What all rollouts share, and their requests about ZoneAwareUpdates and StatefulSets.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow};
use kube::{
    Client, Resource,
    api::{Patch, PatchParams},
    core::Request,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::{
    Alarms,
    records::{Set, StoredSet, StoredZau, Zau},
    world,
};
use crate::{
    api::zau::{ZauStatus, ZoneAwareUpdate},
    events::Events,
    gate::Gate,
    view::View,
};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub const FOREIGN_CRD: &str =
    "the installed CRD drops status.batch, so nothing is deleted: run `zonegate crds | kubectl apply -f -`";

pub struct Context {
    pub client: Client,
    pub view: Arc<View>,
    pub gate: Arc<Gate>,
    pub events: Events,
    pub alarms: Alarms,
}

impl Context {
    /// Replaces the status of this version of `zau`. `None` if it has since changed or gone.
    pub async fn write_status(&self, zau: &Zau, status: &ZauStatus) -> anyhow::Result<Option<Arc<Zau>>> {
        let object = json!({
            "apiVersion": ZoneAwareUpdate::api_version(&()),
            "kind": ZoneAwareUpdate::kind(&()),
            "metadata": {"name": zau.name, "uid": zau.uid, "resourceVersion": zau.version.to_string()},
            "status": status,
        });
        let collection = Request::new(ZoneAwareUpdate::url_path(&(), Some(&zau.namespace)));
        let request =
            collection.replace_subresource("status", &zau.name, &<_>::default(), object.to_string().into())?;
        let stored: Option<StoredZau> = self.send(request).await.context("writing the status")?;
        Ok(stored.map(|stored| Arc::new(stored.into())))
    }

    /// `None` if it is gone.
    pub async fn read_set(&self, zau: &Zau, set: &Set) -> anyhow::Result<Option<Set>> {
        let stored = self.on_set::<StoredSet>(zau, |sets| sets.get(&set.name, &<_>::default())).await;
        Ok(stored.with_context(|| format!("reading statefulset/{}", set.name))?.map(Set::from))
    }

    /// Makes the update revision the set's current one, which its controller leaves undone under `OnDelete`.
    pub async fn complete_set(&self, zau: &Zau, set: &Set) -> anyhow::Result<()> {
        let patch = Patch::Merge(json!({"status": {"currentRevision": set.update_revision}}));
        let request = |sets: Request| sets.patch_subresource("status", &set.name, &PatchParams::default(), &patch);
        let patched = self.on_set::<IgnoredAny>(zau, request).await;
        patched.map(drop).with_context(|| format!("setting status.currentRevision of statefulset/{}", set.name))
    }

    /// Sends a request to the first version in which the set is served.
    async fn on_set<T: DeserializeOwned>(
        &self,
        zau: &Zau,
        request: impl Fn(Request) -> Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> anyhow::Result<Option<T>> {
        let source = world::sets(zau.spec.statefulset_group.unwrap_or_default());
        for version in source.versions {
            let path = format!("/apis/{}/{version}/namespaces/{}/{}", source.group, zau.namespace, source.plural);
            if let Some(reply) = self.send(request(Request::new(path))?).await? {
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }

    /// `None` for "not found" and "conflict".
    async fn send<T: DeserializeOwned>(&self, request: http::Request<Vec<u8>>) -> anyhow::Result<Option<T>> {
        match tokio::time::timeout(REQUEST_TIMEOUT, self.client.request(request)).await {
            Ok(Ok(reply)) => Ok(Some(reply)),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => Ok(None),
            Ok(Err(kube::Error::Api(status))) => Err(anyhow!("{}", status.message)),
            Ok(Err(error)) => Err(anyhow!("{error}")),
            Err(_) => Err(anyhow!("no answer in {REQUEST_TIMEOUT:?}")),
        }
    }
}
