//! Faults in ZDBs and PDBs, alone and together.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use k8s_openapi::{api::policy::v1::PodDisruptionBudget, jiff::Timestamp};
use kube::{Api, ResourceExt, api::ListParams};

use super::{Findings, Kind};
use crate::{
    api::zdb::{Action, Protect, ZONE_LABEL},
    budget::{Amount, Member, Obstacle, Pdb, Pending},
    cli::{
        book::{Book, pdb_width},
        output::{count, few},
        session::{Session, failure},
        targets::zones,
    },
};

pub async fn check(report: &mut Findings, session: &Session, books: &[Book], now: Timestamp) -> Result<()> {
    books.iter().for_each(|book| check_zdb(report, book, now));
    let matched = check_coverage(report, session, books);

    // The view keeps a PDB's numbers, but not the percentage that they came from.
    let api = match &session.namespace {
        Some(namespace) => Api::<PodDisruptionBudget>::namespaced(session.client.clone(), namespace),
        None => Api::all(session.client.clone()),
    };
    for object in api.list(&ListParams::default()).await.map_err(failure).context("cannot list PDBs")? {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let Some(pdb) = session.view.pdb(&namespace, &name) else { continue };
        report.pdbs += 1;
        let finding = match matched.contains(&(namespace.clone(), name)) {
            true => check_pdb(&object, &pdb),
            false => Some((Kind::MatchesNothing, "matches no pod.".into())),
        };
        if let Some((kind, message)) = finding {
            report.add(kind, Some(&namespace), format!("pdb/{} {message}", pdb.name));
        }
    }

    if session.namespace.is_none() && books.iter().any(|book| book.zdb().topology_key == ZONE_LABEL) {
        let bare: Vec<_> =
            zones(session).into_iter().filter(|(_, zone)| zone.is_none()).map(|(node, _)| node).collect();
        if !bare.is_empty() {
            let message =
                format!("No {ZONE_LABEL} label is on {}. A covered pod could not be evicted there.", few(bare));
            report.add(Kind::NoZone, None, message);
        }
    }
    Ok(())
}

fn check_zdb(report: &mut Findings, book: &Book, now: Timestamp) {
    let (standing, zdb) = (&book.standing, book.zdb());
    let mut add = |kind, message: String| report.add(kind, Some(&zdb.namespace), format!("zdb/{} {message}", zdb.name));
    let covered = |member: &&Member| member.covered && !member.pod.is_finished();
    let pods = || book.scope.members().filter(covered);

    if let Some(fault) = &standing.fault {
        add(Kind::Invalid, format!("cannot be evaluated, so it refuses every available pod: {fault}."));
    } else if pods().next().is_none() && standing.expected == 0 {
        add(Kind::MatchesNothing, "matches no pod.".into());
    } else if standing.max == 0 {
        add(Kind::NeverOpens, format!("never allows a disruption: maxUnavailable is {}.", zdb.max_unavailable));
    } else if let Some(surprise) = rounding(zdb.max_unavailable, book.width(), standing.expected) {
        add(Kind::Rounding, surprise);
    }

    let bare: BTreeSet<_> = pods().filter(|it| it.zone.is_none()).filter_map(|it| it.pod.node.as_ref()).collect();
    if !bare.is_empty() {
        add(Kind::NoZone, format!("refuses its pods on {}, for lack of a {} label.", few(bare), zdb.topology_key));
    }
    let unmanaged: Vec<_> = pods().filter(|it| it.pod.owner.is_none()).map(|it| &it.pod.name).collect();
    if !unmanaged.is_empty() {
        add(Kind::Unmanaged, format!("covers pods that nothing will recreate, or wait for: {}.", few(unmanaged)));
    }
    let owners = book.scope.workloads.iter().filter_map(|workload| workload.owner.as_ref());
    let kruise: Vec<_> =
        owners.map(|owner| &owner.id).filter(|id| id.api_version.starts_with("apps.kruise.io/")).collect();
    if !kruise.is_empty() && !zdb.protect.contains(&Protect::InPlaceUpdate) {
        let advice = "Add InPlaceUpdate to spec.protect.";
        add(Kind::InPlaceUnprotected, format!("does not stop Kruise from updating {} in place. {advice}", few(kruise)));
    }

    let mut seen = HashSet::default();
    let stalled = pods().filter(|it| it.is_up() && seen.insert(&it.zone)).find_map(|member| {
        let obstacle = standing.judge(member, Action::Evict, Pending::default(), now).err()?;
        let is_down = matches!(obstacle, Obstacle::OtherZone(_) | Obstacle::Missing | Obstacle::ZoneFull);
        (is_down && standing.remedy(&obstacle, member, now).is_some())
            .then(|| standing.describe(&obstacle, member, now))
    });
    if let Some(message) = stalled {
        report.add(Kind::Stalled, Some(&zdb.namespace), message);
    }
}

fn check_pdb(object: &PodDisruptionBudget, pdb: &Pdb) -> Option<(Kind, String)> {
    let spec = object.spec.as_ref()?;
    let amount = |value: &Option<_>| Amount::try_from(value.as_ref()?).ok();
    let (expected, width) = (pdb.expected.unsigned_abs(), pdb_width(pdb));
    match (&pdb.sync_failure, amount(&spec.min_available)) {
        (Some(why), _) => {
            Some((Kind::Invalid, format!("cannot be evaluated, so it refuses every healthy pod: {why}.")))
        }
        _ if !pdb.processed => None,
        _ if expected == 0 => Some((Kind::NeverOpens, "never allows an eviction: it expects no pods.".into())),
        (_, Some(share @ Amount::Percent(..100))) if width == 0 => Some((
            Kind::NeverOpens,
            format!("never allows an eviction: minAvailable {share} rounds up to all {expected} pods."),
        )),
        _ if width == 0 => {
            let needs = pdb.desired_healthy;
            Some((Kind::NeverOpens, format!("never allows an eviction: it needs {needs} of {expected} pods healthy.")))
        }
        _ => rounding(amount(&spec.max_unavailable)?, width, expected).map(|surprise| (Kind::Rounding, surprise)),
    }
}

/// Says so if a share that would keep a majority does not, once it is rounded up to `pods`.
fn rounding(max_unavailable: Amount, pods: u32, expected: u32) -> Option<String> {
    let Amount::Percent(percent @ ..50) = max_unavailable else { return None };
    (pods > 0 && 2 * pods >= expected).then(|| {
        let left = if pods >= expected { "none" } else { "no majority" };
        let expected = count(expected as usize, "pod");
        format!("lets {pods} of {expected} go, which leaves {left}: maxUnavailable {percent}% rounds up.")
    })
}

/// Looks at the budgets that share pods. Returns the namespace and name of each PDB that has any.
fn check_coverage(report: &mut Findings, session: &Session, books: &[Book]) -> HashSet<(String, String)> {
    let books: HashMap<_, _> = books.iter().map(|book| (&book.zdb().uid, book)).collect();
    let subjects = session.view.subjects(|pod| !pod.is_finished());
    let mut groups = BTreeMap::new();
    for (namespace, subject) in &subjects {
        let pdbs: Vec<_> = subject.pdbs.iter().map(|pdb| pdb.name.as_str()).collect();
        let zdbs: Vec<_> = subject.budgets.iter().map(|(tracked, _)| tracked.name()).collect();
        groups.entry((namespace, pdbs, zdbs)).or_insert((subject, BTreeSet::new())).1.insert(&subject.pod.name);
    }
    let mut matched = HashSet::default();
    for ((namespace, pdbs, zdbs), (subject, pods)) in groups {
        matched.extend(pdbs.iter().map(|pdb| (namespace.to_string(), pdb.to_string())));
        let both =
            |kind, names: &[&str]| names.iter().map(|name| format!("{kind}/{name}")).collect::<Vec<_>>().join(" and ");
        let mut add = |kind, message| report.add(kind, Some(namespace), message);
        if pdbs.len() > 1 {
            let effect = "The apiserver answers their eviction with a 500, so no drain can move them.";
            add(Kind::Overlap, format!("{} cover the same pods: {}. {effect}", both("pdb", &pdbs), few(&pods)));
        }
        if zdbs.len() > 1 {
            let effect = "Each of those needs a grant from all of them at once.";
            add(Kind::Overlap, format!("{} cover the same pods: {}. {effect}", both("zdb", &zdbs), few(&pods)));
        }
        for book in subject.budgets.iter().filter_map(|(tracked, _)| books.get(tracked.uid())) {
            subject.pdbs.iter().filter_map(|pdb| book.throttled_by(pdb)).for_each(|note| add(Kind::LeftoverPdb, note));
        }
    }
    matched
}
