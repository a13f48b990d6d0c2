//! The controllers of pods: which kinds are watched, and how many pods an object of each expects.
//!
//! An owner is known by its group, kind and UID. The version in a reference to it may be any.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use bytes::Bytes;
use compact_str::CompactString;
use prost::Message;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    informer::{Source, json},
    kruise,
    labels::Labels,
    proto::{self, text},
};
use crate::{
    api::names::{OwnerRef, Uid},
    budget::{Expects, Owner},
};

/// A kind of owner that is watched.
pub struct Kind {
    pub name: &'static str,
    pub source: Source,
    pub(super) shape: Shape,
}

pub(super) enum Shape {
    Replicated,
    StatefulSet,
    DaemonSet,
    Custom(fn(&Custom) -> serde_json::Result<Expects>),
}

pub static KINDS: [Kind; 8] = [
    Kind { name: "ReplicaSet", source: Source::built_in("apps", "replicasets"), shape: Shape::Replicated },
    Kind { name: "Deployment", source: Source::built_in("apps", "deployments"), shape: Shape::Replicated },
    Kind { name: "StatefulSet", source: Source::built_in("apps", "statefulsets"), shape: Shape::StatefulSet },
    Kind { name: "DaemonSet", source: Source::built_in("apps", "daemonsets"), shape: Shape::DaemonSet },
    Kind {
        name: "ReplicationController",
        source: Source::built_in("", "replicationcontrollers"),
        shape: Shape::Replicated,
    },
    kruise::STATEFUL_SET,
    kruise::CLONE_SET,
    kruise::DAEMON_SET,
];

pub(super) fn group_and_version(id: &OwnerRef) -> (&str, &str) {
    id.api_version.split_once('/').unwrap_or(("", &id.api_version))
}

/// The position in [`KINDS`] of this owner's kind.
pub(super) fn kind_of(id: &OwnerRef) -> Option<usize> {
    KINDS.iter().position(|kind| kind.name == id.kind && kind.source.group == group_and_version(id).0)
}

/// What is known of one owner.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnerState {
    pub owner: Arc<Owner>,
    /// Its pod template's labels, if it is top-level and expects pods.
    pub template: Option<Labels>,
    /// The Deployment that stands for this ReplicaSet.
    pub parent: Option<Arc<OwnerRef>>,
}

impl OwnerState {
    pub fn new(id: OwnerRef, expects: Expects, template: Option<Labels>) -> Self {
        let template = template.filter(|_| expects != Expects::Nothing);
        Self { owner: Arc::new(Owner { id, expects, polled: false }), template, parent: None }
    }
}

#[derive(Clone, Debug)]
pub struct OwnerObject {
    pub namespace: CompactString,
    pub state: OwnerState,
}

impl Kind {
    pub fn decode(&self, object: Bytes) -> Option<OwnerObject> {
        let (meta, template, expects) = match self.shape {
            Shape::Replicated | Shape::StatefulSet => {
                let proto::Replicated { meta, spec } = Message::decode(object.clone()).ok()?;
                let replicas = count(spec.replicas.unwrap_or(1));
                let expects = if let Shape::StatefulSet = self.shape {
                    let start = proto::StatefulSet::decode(object).ok()?.spec.ordinals.start;
                    ordinals(count(start), replicas, Vec::new())
                } else {
                    Expects::Count(replicas)
                };
                (meta, spec.template, expects)
            }
            Shape::DaemonSet => {
                let proto::DaemonSet { meta, spec, status } = Message::decode(object).ok()?;
                (meta, spec.template, Expects::Count(count(status.desired)))
            }
            Shape::Custom(expects) => {
                let object: Custom = json(object)?;
                let expects = expects(&object).unwrap_or_else(|error| Expects::Unreadable(error.to_string()));
                let state = object.state(self.id(object.metadata.name.clone(), object.metadata.uid.clone()), expects);
                return Some(OwnerObject { namespace: object.metadata.namespace, state });
            }
        };
        let is_deployment = |id: &Arc<OwnerRef>| id.kind == "Deployment" && kind_of(id).is_some();
        let parent = meta.controller().filter(|id| self.name == "ReplicaSet" && is_deployment(id));
        let template = template.filter(|_| parent.is_none()).map(|template| template.meta.interned_labels());
        let expects = if meta.deleted.is_some() { Expects::Nothing } else { expects };
        let id = self.id(text(&meta.name).into(), text(&meta.uid).into());
        let state = OwnerState { parent, ..OwnerState::new(id, expects, template) };
        Some(OwnerObject { namespace: text(&meta.namespace).into(), state })
    }

    fn id(&self, name: String, uid: Uid) -> OwnerRef {
        let api_version = match (self.source.group, self.source.versions[0]) {
            ("", version) => version.into(),
            (group, version) => format!("{group}/{version}"),
        };
        OwnerRef { api_version, kind: self.name.into(), name, uid }
    }
}

pub(super) fn count(number: i32) -> u32 {
    number.try_into().unwrap_or(0)
}

/// The first `replicas` ordinals from `start` that are not reserved.
pub(super) fn ordinals(start: u32, replicas: u32, mut reserved: Vec<Range<u32>>) -> Expects {
    reserved.retain(|range| !range.is_empty());
    reserved.sort_by_key(|range| range.start);
    reserved.push(u32::MAX..u32::MAX);
    let (mut next, mut left, mut ranges) = (start, replicas, Vec::new());
    for gap in reserved {
        let taken = left.min(gap.start.saturating_sub(next));
        if taken > 0 {
            ranges.push(next..next + taken);
        }
        left -= taken;
        next = next.max(gap.end);
    }
    Expects::Ordinals(ranges)
}

/// An owner of any kind, as JSON. Whatever its spec and status hold, it deserializes.
#[derive(Deserialize)]
pub(super) struct Custom {
    pub metadata: CustomMeta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CustomMeta {
    #[serde(default)]
    namespace: CompactString,
    name: String,
    pub uid: Uid,
    deletion_timestamp: Option<IgnoredAny>,
}

impl Custom {
    pub fn spec<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.spec.as_deref().map_or("{}", RawValue::get))
    }

    pub fn status<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.status.as_deref().map_or("{}", RawValue::get))
    }

    pub fn state(&self, id: OwnerRef, expects: Expects) -> OwnerState {
        let expects = if self.metadata.deletion_timestamp.is_some() { Expects::Nothing } else { expects };
        OwnerState::new(id, expects, self.template())
    }

    fn template(&self) -> Option<Labels> {
        #[derive(Deserialize)]
        struct Spec {
            template: Template,
        }
        #[derive(Deserialize)]
        struct Template {
            #[serde(default)]
            metadata: Meta,
        }
        #[derive(Default, Deserialize)]
        struct Meta {
            labels: Option<BTreeMap<String, String>>,
        }
        Some(self.spec::<Spec>().ok()?.template.metadata.labels.into_iter().flatten().collect())
    }

    /// Whether it is a job that will make no more pods.
    pub fn is_finished(&self) -> bool {
        #[derive(Deserialize)]
        struct Status {
            conditions: Vec<Condition>,
        }
        #[derive(Deserialize)]
        struct Condition {
            r#type: String,
            status: String,
        }
        let is_end = |c: &Condition| c.status == "True" && matches!(c.r#type.as_str(), "Complete" | "Failed");
        self.status().is_ok_and(|status: Status| status.conditions.iter().any(is_end))
    }
}
