use futures_util::FutureExt;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use proptest::{collection, prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::{
    api::zdb::ZdbStatus,
    budget::{Expects, Phase, Pod},
    view::{UNREAD, families::PodState, informer::Key, labels::Selector, owners::OwnerState},
};

const NS: &str = "shop";
const ZONE: &str = crate::api::zdb::ZONE_LABEL;

/// `Kind/name`, whose UID is its name.
fn id(owner: &str) -> OwnerRef {
    let (kind, name) = owner.split_once('/').unwrap();
    let api_version = if kind == "CloneSet" { "apps.kruise.io/v1alpha1" } else { "apps/v1" };
    OwnerRef { api_version: api_version.into(), kind: kind.into(), name: name.into(), uid: name.into() }
}

fn key(name: &str) -> Key {
    Key { namespace: NS.into(), name: name.into(), uid: name.into(), ..<_>::default() }
}

fn pod(name: &str, app: &str, owner: Option<&str>) -> PodObject {
    let pod = Pod {
        name: name.into(),
        uid: name.into(),
        version: 1,
        node: Some("n1".into()),
        owner: owner.map(|owner| id(owner).into()),
        revision: Some(Arc::new("r1".into())),
        phase: Phase::Running,
        ready: true,
        terminating: false,
        updating: false,
        restarts: 0,
        created: Timestamp::UNIX_EPOCH,
        since: Timestamp::UNIX_EPOCH,
    };
    PodObject { namespace: NS.into(), pod, labels: [("app", app)].into_iter().collect() }
}

fn zdb(name: &str, app: &str) -> Zdb {
    let meta =
        ObjectMeta { namespace: Some(NS.into()), name: Some(name.into()), uid: Some(name.into()), ..<_>::default() };
    let spec = serde_json::from_value(json!({"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1}));
    Zdb::new(meta, spec.unwrap(), <_>::default())
}

fn naming(zdb: Zdb, owner: Option<&str>) -> Zdb {
    Zdb { status: ZdbStatus { owners: owner.into_iter().map(id).collect(), ..<_>::default() }, ..zdb }
}

impl Cache {
    fn put_pod(&self, object: PodObject) {
        self.on_pod(Event::Apply(object, 1));
    }

    fn put_zdb(&self, zdb: Zdb) -> Arc<Tracked> {
        self.on_zdb(Event::Apply(zdb.clone(), 1));
        self.budget(NS, &zdb.name).unwrap()
    }

    fn put_owner(&self, owner: &str, app: Option<&str>, parent: Option<&str>) {
        let template = app.map(|app| [("app", app)].into_iter().collect());
        let state = OwnerState::new(id(owner), Expects::Count(3), template);
        let state = OwnerState { parent: parent.map(|parent| id(parent).into()), ..state };
        self.on_owner(kind_of(&id(owner)).unwrap(), Event::Apply(OwnerObject { namespace: NS.into(), state }, 1));
    }

    fn put_node(&self, name: &str, zone: &str) {
        self.on_node(Event::Apply(NodeObject { name: name.into(), labels: [(ZONE, zone)].into_iter().collect() }, 1));
    }

    /// One line for each workload. An uncovered pod is in brackets.
    fn lines(&self, zdb: &Zdb) -> Vec<String> {
        let line = |workload: &crate::budget::Workload| {
            let owner = workload.owner.as_ref().map_or("-".into(), |owner| format!("{} {:?}", owner.id, owner.expects));
            workload.pods.iter().fold(owner, |line, member| match member.covered {
                true => format!("{line} {}", member.pod.name),
                false => format!("{line} ({})", member.pod.name),
            })
        };
        self.scope(zdb).workloads.iter().map(line).collect()
    }

    fn zone_of(&self, pod: &str) -> Option<String> {
        self.subject(NS, pod).unwrap().budgets[0].1.as_ref().map(ToString::to_string)
    }
}

fn was_marked(budget: &Tracked) -> bool {
    budget.changed().now_or_never().is_some()
}

#[test]
fn a_scope_holds_whole_owners_but_only_covered_loose_pods() {
    let cache = Cache::default();
    cache.put_owner("Deployment/web", Some("other"), None);
    cache.put_owner("ReplicaSet/web-1", None, Some("Deployment/web"));
    cache.put_owner("ReplicaSet/web-2", None, Some("Deployment/web"));
    cache.put_owner("StatefulSet/empty", Some("web"), None);
    cache.put_owner("StatefulSet/foreign", Some("other"), None);
    cache.put_pod(pod("a", "web", Some("ReplicaSet/web-1")));
    cache.put_pod(pod("b", "other", Some("ReplicaSet/web-2")));
    cache.put_pod(pod("c", "web", None));
    cache.put_pod(pod("d", "other", None));
    cache.put_pod(pod("e", "web", Some("DaemonSet/gone")));
    let lines = ["- c", "daemonset/gone Nothing e", "deployment/web Count(3) a (b)", "statefulset/empty Count(3)"];
    assert_eq!(cache.lines(&zdb("web", "web")), lines, "before it is tracked");
    assert_eq!(cache.lines(&cache.put_zdb(zdb("web", "web")).zdb()), lines);
}

#[test]
fn the_owners_in_scope_are_those_that_the_given_status_names() {
    let cache = Cache::default();
    cache.put_zdb(naming(zdb("web", "web"), Some("Job/old")));
    let newer = naming(zdb("web", "web"), Some("Job/new"));
    assert_eq!(cache.lines(&newer), [format!("job/new Unreadable({UNREAD:?})")]);
}

#[test]
fn an_optional_kind_is_polled_until_it_is_watched() {
    let cache = Cache::default();
    let budget = cache.put_zdb(zdb("web", "web"));
    cache.put_pod(pod("a", "web", Some("CloneSet/web")));
    let polled = || cache.scope(&budget.zdb()).workloads[0].owner.as_ref().unwrap().polled;
    for (health, expected) in [(Health::Absent, true), (Health::Live, false), (Health::Absent, true)] {
        was_marked(&budget);
        cache.on_owner(kind_of(&id("CloneSet/web")).unwrap(), Event::Health(health));
        assert_eq!((polled(), was_marked(&budget)), (expected, true));
    }
}

#[test]
fn an_event_marks_only_the_budgets_that_it_concerns() {
    let cache = Cache::default();
    let budgets = [cache.put_zdb(zdb("web", "web")), cache.put_zdb(zdb("db", "db"))];
    let marks = || budgets.each_ref().map(|budget| was_marked(budget));
    assert_eq!(marks(), [true, true]);
    let mut object = pod("a", "web", Some("StatefulSet/web"));
    cache.put_pod(object.clone());
    assert_eq!(marks(), [true, false]);
    object.pod.version = 2;
    cache.put_pod(object);
    assert_eq!((marks(), cache.subject(NS, "a").unwrap().pod.version), ([false, false], 2));
    cache.put_node("n1", "a");
    assert_eq!(marks(), [true, false]);
    cache.put_node("n1", "a");
    cache.put_node("n2", "b");
    assert_eq!(marks(), [false, false]);
}

#[test]
fn a_pod_keeps_its_zone_when_its_node_goes() {
    let cache = Cache::default();
    cache.put_zdb(zdb("web", "web"));
    cache.put_pod(pod("a", "web", None));
    assert_eq!(cache.zone_of("a"), None);
    cache.put_node("n1", "eu-1a");
    cache.on_node(Event::Delete(key("n1")));
    cache.on_node(Event::Sweep(2));
    cache.on_pod(Event::Apply(pod("a", "web", None), 2));
    cache.on_pod(Event::Sweep(2));
    assert_eq!(cache.zone_of("a").unwrap(), "eu-1a");
}

#[test]
fn a_node_is_under_repair_while_any_check_remediates_it() {
    let cache = Cache::default();
    cache.put_pod(pod("a", "web", None));
    let report = |check: &str, status: serde_json::Value| {
        let object = json!({"metadata": {"name": check}, "status": status}).to_string();
        cache.on_repairs(Event::Apply(Repairs::decode(object.into()).unwrap(), 1));
        cache.subject(NS, "a").unwrap().repairing
    };
    assert!(!report("one", json!({"unhealthyNodes": [{"name": "n1"}]})));
    assert!(report("one", json!({"unhealthyNodes": [{"name": "n1", "remediations": [{}]}]})));
    assert!(report("two", json!({"inFlightRemediations": {"n1": "2030-01-01T00:00:00Z"}})));
    assert!(report("one", json!(null)));
    assert!(!report("two", json!({})));
}

#[test]
fn a_subject_lists_its_budgets_in_name_order() {
    let cache = Cache::default();
    for name in ["b", "c", "a"] {
        cache.put_zdb(zdb(name, "web"));
        let pdb = Pdb { name: name.into(), ..<_>::default() };
        let selector = Selector::new((name != "c").then(<_>::default).as_ref());
        cache.on_pdb(Event::Apply(PdbObject { namespace: NS.into(), pdb, selector }, 1));
    }
    cache.put_pod(pod("a", "web", None));
    let subject = cache.subject(NS, "a").unwrap();
    assert_eq!(subject.budgets.iter().map(|(budget, _)| budget.name()).collect::<String>(), "abc");
    assert_eq!(subject.pdbs.iter().map(|pdb| &*pdb.name).collect::<String>(), "ab");
}

#[test]
fn a_budget_can_select_a_pod_by_the_label_that_repeats_its_name() {
    const NAME: &str = "statefulset.kubernetes.io/pod-name";
    let cache = Cache::default();
    for name in ["a", "b"] {
        cache.put_pod(PodObject { labels: [(NAME, name)].into_iter().collect(), ..pod(name, "", None) });
    }
    let selector = serde_json::from_value(json!({"matchLabels": {NAME: "a"}})).unwrap();
    let budget = cache.put_zdb(Zdb { selector, ..zdb("web", "") });
    assert_eq!(cache.lines(&budget.zdb()), ["- a"]);
    assert_eq!(["a", "b"].map(|name| cache.subject(NS, name).unwrap().budgets.len()), [1, 0]);
}

#[test]
fn a_budget_made_again_under_its_name_is_a_new_budget() {
    let cache = Cache::default();
    let first = cache.put_zdb(zdb("web", "web"));
    let mut new = cache.new_budgets();
    cache.put_zdb(zdb("web", "db"));
    assert!(!first.is_gone());
    cache.put_zdb(Zdb { uid: "again".into(), ..zdb("web", "web") });
    assert!(first.is_gone());
    let uids: Vec<_> = std::iter::from_fn(|| new.try_recv().ok()).map(|budget| budget.uid().to_string()).collect();
    assert_eq!(uids, ["web", "again"]);
}

#[test]
fn a_pod_stays_small_and_shares_its_owner_node_and_revision() {
    assert!(size_of::<PodState>() <= 40, "{}", size_of::<PodState>());
    let cache = Cache::default();
    let [a, b] = ["a", "b"].map(|name| {
        cache.put_pod(pod(name, "web", Some("StatefulSet/web")));
        cache.subject(NS, name).unwrap().pod
    });
    assert!(Arc::ptr_eq(a.owner.as_ref().unwrap(), b.owner.as_ref().unwrap()));
    assert!(Arc::ptr_eq(a.revision.as_ref().unwrap(), b.revision.as_ref().unwrap()));
    assert!(Arc::ptr_eq(a.node.as_ref().unwrap(), b.node.as_ref().unwrap()));
}

const APPS: [&str; 2] = ["web", "db"];
const OWNERS: [Option<&str>; 5] =
    [None, Some("ReplicaSet/r1"), Some("ReplicaSet/r2"), Some("StatefulSet/s"), Some("Deployment/d")];

/// Each number picks from the list above, or a name.
#[derive(Clone, Copy, Debug)]
struct Step {
    action: u8,
    name: u8,
    app: usize,
    owner: usize,
}

impl Step {
    fn run(self, cache: &Cache) {
        let (name, app, owner) = (self.name.to_string(), APPS[self.app], OWNERS[self.owner]);
        match (self.action, owner) {
            (0..3, _) => cache.put_pod(pod(&name, app, owner)),
            (3, _) => cache.on_pod(Event::Delete(key(&name))),
            (4 | 5, _) => drop(cache.put_zdb(naming(zdb(&name, app), owner))),
            (6, _) => cache.on_zdb(Event::Delete(key(&name))),
            (7, Some(owner)) => cache.on_owner(kind_of(&id(owner)).unwrap(), Event::Delete(key(&id(owner).name))),
            (8 | 9, Some(owner)) if owner.starts_with("ReplicaSet") => cache.put_owner(owner, None, OWNERS[4]),
            (_, Some(owner)) => cache.put_owner(owner, Some(app), None),
            (_, None) => cache.put_node("n1", app),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

    #[test]
    fn the_index_agrees_with_a_scan_marks_each_change_and_leaks_nothing(
        steps in collection::vec((0..11u8, 0..3u8, 0..APPS.len(), 0..OWNERS.len()), 0..60),
    ) {
        let cache = Cache::default();
        for (action, name, app, owner) in steps {
            let before: Vec<_> = cache.budgets().into_iter().map(|b| (cache.scope(&b.zdb()), b)).collect();
            for (_, budget) in &before {
                was_marked(budget);
            }
            Step { action, name, app, owner }.run(&cache);
            for (before, budget) in before {
                let scope = cache.scope(&budget.zdb());
                let untracked = Zdb { name: "untracked".into(), ..Zdb::clone(&budget.zdb()) };
                prop_assert_eq!(&scope, &cache.scope(&untracked));
                prop_assert!(scope == before || was_marked(&budget));
            }
        }
        cache.on_pod(Event::Sweep(2));
        cache.on_zdb(Event::Sweep(2));
        cache.on_node(Event::Sweep(2));
        (0..KINDS.len()).for_each(|kind| cache.on_owner(kind, Event::Sweep(2)));
        prop_assert!(cache.namespaces.is_empty() && cache.nodes.lock().is_empty());
    }
}
