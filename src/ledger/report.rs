//! The part of a budget's status that follows from its counts.
//!
//! It holds no ages, so an idle cluster causes no writes.

use foldhash::HashSet;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};

use crate::{
    api::zdb::{FORMAT, PerZone, ZdbStatus, whole_seconds},
    budget::{Expects, Scope, Standing, ZoneCount},
};

/// The status that `standing` was counted from, with its counts filled in.
pub(super) fn render(standing: &Standing, scope: &Scope, now: Timestamp) -> ZdbStatus {
    let zdb = &standing.zdb;
    let per_zone = |count: &dyn Fn(&ZoneCount) -> u32| {
        PerZone(standing.zones.iter().map(|zone| ((*zone.zone).into(), count(zone) as i32)).collect())
    };
    let staying: HashSet<_> = scope
        .members()
        .map(|m| &m.pod)
        .filter(|pod| standing.is_granted(&pod.uid) && !pod.is_leaving())
        .map(|pod| &pod.uid)
        .collect();
    let unconfirmed = zdb.status.grants.iter().filter(|grant| staying.contains(&grant.uid));
    // An owner is remembered while it has a covered pod, or no pod at all.
    let concerned = scope.workloads.iter().filter(|w| w.pods.is_empty() || w.pods.iter().any(|member| member.covered));
    let polled = concerned.filter_map(|workload| workload.owner.as_ref()).filter(|owner| owner.polled);
    ZdbStatus {
        format: Some(FORMAT),
        observed_generation: Some(zdb.generation),
        disrupted_pods: unconfirmed.map(|grant| (grant.pod.clone(), whole_seconds(grant.at.0))).collect(),
        disruptions_allowed: per_zone(&|zone| standing.allowed(zone, now)),
        current_healthy: per_zone(&|zone| zone.available),
        current_unhealthy: per_zone(&|zone| zone.down.len() as u32),
        desired_healthy: per_zone(&|zone| standing.desired(zone)),
        expected_pods: per_zone(&ZoneCount::expected),
        missing_pods: (standing.missing > 0).then(|| standing.missing.try_into().unwrap_or(i32::MAX)),
        grants: zdb.status.grants.clone(),
        issued: zdb.status.issued,
        turn: zdb.status.turn.clone(),
        waiting: zdb.status.waiting.clone(),
        waivers: zdb.waivers_at(now).cloned().collect(),
        owners: polled
            .filter(|owner| match owner.expects {
                Expects::Count(_) | Expects::Ordinals(_) => true,
                Expects::Unreadable(_) => zdb.status.owners.contains(&owner.id),
                Expects::NoScale | Expects::Nothing => false,
            })
            .map(|owner| owner.id.clone())
            .collect(),
        conditions: conditions(standing, now),
    }
}

fn conditions(standing: &Standing, now: Timestamp) -> Vec<Condition> {
    let zdb = &standing.zdb;
    let names =
        |zones: &mut dyn Iterator<Item = &ZoneCount>| zones.map(|z| &*z.zone).take(10).collect::<Vec<_>>().join(", ");
    let disrupted = names(&mut standing.disrupted());
    let open = names(&mut standing.zones.iter().filter(|zone| standing.allowed(zone, now) > 0));
    let valid = match &standing.fault {
        Some(fault) => (false, "Invalid", fault.clone()),
        None => (true, "Valid", format!("maxUnavailable is {} of {} pods", standing.max, standing.expected)),
    };
    let healthy = match standing.disrupted().count() {
        _ if standing.fault.is_some() => valid.clone(),
        0 if standing.missing == 0 => (true, "AllAvailable", "no pod is down".into()),
        _ if standing.missing > 0 => (false, "PodsMissing", format!("down in no known zone: {}", standing.missing)),
        1 => (false, "ZoneDisrupted", format!("pods are down in {disrupted}")),
        _ => (false, "ZonesDisrupted", format!("pods are down in {disrupted}")),
    };
    let allowed = match open.is_empty() {
        true => (false, "AllZonesClosed", "no zone may lose a pod".into()),
        false => (true, "ZoneOpen", format!("open: {open}")),
    };
    let condition = |(kind, (holds, reason, message)): (&str, (bool, &str, String))| {
        let status = if holds { "True" } else { "False" };
        let unchanged = zdb.status.conditions.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: Some(zdb.generation),
            last_transition_time: unchanged.map_or_else(|| whole_seconds(now), |old| old.last_transition_time.clone()),
        }
    };
    [("Valid", valid), ("Healthy", healthy), ("DisruptionAllowed", allowed)].map(condition).into()
}
