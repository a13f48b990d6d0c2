//! Chooses a pod's node, among those of its namespace and those that belong to none.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::{Placement, Seat, Tenant};
use crate::namespace::TENANT_LABEL;
use crate::{ZONE_LABEL, pod};

impl Tenant {
    /// Takes the seat at once, so that pods that arrive together still spread.
    pub(super) fn schedule(&mut self, namespace: &str, pod: &Value, nodes: &BTreeMap<String, Value>) -> Option<String> {
        let daemon_node = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                           /nodeSelectorTerms/0/matchFields/0/values/0";
        if let Some(node) = pod.pointer(daemon_node).and_then(Value::as_str) {
            return Some(node.into());
        }
        let matching: Vec<_> = nodes.values().filter(|node| matches(namespace, pod, node)).collect();
        let stateful = pod::owner(pod)["kind"] == "StatefulSet";
        let wanted = match &self.behaviour.placement {
            Placement::Zone(zone) => Some(zone.as_str()),
            Placement::Sticky if stateful => self.homes.get(pod::name(pod)).map(String::as_str).or_else(|| {
                let zones: BTreeSet<_> = matching.iter().filter_map(|node| zone(node)).collect();
                let ordinal: usize = pod::name(pod).rsplit('-').next()?.parse().ok()?;
                zones.iter().nth(ordinal.checked_rem(zones.len())?).copied()
            }),
            Placement::Sticky | Placement::Spread => None,
        };

        let owner = &pod::owner(pod)["uid"];
        let (mut on_node, mut in_zone) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
        for seat in self.seats.values().filter(|seat| seat.owner == *owner) {
            *on_node.entry(seat.node.as_str()).or_default() += 1;
            *in_zone.entry(nodes.get(&seat.node).and_then(zone)).or_default() += 1;
        }
        let node = matching
            .into_iter()
            .filter(|node| accepts(node, pod) && (wanted.is_none() || zone(node) == wanted))
            .min_by_key(|node| (in_zone.get(&zone(node)).copied(), on_node.get(pod::name(node)).copied()))?;

        if let Some(zone) = zone(node).filter(|_| stateful) {
            self.homes.insert(pod::name(pod).into(), zone.into());
        }
        self.seats.insert(pod::uid(pod).into(), Seat { owner: owner.clone(), node: pod::name(node).into() });
        Some(pod::name(node).into())
    }
}

fn zone(node: &Value) -> Option<&str> {
    node["metadata"]["labels"][ZONE_LABEL].as_str()
}

fn matches(namespace: &str, pod: &Value, node: &Value) -> bool {
    let labels = &node["metadata"]["labels"];
    labels[TENANT_LABEL].as_str().is_none_or(|tenant| tenant == namespace)
        && pod["spec"]["nodeSelector"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

fn accepts(node: &Value, pod: &Value) -> bool {
    let tolerated = |taint: &Value| pod::items(&pod["spec"]["tolerations"]).any(|it| it["key"] == taint["key"]);
    node["spec"]["unschedulable"] != true
        && pod::items(&node["spec"]["taints"]).all(|taint| taint["effect"] == "PreferNoSchedule" || tolerated(taint))
}
