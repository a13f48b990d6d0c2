//! ZoneAwareUpdates and StatefulSets as records. Whatever the apiserver can store becomes one.

use std::{ops::Range, sync::Arc};

use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
    jiff::SignedDuration,
};
use kube::Resource;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{
        names::Uid,
        zau::{SetGroup, ZauSpec, ZauStatus, ZoneAwareUpdate},
        zdb::ZdbSpec,
    },
    budget::{Expects, Member, Scope, Zdb},
};

#[derive(Clone, Debug, Deserialize)]
pub struct StoredZau {
    metadata: ObjectMeta,
    spec: Option<Value>,
    status: Option<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Zau {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub generation: i64,
    /// `metadata.resourceVersion`.
    pub version: u64,
    pub spec: ZauSpec,
    pub status: ZauStatus,
    /// Why it cannot be read.
    pub fault: Option<String>,
}

impl From<StoredZau> for Zau {
    fn from(StoredZau { metadata, spec, status }: StoredZau) -> Self {
        let spec = spec.map_or(Ok(ZauSpec::default()), serde_json::from_value);
        let status = status.map_or(Ok(ZauStatus::default()), serde_json::from_value);
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default().into(),
            generation: metadata.generation.unwrap_or_default(),
            version: metadata.resource_version.and_then(|version| version.parse().ok()).unwrap_or_default(),
            fault: spec.as_ref().err().or(status.as_ref().err()).map(|error| format!("it cannot be read: {error}")),
            spec: spec.unwrap_or_default(),
            status: status.unwrap_or_default(),
        }
    }
}

/// A StatefulSet's group, namespace and name.
pub type SetKey = (SetGroup, String, String);

impl Zau {
    pub fn target(&self) -> Option<SetKey> {
        let name = self.spec.statefulset.clone().filter(|name| !name.is_empty())?;
        Some((self.spec.statefulset_group.unwrap_or_default(), self.namespace.clone(), name))
    }

    pub fn is_dry_run(&self) -> bool {
        self.spec.dry_run == Some(true)
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(ZoneAwareUpdate::api_version(&()).into()),
            kind: Some(ZoneAwareUpdate::kind(&()).into()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.to_string()),
            ..<_>::default()
        }
    }
}

/// What Kubernetes's and Kruise's StatefulSets have in common.
#[derive(Clone, Debug, Deserialize)]
pub struct StoredSet {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: SetSpec,
    #[serde(default)]
    status: SetStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SetSpec {
    selector: Option<LabelSelector>,
    update_strategy: Strategy,
    pod_management_policy: String,
    min_ready_seconds: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Strategy {
    r#type: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SetStatus {
    observed_generation: i64,
    current_revision: String,
    update_revision: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// Its controller has seen this generation, so `update_revision` is that of its template.
    pub observed: bool,
    pub selector: Option<LabelSelector>,
    pub on_delete: bool,
    /// It makes a pod only once all lower ordinals are Ready.
    pub ordered: bool,
    pub min_ready: SignedDuration,
    pub current_revision: String,
    pub update_revision: String,
}

impl From<StoredSet> for Set {
    fn from(StoredSet { metadata, spec, status }: StoredSet) -> Self {
        let generation = metadata.generation.unwrap_or_default();
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            generation,
            observed: status.observed_generation >= generation && !status.update_revision.is_empty(),
            selector: spec.selector,
            on_delete: spec.update_strategy.r#type.as_deref() == Some("OnDelete"),
            ordered: spec.pod_management_policy != "Parallel",
            min_ready: SignedDuration::from_secs(spec.min_ready_seconds),
            current_revision: status.current_revision,
            update_revision: status.update_revision,
        }
    }
}

impl Set {
    /// A made-up budget whose scope holds this set's pods, with the zones that `zau` means.
    pub fn as_budget(&self, zau: &Zau) -> Zdb {
        let meta = ObjectMeta { namespace: Some(self.namespace.clone()), ..<_>::default() };
        let (selector, topology_key) = (self.selector.clone(), zau.spec.topology_key.clone());
        Zdb::new(meta, ZdbSpec { selector, topology_key, ..<_>::default() }, <_>::default())
    }

    /// Its ordinals and its own pods, out of that scope.
    pub fn share_of(&self, scope: &Scope) -> Result<(Vec<Range<u32>>, Vec<Member>), String> {
        let own = scope.workloads.iter().find_map(|workload| {
            let owner: &Arc<_> = workload.owner.as_ref().filter(|owner| *owner.id.uid == *self.uid)?;
            Some((&owner.expects, &workload.pods))
        });
        match own {
            Some((Expects::Ordinals(ordinals), pods)) => Ok((ordinals.clone(), pods.clone())),
            Some((Expects::Unreadable(why), _)) => Err(format!("statefulset/{} cannot be read: {why}", self.name)),
            _ => Err(format!("statefulset/{} is being created or deleted", self.name)),
        }
    }
}
