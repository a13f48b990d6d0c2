//! A ZoneDisruptionBudget as a record: its spec resolved, and any reason that it cannot be evaluated.

use std::{borrow::Cow, fmt, sync::Arc};

use k8s_openapi::{
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
    jiff::{SignedDuration, Timestamp},
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::{
    names::{OwnerRef, Uid},
    zdb::{Action, FORMAT, Protect, UnhealthyPolicy, Waiver, ZONE_LABEL, ZdbSpec, ZdbStatus, whole_seconds},
};

/// How long a deleted budget's pods wait for it to return. `kubectl replace --force` deletes it and creates it again.
pub const RECREATION_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(15);

const DEFAULT_TURN: SignedDuration = SignedDuration::from_mins(5);

/// A number of pods, or a percentage of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Pods(u32),
    Percent(u32),
}

impl Amount {
    /// Percentages round up.
    pub fn of(self, total: u32) -> u32 {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => (u64::from(total) * u64::from(percent)).div_ceil(100) as u32,
        }
    }
}

impl TryFrom<&IntOrString> for Amount {
    type Error = String;

    fn try_from(value: &IntOrString) -> Result<Self, String> {
        match value {
            IntOrString::Int(pods) => u32::try_from(*pods).map(Self::Pods).map_err(|_| format!("{pods} is negative")),
            IntOrString::String(text) => match text.strip_suffix('%') {
                Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
                None => text.parse().ok().map(Self::Pods),
            }
            .ok_or_else(|| {
                let text: String = text.chars().take(40).collect();
                format!("{text:?} is neither a whole number nor a percentage from 0% to 100%")
            }),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pods(pods) => write!(f, "{pods}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Zdb {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Uid,
    pub generation: i64,
    /// `metadata.resourceVersion`.
    pub version: u64,
    /// Holds valid requirements only. Dropping the others widens it, and `fault` then refuses all that it covers.
    pub selector: Option<LabelSelector>,
    pub topology_key: Cow<'static, str>,
    pub max_unavailable: Amount,
    pub dry_run: bool,
    pub unhealthy_policy: UnhealthyPolicy,
    pub settle_time: SignedDuration,
    pub turn_time: SignedDuration,
    pub waivers: Vec<Waiver>,
    pub protect: Vec<Protect>,
    /// Why it cannot be evaluated.
    pub fault: Option<String>,
    pub status: ZdbStatus,
    /// False when the stored status could not be read, so that writing would lose what it holds.
    pub writable: bool,
    /// The field manager that last wrote a status that is not zonegate's, and when.
    pub rival: Option<(String, Timestamp)>,
}

/// Any ZDB that the apiserver can store deserializes as this.
#[derive(Deserialize)]
pub struct StoredZdb {
    pub metadata: ObjectMeta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

impl From<StoredZdb> for Zdb {
    fn from(stored: StoredZdb) -> Self {
        #[derive(Deserialize)]
        struct OnlySelector {
            selector: Option<LabelSelector>,
        }

        #[derive(Deserialize)]
        struct OnlyProtect {
            protect: Option<Vec<Protect>>,
        }

        let spec = stored.spec.as_deref().map_or("{}", RawValue::get);
        let (spec, spec_fault) = match serde_json::from_str(spec) {
            Ok(spec) => (spec, None),
            Err(error) => {
                // What it guards must not shrink, so a field that cannot be read takes its widest value.
                let everything = Some(vec![Protect::Delete, Protect::InPlaceUpdate]);
                let protect = serde_json::from_str(spec).map_or(everything, |s: OnlyProtect| s.protect);
                let selector = serde_json::from_str(spec).map_or(Some(<_>::default()), |s: OnlySelector| s.selector);
                (ZdbSpec { selector, protect, ..<_>::default() }, Some(format!("its spec cannot be read: {error}")))
            }
        };
        let status = serde_json::from_str::<ZdbStatus>(stored.status.as_deref().map_or("{}", RawValue::get))
            .map_err(|error| format!("its status cannot be read: {error}"))
            .and_then(|status| match status.format {
                Some(format) if format > FORMAT => {
                    Err(format!("its status has format {format}, from a newer zonegate"))
                }
                _ => Ok(status),
            });
        let status_fault = status.as_ref().err().cloned();
        let zdb = Self::new(stored.metadata, spec, status.unwrap_or_default());
        Self { writable: status_fault.is_none(), fault: spec_fault.or(status_fault).or(zdb.fault), ..zdb }
    }
}

impl Zdb {
    pub fn new(meta: ObjectMeta, mut spec: ZdbSpec, status: ZdbStatus) -> Self {
        let mut faults = Vec::new();
        let max_unavailable = spec
            .max_unavailable
            .as_ref()
            .map_or(Err("is not set".into()), Amount::try_from)
            .inspect_err(|why| faults.push(format!("spec.maxUnavailable {why}")))
            .unwrap_or(Amount::Pods(0));
        let mut duration = |field, text: Option<String>, default| match text.map(|text| go_duration(&text)) {
            None => default,
            Some(Some(duration)) => duration,
            Some(None) => {
                faults.push(format!("spec.{field} is not a duration such as 90s"));
                default
            }
        };
        let settle_time = duration("settleTime", spec.settle_time, SignedDuration::ZERO);
        let turn_time = duration("turnTime", spec.turn_time, DEFAULT_TURN);
        if let Some(requirements) = spec.selector.as_mut().and_then(|selector| selector.match_expressions.as_mut()) {
            requirements.retain(|requirement| {
                let has_values = requirement.values.as_ref().is_some_and(|values| !values.is_empty());
                let why = match (requirement.operator.as_str(), has_values) {
                    ("In" | "NotIn", true) | ("Exists" | "DoesNotExist", false) => return true,
                    ("In" | "NotIn", false) => "needs values",
                    ("Exists" | "DoesNotExist", true) => "takes no values",
                    _ => "is not In, NotIn, Exists or DoesNotExist",
                };
                faults.push(format!("spec.selector: operator {:?} {why}", requirement.operator));
                false
            });
        }
        let mut waivers = spec.waivers.unwrap_or_default();
        for waiver in &mut waivers {
            waiver.until = whole_seconds(waiver.until.0);
        }
        let rival = meta
            .managed_fields
            .into_iter()
            .flatten()
            .filter(|entry| status.format.is_none() && entry.subresource.as_deref() == Some("status"))
            .filter_map(|entry| Some((entry.manager?, entry.time?.0)))
            .filter(|(manager, _)| manager != crate::api::FIELD_MANAGER)
            .max_by_key(|(_, time)| *time);
        Self {
            namespace: meta.namespace.unwrap_or_default().into(),
            name: meta.name.unwrap_or_default().into(),
            uid: meta.uid.unwrap_or_default().into(),
            generation: meta.generation.unwrap_or_default(),
            version: meta.resource_version.and_then(|version| version.parse().ok()).unwrap_or_default(),
            selector: spec.selector,
            topology_key: spec.topology_key.map_or(ZONE_LABEL.into(), Cow::Owned),
            max_unavailable,
            dry_run: spec.dry_run.unwrap_or_default(),
            unhealthy_policy: spec.unhealthy_pod_eviction_policy.unwrap_or(UnhealthyPolicy::AlwaysAllow),
            settle_time,
            turn_time,
            waivers,
            protect: spec.protect.unwrap_or_default(),
            fault: faults.into_iter().next(),
            status,
            writable: true,
            rival,
        }
    }

    /// Whether `action` needs this budget's leave.
    pub fn guards(&self, action: Action) -> bool {
        match action {
            Action::Evict | Action::Rollout => true,
            Action::Delete => self.protect.contains(&Protect::Delete),
            Action::InPlaceUpdate => self.protect.contains(&Protect::InPlaceUpdate),
        }
    }

    /// The owners that its status names, which belong to its scope even when they have no covered pod.
    pub fn named_owners(&self) -> impl Iterator<Item = &OwnerRef> {
        self.status.grants.iter().filter_map(|grant| grant.owner.as_ref()).chain(&self.status.owners)
    }

    pub fn waivers_at(&self, now: Timestamp) -> impl Iterator<Item = &Waiver> {
        self.waivers.iter().filter(move |waiver| now < waiver.until.0)
    }
}

pub fn go_duration(text: &str) -> Option<SignedDuration> {
    let duration: kube::core::Duration = text.parse().ok()?;
    std::time::Duration::from(duration).try_into().ok().filter(|_| !duration.is_negative())
}
