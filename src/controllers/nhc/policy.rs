//! A NodeHealthCheck's spec, resolved: what counts as unhealthy, and which remedies follow in which order.
//!
//! The spec may have been stored under medik8s's CRD with no validation at all, so nothing in it is trusted.

use k8s_openapi::{
    apimachinery::pkg::util::intstr::IntOrString,
    jiff::{SignedDuration, Timestamp},
};

use super::records::{Node, after};
use crate::{
    api::nhc::{NhcSpec, TemplateRef},
    budget::{Amount, go_duration},
    view::labels::Selector,
};

const DEFAULT_MIN_HEALTHY: Amount = Amount::Percent(51);
/// The period of the single form's lease, which has no timeout to take one from.
const SINGLE_PERIOD: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug)]
pub struct Policy {
    pub selector: Selector,
    conditions: Vec<(String, String, SignedDuration)>,
    min_healthy: Option<Amount>,
    max_unhealthy: Option<Amount>,
    pub storm_cooldown: Option<SignedDuration>,
    /// Never zero.
    pub healthy_delay: Option<HealthyDelay>,
    /// In order, never empty, and no two of one kind.
    pub steps: Vec<Step>,
    pub escalates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HealthyDelay {
    For(SignedDuration),
    UntilConfirmed,
}

/// How many nodes must be healthy for a repair to start, and the spec's field that requires it.
pub struct Threshold {
    pub healthy_count: u32,
    pub field: &'static str,
}

#[derive(Debug)]
pub struct Step {
    pub template: TemplateRef,
    /// The kind of the remediation.
    pub kind: String,
    pub timeout: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Healthy,
    /// It has an unhealthy condition, which will have lasted long enough after this time.
    Failing(Timestamp),
    Unhealthy,
    /// It reports no conditions, or an unhealthy one without `lastTransitionTime`.
    Unknown,
}

/// Why a check does nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Disabled {
    pub reason: &'static str,
    pub message: String,
}

impl Disabled {
    pub fn spec(message: impl Into<String>) -> Self {
        Self { reason: "InvalidSpec", message: message.into() }
    }

    pub fn unknown_fields(paths: &[String]) -> Self {
        // A condition's message has a size limit, and an unknown field's name has none.
        let paths: String = paths.join(", ").chars().take(500).collect();
        Self { reason: "UnknownField", message: format!("This version of zonegate does not implement {paths}") }
    }

    pub fn template_missing(template: &TemplateRef, why: &str) -> Self {
        Self { reason: "RemediationTemplateNotFound", ..Self::template_invalid(template, why) }
    }

    pub fn template_invalid(template: &TemplateRef, why: &str) -> Self {
        let TemplateRef { kind, namespace, name, .. } = template;
        let message = format!("Remediation template {kind} {namespace}/{name}: {why}");
        Self { reason: "RemediationTemplateInvalid", message }
    }
}

impl Policy {
    pub fn new(spec: &NhcSpec) -> Result<Self, Disabled> {
        let duration = |text: &str| {
            go_duration(text).ok_or_else(|| Disabled::spec(format!("{text:?} is not a duration, such as 300s")))
        };
        let mut escalations: Vec<_> = spec.escalating_remediations.iter().collect();
        escalations.sort_by_key(|step| step.order);
        let steps = match (&spec.remediation_template, &escalations[..]) {
            (Some(template), []) => vec![Step::new(template, SINGLE_PERIOD)?],
            (None, [_, ..]) => escalations
                .iter()
                .map(|step| Step::new(&step.remediation_template, duration(&step.timeout)?))
                .collect::<Result<_, _>>()?,
            _ => return Err(Disabled::spec("set exactly one of remediationTemplate and escalatingRemediations")),
        };
        if let Some(step) = steps.iter().find(|a| steps.iter().filter(|b| a.kind == b.kind).count() > 1) {
            return Err(Disabled::spec(format!("duplicate template kind: {}", step.template.kind)));
        }
        let selector = Selector::new(Some(&spec.selector.clone().unwrap_or_default()));
        if !selector.is_valid() {
            return Err(Disabled::spec(
                "Invalid selector: use In or NotIn with values, or Exists or DoesNotExist without",
            ));
        }
        let amount = |field: &str, value: &Option<IntOrString>| {
            let parsed = value.as_ref().map(Amount::try_from).transpose();
            parsed.map_err(|error| Disabled::spec(format!("{field}: {error}")))
        };
        let max_unhealthy = amount("maxUnhealthy", &spec.max_unhealthy)?;
        if max_unhealthy.is_some() && steps.iter().any(|step| step.kind == "MachineDeletionRemediation") {
            return Err(Disabled::spec(
                "maxUnhealthy cannot limit MachineDeletionRemediation, whose deleted nodes are not counted: use minHealthy",
            ));
        }
        let healthy_delay = spec.healthy_delay.as_deref().unwrap_or("0s");
        let healthy_delay = match healthy_delay.strip_prefix('-') {
            Some(magnitude) => (!duration(magnitude)?.is_zero()).then_some(HealthyDelay::UntilConfirmed),
            None => Some(duration(healthy_delay)?).filter(|delay| !delay.is_zero()).map(HealthyDelay::For),
        };
        Ok(Self {
            selector,
            conditions: (spec.unhealthy_conditions.iter())
                .map(|entry| Ok((entry.type_.clone(), entry.status.clone(), duration(&entry.duration)?)))
                .collect::<Result<_, _>>()?,
            min_healthy: amount("minHealthy", &spec.min_healthy)?,
            max_unhealthy,
            storm_cooldown: spec.storm_cooldown_duration.as_deref().map(duration).transpose()?,
            healthy_delay,
            steps,
            escalates: !escalations.is_empty(),
        })
    }

    /// The stricter of the spec's limits for `selected` nodes. The error is a `maxUnhealthy` above `selected`.
    pub fn get_threshold(&self, selected: u32) -> Result<Threshold, u32> {
        let by_minimum = |amount: Amount| Threshold { healthy_count: amount.of(selected), field: "minHealthy" };
        let Some(max_unhealthy) = self.max_unhealthy.map(|amount| amount.of(selected)) else {
            return Ok(by_minimum(self.min_healthy.unwrap_or(DEFAULT_MIN_HEALTHY)));
        };
        let healthy_count = selected.checked_sub(max_unhealthy).ok_or(max_unhealthy)?;
        let stricter = self.min_healthy.map(by_minimum).filter(|minimum| minimum.healthy_count > healthy_count);
        Ok(stricter.unwrap_or(Threshold { healthy_count, field: "maxUnhealthy" }))
    }

    /// When a condition of a type in `unhealthyConditions` last changed on the node.
    pub fn get_last_transition(&self, node: &Node) -> Option<Timestamp> {
        let checked = node.conditions.iter().filter(|held| self.conditions.iter().any(|(kind, ..)| held.kind == kind));
        checked.filter_map(|held| held.since).max()
    }

    pub fn calls_for_repair(&self, node: &Node, now: Timestamp) -> bool {
        self.selector.matches(&node.labels) && !node.is_excluded() && self.health(node, now) == Health::Unhealthy
    }

    pub fn health(&self, node: &Node, now: Timestamp) -> Health {
        let deadlines = self.conditions.iter().filter_map(|(kind, status, duration)| {
            let held = node.conditions.iter().find(|held| held.kind == kind && held.status == status)?;
            Some(held.since.map(|since| after(since, *duration)))
        });
        match deadlines.clone().flatten().min() {
            None if node.conditions.is_empty() || deadlines.count() > 0 => Health::Unknown,
            None => Health::Healthy,
            Some(deadline) if now > deadline => Health::Unhealthy,
            Some(deadline) => Health::Failing(deadline),
        }
    }
}

impl Step {
    fn new(template: &TemplateRef, timeout: SignedDuration) -> Result<Self, Disabled> {
        let invalid = |why| Err(Disabled::template_invalid(template, why));
        // These become segments of a URL.
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        if !template.api_version.splitn(2, '/').all(is_name) || !is_name(&template.name) {
            return invalid("it needs a valid apiVersion and name");
        }
        if !template.namespace.is_empty() && !is_name(&template.namespace) {
            return invalid("its namespace is not a valid name");
        }
        match template.kind.strip_suffix("Template") {
            None | Some("") => invalid("its kind must be a remediation's kind followed by Template"),
            Some("Metal3Remediation") if template.namespace != "openshift-machine-api" => {
                invalid("it must be in the namespace openshift-machine-api")
            }
            Some(kind) => Ok(Self { template: template.clone(), kind: kind.into(), timeout }),
        }
    }
}
