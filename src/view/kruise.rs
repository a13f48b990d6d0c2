//! All that zonegate knows of OpenKruise: its workloads, and when a pod that looks Ready is in fact being updated.
//!
//! Its BroadcastJob needs nothing here: it ends with the same conditions as a Job.

use std::{collections::BTreeMap, ops::Range};

use k8s_openapi::{apimachinery::pkg::util::intstr::IntOrString, jiff::Timestamp};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    informer::{Format, Source, json},
    owners::{Custom, Kind, Shape, count, ordinals},
    proto::{ContainerStatus, Pod, lookup, text},
};
use crate::{api::zdb::Action, budget::Expects};

/// The pod condition that Kruise lowers first in an in-place update.
pub const IN_PLACE_READY: &str = "InPlaceUpdateReady";
const POD_READY: &str = "KruisePodReady";
pub const LIFECYCLE_LABEL: &str = "lifecycle.apps.kruise.io/state";
/// The states in which Kruise announces a disruption to a lifecycle hook. The pod is down from then on, and what
/// follows passes free, so the announcement is what needs a grant.
pub const ANNOUNCEMENTS: [(&str, Action); 2] =
    [("PreparingUpdate", Action::InPlaceUpdate), ("PreparingDelete", Action::Delete)];
const UNAVAILABLE_LABEL_PREFIX: &str = "unavailable-pod.kruise.io/";
/// Today's key, then the one from before v0.8.
const STATE: [&str; 2] = ["apps.kruise.io/inplace-update-state", "inplace-update-state"];
const GRACE: [&str; 2] = ["apps.kruise.io/inplace-update-grace", "inplace-update-grace"];
const SIDECAR_STATES: &str = "kruise.io/sidecarset-inplace-update-state";
const SIDECAR_HASHES: &str = "kruise.io/sidecarset-hash";

const fn source(name: &'static str, plural: &'static str) -> Source {
    let versions = &["v1beta1", "v1alpha1"];
    Source { name, group: "apps.kruise.io", versions, plural, format: Format::Json, optional: true }
}

pub const STATEFUL_SET: Kind = Kind {
    name: "StatefulSet",
    source: source("statefulsets.apps.kruise.io", "statefulsets"),
    shape: Shape::Custom(stateful_set),
};
pub(super) const CLONE_SET: Kind =
    Kind { name: "CloneSet", source: source("clonesets.apps.kruise.io", "clonesets"), shape: Shape::Custom(clone_set) };
pub(super) const DAEMON_SET: Kind = Kind {
    name: "DaemonSet",
    source: source("daemonsets.apps.kruise.io", "daemonsets"),
    shape: Shape::Custom(daemon_set),
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    replicas: Option<i32>,
    ordinals: Option<Ordinals>,
    reserve_ordinals: Option<Vec<IntOrString>>,
}

#[derive(Deserialize)]
struct Ordinals {
    #[serde(default)]
    start: i32,
}

fn stateful_set(object: &Custom) -> serde_json::Result<Expects> {
    let spec: Spec = object.spec()?;
    let reserved = spec.reserve_ordinals.iter().flatten().map(reserved_range).collect::<Option<_>>();
    let start = spec.ordinals.map_or(0, |ordinals| count(ordinals.start));
    Ok(match reserved {
        Some(reserved) => ordinals(start, count(spec.replicas.unwrap_or(1)), reserved),
        None => Expects::Unreadable("spec.reserveOrdinals holds neither a number nor a range such as \"3-5\"".into()),
    })
}

fn reserved_range(entry: &IntOrString) -> Option<Range<u32>> {
    let (first, last): (u32, u32) = match entry {
        IntOrString::Int(ordinal) => ((*ordinal).try_into().ok()?, count(*ordinal)),
        IntOrString::String(range) => {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            (first.trim().parse().ok()?, last.trim().parse().ok()?)
        }
    };
    (first <= last).then_some(first..last.saturating_add(1))
}

fn clone_set(object: &Custom) -> serde_json::Result<Expects> {
    object.spec().map(|spec: Spec| Expects::Count(count(spec.replicas.unwrap_or(1))))
}

fn daemon_set(object: &Custom) -> serde_json::Result<Expects> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        #[serde(default)]
        desired_number_scheduled: i32,
    }
    object.status().map(|status: Status| Expects::Count(count(status.desired_number_scheduled)))
}

/// Whether Kruise's workloads or its PodUnavailableBudget would count this pod as unavailable, Ready or not.
pub(super) fn is_updating(pod: &Pod) -> bool {
    let annotation = |keys: &[&str]| keys.iter().find_map(|key| lookup(&pod.meta.annotations, key));
    let is_lowered = |gate| pod.status.condition(gate).is_some_and(|condition| condition.status == "False");
    let is_unfinished = |state: &State| !state.is_complete(pod);
    is_lowered(IN_PLACE_READY)
        || is_lowered(POD_READY)
        || lookup(&pod.meta.labels, LIFECYCLE_LABEL).is_some_and(|state| !matches!(state, b"" | b"Normal"))
        || pod.meta.labels.iter().any(|label| label.key.starts_with(UNAVAILABLE_LABEL_PREFIX.as_bytes()))
        || annotation(&GRACE).is_some()
        || annotation(&STATE).is_some_and(|state| {
            json::<State>(state).is_none_or(|state| !state.is_confirmed(pod) && is_unfinished(&state))
        })
        || annotation(&[SIDECAR_STATES]).is_some_and(|states| {
            parse_sidecar_states(states, pod).is_none_or(|states| states.iter().any(is_unfinished))
        })
}

/// A sidecar's record keeps the time of its first upgrade, so each gets that of its latest from the set's hash.
fn parse_sidecar_states(states: &[u8], pod: &Pod) -> Option<Vec<State>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Hash {
        update_timestamp: Option<Timestamp>,
    }
    let hashes: BTreeMap<String, Hash> =
        lookup(&pod.meta.annotations, SIDECAR_HASHES).and_then(json).unwrap_or_default();
    let with_latest_time =
        |(set, state)| State { update_timestamp: hashes.get(&set).and_then(|hash| hash.update_timestamp), ..state };
    Some(json::<BTreeMap<String, State>>(states)?.into_iter().map(with_latest_time).collect())
}

/// The record of the last update. It stays on the pod for ever, so its presence proves nothing.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    update_timestamp: Option<Timestamp>,
    last_container_statuses: Option<BTreeMap<String, Before>>,
    next_container_images: Option<BTreeMap<String, IgnoredAny>>,
    next_container_ref_metadata: Option<BTreeMap<String, IgnoredAny>>,
    next_container_resources: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Deserialize)]
struct Before {
    #[serde(default, rename = "imageID")]
    image_id: String,
}

impl State {
    fn precedes(&self, seconds: i64) -> bool {
        self.update_timestamp.is_some_and(|began| began.as_second() <= seconds)
    }

    /// Whether Kruise has raised the readiness gate since this update began. It knows more than the pod's status shows.
    fn is_confirmed(&self, pod: &Pod) -> bool {
        let gate = pod.status.condition(IN_PLACE_READY);
        gate.is_some_and(|gate| gate.status == "True" && self.precedes(gate.changed.seconds))
    }

    fn is_complete(&self, pod: &Pod) -> bool {
        let batches = [&self.next_container_images, &self.next_container_ref_metadata, &self.next_container_resources];
        let is_updated = |(name, before): (&String, &Before)| {
            let mut specs = pod.spec.containers.iter().chain(&pod.spec.init_containers);
            let Some(status) = pod.status.all_containers().find(|status| status.name == name) else { return false };
            let running = status.state.running.as_ref();
            // The ID stays the same after a retag, and after a rollback from an image that never started. The runtime
            // may then report any tag of that image.
            status.image_id != before.image_id
                || specs.any(|spec| spec.name == name && runs_image(status, &text(&spec.image)))
                || (status.restarts > 0 && running.is_some_and(|running| self.precedes(running.started.seconds)))
        };
        batches.into_iter().flatten().all(BTreeMap::is_empty)
            && self.last_container_statuses.iter().flatten().all(is_updated)
    }
}

/// Whether `status` reports the reference `image`, by its digest if it has one.
fn runs_image(status: &ContainerStatus, image: &str) -> bool {
    match image.split_once('@') {
        Some((_, digest)) => status.image_id.ends_with(digest.as_bytes()),
        None => normalize_image(image) == normalize_image(&text(&status.image)),
    }
}

/// A reference without the defaults that a runtime adds: `docker.io/library/app:latest` becomes `app`.
fn normalize_image(image: &str) -> &str {
    let image = image.trim_prefix("index.docker.io/").trim_prefix("docker.io/");
    image.trim_prefix("library/").trim_suffix(":latest")
}

#[cfg(test)]
mod tests;
