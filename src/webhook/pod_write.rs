//! Which pod deletes and updates are disruptions that `spec.protect` may stop.
//!
//! The pod in a review is the stored one, and the write applies only to that version, so what is down here is down.
//! Scaling down looks like any other delete; the budget lets it through because the owner has the pod to spare.
//! The match conditions in `registration` spare zonegate the call in the same cases, also while it is down.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::resize::{ContainerResources, ResizePolicy, Resources, restarts_container};
use super::review::Review;
use crate::api::zdb::Action;
use crate::view::kruise::{ANNOUNCEMENTS, IN_PLACE_READY, LIFECYCLE_LABEL};

/// The group of kubelets.
pub const NODES: &str = "system:nodes";
/// The controllers that clean up after something that is gone or tainted: an owner, a namespace, a node or a device.
pub const CLEANERS: [&str; 5] = [
    "system:serviceaccount:kube-system:device-taint-eviction-controller",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:node-controller",
    "system:serviceaccount:kube-system:pod-garbage-collector",
];
/// The one user of all controllers, where they run without `--use-service-account-credentials`.
pub const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
/// The reasons of the `DisruptionTarget` condition that precedes a delete for a lost or tainted node or device.
pub const NODE_CLEAN_UP: [&str; 3] = ["DeletionByTaintManager", "DeletionByDeviceTaintManager", "DeletionByPodGC"];

/// `spec` and `status` are required: a pod that lacked them would look down and unchanged, and so pass.
#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    status: PodStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    deletion_timestamp: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    readiness_gates: Vec<ReadinessGate>,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    image: String,
    restart_policy: String,
    resources: Resources,
    resize_policy: Vec<ResizePolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

impl Pod {
    fn condition(&self, name: &str, status: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name && condition.status == status)
    }

    fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && !matches!(self.status.phase.as_str(), "Pending" | "Succeeded" | "Failed")
            && self.condition("Ready", "True").is_some()
    }

    fn is_updating(&self) -> bool {
        self.condition(IN_PLACE_READY, "False").is_some()
    }

    /// Whether the kubelet is about to make it unready. Without the readiness gate, the condition has no such effect.
    fn fails_readiness_gate(&self) -> bool {
        self.is_updating() && self.spec.readiness_gates.iter().any(|gate| gate.condition_type == IN_PLACE_READY)
    }

    fn announcement(&self) -> Option<Action> {
        let state = self.metadata.labels.get(LIFECYCLE_LABEL)?;
        ANNOUNCEMENTS.into_iter().find(|(name, _)| name == state).map(|(_, action)| action)
    }

    /// The containers that an update can restart: all but the init containers that have run to completion.
    fn list_running_containers(&self) -> impl Iterator<Item = &Container> {
        let sidecars = self.spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
        self.spec.containers.iter().chain(sidecars)
    }

    fn get_resources<'a>(&'a self, container: &'a Container) -> ContainerResources<'a> {
        let (own, policies) = (&container.resources, &container.resize_policy);
        ContainerResources { own, pod_level: &self.spec.resources, policies }
    }
}

/// Whether a delete takes a serving pod down by someone's choice.
pub fn deletes(review: &Review, pod: &Pod) -> bool {
    pod.is_ready() && !pod.fails_readiness_gate() && !by_kubelet(review) && !cleans_up(review, pod)
}

/// The disruption that an update is the first write of, if any.
pub fn begins(review: &Review, old: &Pod, new: &Pod) -> Option<Action> {
    if !old.is_ready() || old.is_updating() || by_kubelet(review) {
        return None;
    }
    if new.is_updating() || restarts_any_container(old, new) {
        return Some(Action::InPlaceUpdate);
    }
    new.announcement().filter(|action| old.announcement() != Some(*action))
}

/// The apiserver lets no update add, remove or reorder containers, so they pair up by index.
fn restarts_any_container(old: &Pod, new: &Pod) -> bool {
    old.list_running_containers().zip(new.list_running_containers()).any(|(before, after)| {
        before.image != after.image || restarts_container(&old.get_resources(before), &new.get_resources(after))
    })
}

fn by_kubelet(review: &Review) -> bool {
    review.user_info.groups.iter().any(|group| group == NODES)
}

fn cleans_up(review: &Review, pod: &Pod) -> bool {
    let user = review.user_info.username.as_str();
    if user != CONTROLLER_MANAGER {
        return CLEANERS.contains(&user);
    }
    // Among its controllers, only these delete a whole collection, name a propagation policy, or give these reasons.
    let namespace = review.name.is_empty();
    let garbage = review.options.as_ref().is_some_and(|options| options.propagation_policy.is_some());
    let target = pod.condition("DisruptionTarget", "True");
    namespace || garbage || target.is_some_and(|target| NODE_CLEAN_UP.contains(&target.reason.as_str()))
}
