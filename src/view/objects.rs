//! Pods, nodes, budgets and health checks: where each is served, and how it becomes a record.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use compact_str::CompactString;
use k8s_openapi::{api::policy::v1::PodDisruptionBudget, jiff::Timestamp};
use prost::Message;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    informer::{Format, Key, Source, json},
    kruise,
    labels::{Labels, Selector},
    proto::{self, text},
};
use crate::{
    api::names::{OwnerRef, Uid},
    budget::{Pdb, Phase, Pod, StoredZdb, Zdb},
};

pub const PODS: Source = Source::built_in("", "pods");
pub const NODES: Source = Source::built_in("", "nodes");
pub const PDBS: Source = Source { format: Format::Json, ..Source::built_in("policy", "poddisruptionbudgets") };
pub const ZDBS: Source =
    Source { format: Format::Json, ..Source::built_in("zonecontrol.k8s.aws", "zonedisruptionbudgets") };
pub const HEALTH_CHECKS: Source = Source {
    versions: &["v1alpha1"],
    format: Format::Json,
    optional: true,
    ..Source::built_in("remediation.medik8s.io", "nodehealthchecks")
};

impl proto::Meta {
    pub(super) fn interned_labels(&self) -> Labels {
        self.labels.iter().map(|pair| (text(&pair.key), text(&pair.value))).collect()
    }

    pub(super) fn controller(&self) -> Option<Arc<OwnerRef>> {
        let owner = self.owners.iter().find(|owner| owner.controller)?;
        Some(Arc::new(OwnerRef {
            api_version: text(&owner.api_version).into(),
            kind: text(&owner.kind).into(),
            name: text(&owner.name).into(),
            uid: text(&owner.uid).into(),
        }))
    }
}

#[derive(Clone, Debug)]
pub struct PodObject {
    pub namespace: CompactString,
    pub pod: Pod,
    pub labels: Labels,
}

impl PodObject {
    /// From protobuf, without its envelope.
    pub fn decode(object: Bytes) -> Option<Self> {
        let object = proto::Pod::decode(object).ok()?;
        let proto::Pod { meta, spec, status } = &object;
        let time = |seconds| Timestamp::from_second(seconds).ok().filter(|_| seconds > 0);
        let ready = status.condition("Ready");
        let created = time(meta.created.seconds).unwrap_or_default();
        let since = match &meta.deleted {
            Some(deadline) => time(deadline.seconds.saturating_sub(meta.grace_seconds)),
            None => ready.and_then(|ready| time(ready.changed.seconds)),
        };
        let labels = meta.interned_labels();
        let pod = Pod {
            name: text(&meta.name).into(),
            uid: text(&meta.uid).into(),
            version: text(&meta.version).parse().unwrap_or_default(),
            node: (!spec.node.is_empty()).then(|| text(&spec.node).into()),
            owner: meta.controller(),
            revision: labels.get("controller-revision-hash").map(|revision| Arc::new(revision.into())),
            phase: match &*status.phase {
                b"Pending" => Phase::Pending,
                b"Succeeded" => Phase::Succeeded,
                b"Failed" => Phase::Failed,
                b"Running" => Phase::Running,
                _ => Phase::Unknown,
            },
            ready: ready.is_some_and(|ready| ready.status == "True"),
            terminating: meta.deleted.is_some(),
            updating: kruise::is_updating(&object),
            restarts: status.all_containers().fold(0, |sum, status| sum.saturating_add_signed(status.restarts)),
            created,
            since: since.unwrap_or(created),
        };
        Some(Self { namespace: text(&meta.namespace).into(), pod, labels })
    }
}

/// What a drain must know of a pod besides its record. The view does not keep it.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub is_mirror: bool,
    pub has_empty_dir: bool,
    /// It mounts a PersistentVolumeClaim.
    pub has_claim: bool,
    pub grace_seconds: u32,
}

impl Traits {
    /// From protobuf, with the pod's UID.
    pub fn decode(object: Bytes) -> Option<(Uid, Self)> {
        let proto::DrainedPod { meta, spec } = Message::decode(object).ok()?;
        let traits = Self {
            is_mirror: proto::lookup(&meta.annotations, "kubernetes.io/config.mirror").is_some(),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.source.empty_dir.is_some()),
            has_claim: spec.volumes.iter().any(|volume| volume.source.claim.is_some()),
            grace_seconds: spec.grace_seconds.clamp(0, u32::MAX.into()) as u32,
        };
        Some((text(&meta.uid).into(), traits))
    }
}

#[derive(Clone, Debug)]
pub struct NodeObject {
    pub name: CompactString,
    pub labels: Labels,
}

impl NodeObject {
    pub fn decode(object: Bytes) -> Option<Self> {
        let meta = proto::Object::decode(object).ok()?.meta;
        Some(Self { name: text(&meta.name).into(), labels: meta.interned_labels() })
    }
}

#[derive(Clone, Debug)]
pub struct PdbObject {
    pub namespace: CompactString,
    pub pdb: Pdb,
    pub selector: Selector,
}

impl PdbObject {
    pub fn decode(object: Bytes) -> Option<Self> {
        let PodDisruptionBudget { metadata, spec, status } = json(object)?;
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let mut conditions = status.conditions.into_iter().flatten();
        let pdb = Pdb {
            name: metadata.name?.into(),
            uid: metadata.uid?,
            version: metadata.resource_version?.parse().unwrap_or_default(),
            processed: status.observed_generation.unwrap_or_default() >= metadata.generation.unwrap_or_default(),
            always_allow: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            allowed: status.disruptions_allowed,
            current_healthy: status.current_healthy,
            desired_healthy: status.desired_healthy,
            expected: status.expected_pods,
            disrupted: status.disrupted_pods.map_or(0, |pods| pods.len()),
            sync_failure: conditions
                .find(|condition| condition.type_ == "DisruptionAllowed" && condition.reason == "SyncFailed")
                .map(|condition| condition.message),
        };
        Some(Self { namespace: metadata.namespace?.into(), pdb, selector: Selector::new(spec.selector.as_ref()) })
    }
}

pub(super) fn decode_zdb(object: Bytes) -> Option<Zdb> {
    json::<StoredZdb>(object).map(Zdb::from)
}

/// The nodes that one NodeHealthCheck is repairing.
#[derive(Clone, Debug)]
pub struct Repairs {
    pub check: String,
    pub nodes: Vec<String>,
}

impl Repairs {
    pub fn decode(object: Bytes) -> Option<Self> {
        #[derive(Deserialize)]
        struct Check {
            metadata: Key,
            status: Option<Status>,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            unhealthy_nodes: Option<Vec<Unhealthy>>,
            in_flight_remediations: Option<BTreeMap<String, IgnoredAny>>,
        }
        #[derive(Deserialize)]
        struct Unhealthy {
            #[serde(default)]
            name: String,
            remediations: Option<Vec<IgnoredAny>>,
        }

        let Check { metadata, status } = json(object)?;
        let status = status.unwrap_or_default();
        let unhealthy = status.unhealthy_nodes.into_iter().flatten();
        let repaired = unhealthy.filter(|node| node.remediations.as_ref().is_some_and(|all| !all.is_empty()));
        let in_flight = status.in_flight_remediations.unwrap_or_default().into_keys();
        Some(Self { check: metadata.name, nodes: repaired.map(|node| node.name).chain(in_flight).collect() })
    }
}
