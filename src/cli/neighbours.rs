//! Rollouts and node repairs: the other causes of disruption, as their controllers report them.
//!
//! They are read as plain JSON, since another project's CRD and controller may be behind them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde::Serialize;
use serde_json::Value;

use super::{
    output::{BAD, GOOD, Page, WAITING, few, warn},
    session::{Session, failure},
};
use crate::{
    api::{nhc::NodeHealthCheck, zau, zau::ZoneAwareUpdate},
    view::objects::Repairs,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Neighbours {
    pub rollouts: Vec<Rollout>,
    pub health_checks: Vec<HealthCheck>,
    /// What the user may not read.
    #[serde(skip)]
    unread: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub namespace: String,
    pub name: String,
    pub statefulset: String,
    pub state: String,
    pub message: String,
    pub replicas: u64,
    pub updated_replicas: u64,
    /// Pods that are still to be replaced, for each zone.
    pub old_replicas: BTreeMap<String, u64>,
    /// Why it cannot run.
    pub fault: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    pub name: String,
    pub phase: String,
    pub reason: String,
    pub nodes: u64,
    pub healthy_nodes: u64,
    pub under_repair: Vec<String>,
}

impl Neighbours {
    pub async fn read(session: &Session) -> Result<Self> {
        let (rollouts, checks) = tokio::try_join!(
            list::<ZoneAwareUpdate>(session, session.namespace.as_deref()),
            list::<NodeHealthCheck>(session, None),
        )?;
        let unread = [
            (&rollouts, format!("zoneawareupdates {}, so rollouts are not shown", session.place())),
            (&checks, "nodehealthchecks, so pods on nodes under repair may be taken for available".into()),
        ];
        Ok(Self {
            unread: unread.into_iter().filter(|(list, _)| list.is_none()).map(|(_, what)| what).collect(),
            rollouts: rollouts.iter().flatten().map(Rollout::new).collect(),
            health_checks: checks.iter().flatten().map(HealthCheck::new).collect(),
        })
    }

    /// [`read`](Self::read), with a warning for each right that is missing.
    pub async fn read_aloud(session: &Session) -> Result<Self> {
        let neighbours = Self::read(session).await?;
        neighbours.unread.iter().for_each(|what| warn(format!("you may not list {what}")));
        Ok(neighbours)
    }

    pub fn write(&self, page: &mut Page, with_namespaces: bool) {
        for rollout in &self.rollouts {
            let Rollout { namespace, name, statefulset, state, message, replicas, updated_replicas, .. } = rollout;
            let style = match &rollout.fault {
                Some(_) => BAD,
                None if rollout.old_replicas.values().all(|old| *old == 0) => GOOD,
                None => WAITING,
            };
            let place = if with_namespaces { format!("in {namespace}: ") } else { String::new() };
            let text = format!("{place}{state}, {updated_replicas} of {replicas} pods of {statefulset} updated");
            page.gap().item(0, style, format!("zau/{name}"), text).line(2, message);
        }
        for HealthCheck { name, phase, reason, nodes, healthy_nodes, under_repair } in &self.health_checks {
            let style = if phase == "Enabled" { GOOD } else { WAITING };
            page.gap().item(
                0,
                style,
                format!("nhc/{name}"),
                format!("{phase}, {healthy_nodes} of {nodes} nodes healthy"),
            );
            if !under_repair.is_empty() {
                page.line(2, format!("Under repair: {}", few(under_repair)));
            } else if phase != "Enabled" && !reason.is_empty() {
                page.line(2, reason);
            }
        }
    }
}

fn text(value: &Value, or: &str) -> String {
    value.as_str().unwrap_or(or).into()
}

impl Rollout {
    fn new(object: &DynamicObject) -> Self {
        let status = &object.data["status"];
        let condition = |kind| {
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
        };
        let (valid, complete) = (condition(zau::VALID), condition(zau::COMPLETE));
        Self {
            namespace: object.metadata.namespace.clone().unwrap_or_default(),
            name: object.metadata.name.clone().unwrap_or_default(),
            statefulset: text(&object.data["spec"]["statefulset"], "no StatefulSet"),
            state: text(&complete["reason"], "Unknown"),
            message: text(&complete["message"], "zonegate's zau controller has not reported on it"),
            replicas: status["replicas"].as_u64().unwrap_or(0),
            updated_replicas: status["updatedReplicas"].as_u64().unwrap_or(0),
            old_replicas: serde_json::from_value(status["oldReplicas"].clone()).unwrap_or_default(),
            fault: (valid["status"] == "False").then(|| text(&valid["message"], "it is not valid")),
        }
    }
}

impl HealthCheck {
    fn new(object: &DynamicObject) -> Self {
        let status = &object.data["status"];
        let repairs = serde_json::to_vec(object).ok().and_then(|json| Repairs::decode(json.into()));
        let mut under_repair = repairs.map(|repairs| repairs.nodes).unwrap_or_default();
        under_repair.sort();
        under_repair.dedup();
        Self {
            name: object.metadata.name.clone().unwrap_or_default(),
            phase: text(&status["phase"], "Unknown"),
            reason: text(
                &status["reason"],
                if status["phase"].is_null() { "no controller has reported on it" } else { "" },
            ),
            nodes: status["observedNodes"].as_u64().unwrap_or(0),
            healthy_nodes: status["healthyNodes"].as_u64().unwrap_or(0),
            under_repair,
        }
    }
}

/// Empty if the kind is not installed, and `None` if it is and the user may not list it.
async fn list<K: Resource<DynamicType = ()>>(
    session: &Session,
    namespace: Option<&str>,
) -> Result<Option<Vec<DynamicObject>>> {
    let (client, kind) = (session.client.clone(), ApiResource::erase::<K>(&()));
    let api = match namespace {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(client, namespace, &kind),
        None => Api::all_with(client, &kind),
    };
    match api.list(&ListParams::default()).await {
        Ok(list) => Ok(Some(list.items)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Some(Vec::new())),
        Err(kube::Error::Api(status)) if status.code == 403 => {
            Ok(session.get(&format!("/apis/{}", kind.api_version)).await?.is_none().then(Vec::new))
        }
        Err(error) => Err(failure(error)).with_context(|| format!("cannot list {}", kind.plural)),
    }
}
