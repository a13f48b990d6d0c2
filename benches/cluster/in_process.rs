//! One decision and one pod event with no network, by criterion, in a full-size cluster and in a hundredth of it.
//!
//! The gate, the ledger and the view are the real ones. The apiserver lists nothing, and the view is filled by hand.
//! At either size the work goes round 1,000 pods that are spread over all budgets.

use std::{array, fs, hint::black_box, sync::Arc, time::Duration};

use bytes::Bytes;
use criterion::Criterion;
use futures_util::{FutureExt, StreamExt, stream};
use harness::{ZONE_LABEL, ZONES, json, manifests, scratch_dir};
use http::{Request, Response, header::ACCEPT};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::jiff::Timestamp;
use zonegate::{
    api::{names::OwnerRef, zdb::Action},
    budget::{Expects, PdbVerdict, Phase, Pod, StoredZdb, judge_pdbs},
    events::Events,
    gate::{Ask, Cause, Door, Gate, Order, Outcome},
    ledger::Ledger,
    metrics::Metrics,
    view::{
        View,
        informer::Event,
        objects::{NodeObject, PodObject},
        owners::{KINDS, OwnerObject, OwnerState},
    },
};

use crate::{
    fleet::{self, LARGEST, PODS_PER_APP},
    measure::median,
    row::{Row, Target},
    stages::Stages,
};

const SAMPLE: usize = 1_000;
const ROUNDS: usize = 5;

/// Answers each list with nothing, and keeps each watch open.
async fn empty_apiserver<B>(
    request: Request<B>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = !>>, !> {
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    let is_json = request.headers().get(ACCEPT).is_none_or(|it| it == "application/json");
    let list =
        Bytes::from(if is_json { r#"{"metadata": {"resourceVersion": "1"}}"# } else { "k8s\0\x0a\0\x12\x02\x0a\0" });
    let list = stream::once(async { Ok(Frame::data(list)) });
    Ok(Response::new(StreamBody::new(if is_watch { stream::pending().boxed() } else { list.boxed() })))
}

/// No request gets as far as this door.
struct Shut;

impl Door for Shut {
    type Reply = ();
    const PINS: bool = true;

    async fn caller(&self) -> String {
        unreachable!("a refusal needs no name")
    }

    async fn send(&self, _: Order) -> Outcome<()> {
        unreachable!("a refusal sends nothing")
    }
}

fn owner(app: usize) -> OwnerRef {
    let (name, uid) = (fleet::app(app), format!("{app:036}").into());
    OwnerRef { api_version: "apps/v1".into(), kind: "StatefulSet".into(), name, uid }
}

/// An app's first pod, in zone a, is ill.
fn pod(app: usize, ordinal: usize, nodes: usize) -> PodObject {
    let (name, number) = (format!("{}-{ordinal}", fleet::app(app)), app * PODS_PER_APP + ordinal);
    let labels = [("app", &*fleet::app(app)), ("statefulset.kubernetes.io/pod-name", &name)].into_iter().collect();
    let pod = Pod {
        name: name.into(),
        uid: format!("pod-{number:032}").into(),
        version: 1,
        node: Some(fleet::node(number % (nodes - nodes % ZONES.len())).into()),
        owner: Some(owner(app).into()),
        revision: None,
        phase: Phase::Running,
        ready: ordinal > 0,
        terminating: false,
        updating: false,
        restarts: 0,
        created: Timestamp::now(),
        since: Timestamp::now(),
    };
    PodObject { namespace: fleet::namespace_of(app).into(), pod, labels }
}

/// As many nodes as apps.
async fn cluster(apps: usize) -> (Arc<View>, Arc<Ledger>, Arc<Gate>) {
    let client = kube::Client::new(tower::service_fn(empty_apiserver), "default");
    let view = View::start(client.clone(), None);
    view.synced().await;
    let kind = KINDS.iter().position(|kind| kind.name == "StatefulSet").unwrap();
    for node in 0..apps {
        let labels = [(ZONE_LABEL, ZONES[node % ZONES.len()])].into_iter().collect();
        view.on_node(Event::Apply(NodeObject { name: fleet::node(node).into(), labels }, 1));
    }
    for app in 0..apps {
        let (name, namespace) = (fleet::app(app), fleet::namespace_of(app));
        let stored = json!({"metadata": {"namespace": namespace, "uid": name, "resourceVersion": "1"}});
        let zdb: StoredZdb =
            serde_json::from_str(&manifests::merge(manifests::zdb(&name, 10), stored).to_string()).unwrap();
        view.on_zdb(Event::Apply(zdb.into(), 1));
        let expects = Expects::Ordinals(std::iter::once(0..PODS_PER_APP as u32).collect());
        let state = OwnerState::new(owner(app), expects, Some([("app", &*name)].into_iter().collect()));
        view.on_owner(kind, Event::Apply(OwnerObject { namespace: namespace.into(), state }, 1));
        (0..PODS_PER_APP).for_each(|ordinal| view.on_pod(Event::Apply(pod(app, ordinal, apps), 1)));
    }
    let events = Events::start(client.clone());
    let ledger = Ledger::start(client, view.clone(), events.clone());
    (view.clone(), ledger.clone(), Gate::new(view.clone(), ledger.clone(), Metrics::new(view, ledger), events, 0))
}

/// The median times of a decision, a whole refusal and an event, in seconds.
fn measure(apps: usize) -> [f64; 3] {
    // It runs only while the cluster is built, so no task competes with what is measured.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (view, ledger, gate) = runtime.block_on(cluster(apps));
    let _entered = runtime.enter();
    let outside_zone_a: Vec<_> = (0..apps * PODS_PER_APP).filter(|number| number % ZONES.len() > 0).collect();
    let sample = outside_zone_a.iter().step_by(outside_zone_a.len() / SAMPLE);
    let pods: Vec<_> = sample.map(|number| pod(number / PODS_PER_APP, number % PODS_PER_APP, apps)).collect();

    let folder = scratch_dir();
    let criterion = Criterion::default().output_directory(&folder).warm_up_time(Duration::from_millis(500));
    let mut criterion = criterion.measurement_time(Duration::from_secs(1)).nresamples(10_000);
    let names = ["decision", "refusal", "event"].map(|work| format!("{work}-{apps}-budgets"));
    let mut round = pods.iter().cycle();
    criterion.bench_function(&names[0], |bencher| {
        bencher.iter(|| {
            let asked = round.next().unwrap();
            let subject = view.subject(&asked.namespace, &asked.pod.name).unwrap();
            assert_eq!(judge_pdbs(&subject.pod, &subject.pdbs), PdbVerdict::Pass);
            let (budget, zone) = &subject.budgets[0];
            assert!(ledger.book(budget).check(&subject.member(zone.clone()), Action::Evict, Timestamp::now()).is_err());
        });
    });
    criterion.bench_function(&names[1], |bencher| {
        let mut next = || round.next().map(|it| Ask::new(&*it.namespace, &*it.pod.name, Action::Evict)).unwrap();
        bencher.iter(|| {
            let answer = gate.run(next(), Shut).now_or_never().expect("a refusal waits for nothing");
            assert_eq!(black_box(answer).result.unwrap_err().cause, Cause::DisruptionBudget);
        });
    });
    let mut restarts = 0;
    criterion.bench_function(&names[2], |bencher| {
        bencher.iter(|| {
            let mut object = round.next().unwrap().clone();
            restarts += 1;
            (object.pod.restarts, object.pod.version) = (restarts, restarts.into());
            view.on_pod(Event::Apply(object, 1));
        });
    });
    names.map(|name| {
        let estimates: harness::Value =
            fs::read_to_string(folder.join(name).join("new/estimates.json")).unwrap().parse().unwrap();
        estimates["median"]["point_estimate"].as_f64().unwrap() / 1e9
    })
}

pub async fn growth(stages: &mut Stages) -> Vec<Row> {
    stages.clear();
    // The sizes take turns, so that a change in the machine's load falls on both.
    let rounds = tokio::task::spawn_blocking(|| [(); ROUNDS].map(|()| [LARGEST.apps, LARGEST.apps / 100].map(measure)));
    let rounds = rounds.await.unwrap();
    let medians = |size: usize| array::from_fn(|work| median(rounds.iter().map(|round| round[size][work]).collect()));
    let [[decision, refusal, event], [small_decision, small_refusal, small_event]] = array::from_fn(medians);
    let grown = |work, full: f64, small: f64| {
        Row::time(work, full).against("a hundredth of the size", small).target(Target::Within(2.0))
    };
    vec![
        Row::time("One decision in process", decision).target(Target::AtMost(1e-6)),
        grown("One decision in process, 150,000 pods", decision, small_decision),
        grown("The same, with its message and metrics", refusal, small_refusal),
        grown("One pod event in process, 150,000 pods", event, small_event),
    ]
}
