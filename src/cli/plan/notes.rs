//! What will make a drain slow or stall, though every budget lets it finish.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::SignedDuration;

use crate::{
    budget::Age,
    cli::{
        book::pdb_width,
        output::{count, few},
        targets::{Site, Target, zones},
        wave::{Books, is_up},
    },
};

/// cluster-autoscaler's default `--max-pod-eviction-time`.
const AUTOSCALER_PATIENCE: SignedDuration = SignedDuration::from_mins(2);

pub fn all(site: &Site, targets: &[Target], books: &Books) -> Vec<String> {
    let up: Vec<_> = targets.iter().filter(|target| is_up(target)).collect();
    let partial =
        site.session.namespace.iter().map(|name| format!("Only the pods of namespace {name} are considered."));
    let notes = [budgets(&up, books), autoscaler(&up, books), emptied_zones(site, &up), partial.collect()];
    notes.concat()
}

/// Leftover PDBs, and settle times.
fn budgets(up: &[&Target], books: &Books) -> Vec<String> {
    let (mut pairs, mut zdbs) = (BTreeMap::new(), BTreeMap::new());
    for target in up {
        for (tracked, zone) in &target.subject.budgets {
            zdbs.entry((&target.namespace, tracked.name())).or_insert((tracked, BTreeSet::new())).1.insert(zone);
            for pdb in &target.subject.pdbs {
                pairs.entry((&target.namespace, tracked.name(), &pdb.name, zone)).or_insert((tracked, pdb, 0)).2 += 1;
            }
        }
    }
    let narrowed = pairs.iter().filter(|(_, (_, pdb, pods))| *pods > pdb_width(pdb));
    let mut notes: Vec<_> = narrowed
        .filter_map(|((namespace, ..), (zdb, pdb, _))| {
            Some(format!("In {namespace}, {}", books[zdb.uid()].throttled_by(pdb)?))
        })
        .collect();
    notes.dedup();
    for ((namespace, name), (tracked, zones)) in zdbs {
        let zdb = tracked.zdb();
        if zones.len() > 1 && zdb.settle_time.is_positive() && !zdb.dry_run {
            notes.push(format!("In {namespace}, zdb/{name} waits {} between zones to settle.", Age(zdb.settle_time)));
        }
    }
    notes
}

/// Nodes on which a pod waits for others to stop for longer than cluster-autoscaler would go on asking.
fn autoscaler(up: &[&Target], books: &Books) -> Vec<String> {
    let mut graces = BTreeMap::<_, BTreeMap<_, Vec<u32>>>::new();
    for target in up {
        let pdbs = target.subject.pdbs.iter().map(|pdb| (pdb_width(pdb), "pdb", pdb.name.as_str()));
        let zdbs = target.subject.budgets.iter().map(|(tracked, _)| &books[tracked.uid()]);
        let zdbs = zdbs.filter(|book| !book.zdb().dry_run).map(|book| (book.standing.max, "zdb", &*book.zdb().name));
        if let Some(narrowest) = pdbs.chain(zdbs).min().filter(|(width, ..)| *width > 0) {
            let nodes = graces.entry((&target.namespace, narrowest)).or_default();
            nodes.entry(&target.node).or_default().push(target.traits.grace_seconds);
        }
    }
    let note = |((namespace, (width, kind, name)), nodes): (_, BTreeMap<_, Vec<u32>>)| {
        let wait = |graces: &Vec<u32>| {
            let rounds_before_last = (graces.len() as i64 - 1) / i64::from(width);
            SignedDuration::from_secs(rounds_before_last * i64::from(graces.iter().copied().max().unwrap_or(0)))
        };
        let slow: Vec<_> = nodes.iter().filter(|(_, graces)| wait(graces) >= AUTOSCALER_PATIENCE).collect();
        let longest = slow.iter().map(|(_, graces)| wait(graces)).max()?;
        Some(format!(
            "cluster-autoscaler may fail to drain {}. In {namespace}, {kind}/{name} lets {} go at a time, so the last \
             can wait {} for the others' grace periods, and --max-pod-eviction-time is 2m by default.",
            few(slow.iter().map(|(node, _)| node)),
            count(width as usize, "pod"),
            Age(longest),
        ))
    };
    graces.into_iter().filter_map(note).collect()
}

/// A volume usually ties its pod to one zone, where the replacement then needs a node.
fn emptied_zones(site: &Site, up: &[&Target]) -> Vec<String> {
    let all = zones(&site.session);
    let kept: BTreeSet<_> =
        all.iter().filter(|(node, _)| !site.nodes.contains_key(*node)).map(|(_, zone)| zone).collect();
    let stranded = up.iter().filter(|target| target.traits.has_claim && !kept.contains(&target.zone));
    let zones: BTreeSet<_> = stranded.filter_map(|target| target.zone.as_ref()).collect();
    let note =
        |zone| format!("No node is left in zone {zone}. Pods whose volumes are there need a new one to start on.");
    zones.into_iter().map(note).collect()
}
