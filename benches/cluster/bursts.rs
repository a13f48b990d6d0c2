//! Saying yes to many evictions at once. A time runs from the first request to the last reply.
//!
//! Connections are open and the caller's rights are known beforehand. Evicted pods stay terminating until the clock
//! has stopped, and all are back before the next round.

use std::time::Duration;

use futures_util::future::join_all;
use harness::{Client, Namespace, Placement, Stage::Termination, eventually, manifests, pod};

use crate::{
    load::Load,
    measure::{in_turns, timed},
    nginx,
    row::{Row, Target, Unit},
    stages::Stages,
};

/// Evicts `pods`, spread over the `callers`, and returns when each reply came. A caller whose eviction fails asks again.
async fn burst(ns: &Namespace, callers: &[Client], pods: &[String]) -> Vec<Duration> {
    ns.hold(Termination);
    for caller in callers {
        eventually("the budget is open", async || caller.dry_evict(&ns.name, &pods[0]).await.code == 201).await;
    }
    let evict = |(pod, caller): (&String, &Client)| {
        let (ns, pod, caller) = (ns.name.clone(), pod.clone(), caller.clone());
        timed(async move { while !is_evicted(&caller, &ns, &pod).await {} })
    };
    let replies = join_all(pods.iter().zip(callers.iter().cycle()).map(evict)).await;
    ns.release(Termination);
    replies.into_iter().map(|(time, ())| time).collect()
}

async fn await_disruption_controller(ns: &Namespace) {
    eventually("the disruption controller has seen the pods go", async || {
        pod::items(&ns.get("pdb").await["items"]).all(|pdb| pdb["status"]["disruptedPods"].is_null())
    })
    .await;
}

/// The apiserver can run out of retries on a PDB. Any other failure ends the case.
async fn is_evicted(caller: &Client, namespace: &str, pod: &str) -> bool {
    let reply = caller.evict(namespace, pod).await;
    assert!(reply.code == 201 || reply.message().contains("the object has been modified"), "{reply}");
    reply.code == 201
}

/// An app that is evicted from in rounds.
struct App<'a> {
    ns: &'a Namespace,
    name: &'a str,
    pods: usize,
    /// The path of its budget.
    budget: Option<String>,
}

impl<'a> App<'a> {
    async fn run(ns: &'a Namespace, name: &'a str, pods: usize) -> Self {
        // The StatefulSet controller takes minutes over thousands of pods.
        let workload = if pods > 500 { manifests::replicaset } else { manifests::statefulset };
        ns.run(workload(name, pods as u32)).await;
        Self { ns, name, pods, budget: None }
    }

    async fn under(self, kind: &str, max_unavailable: usize) -> Self {
        let budget = if kind == "pdb" { manifests::pdb } else { manifests::zdb };
        self.ns.budget(budget(self.name, max_unavailable)).await;
        Self { budget: Some(format!("{kind}/{}", self.name)), ..self }
    }

    /// Once all its pods are back and its budget knows it, `count` of those in zone a.
    async fn victims(&self, count: usize) -> Vec<String> {
        self.ns.await_available(self.name, self.pods).await;
        eventually("the evicted pods are gone", async || {
            !self.ns.pods(self.name).await.iter().any(pod::is_terminating)
        })
        .await;
        if let Some(budget) = &self.budget {
            eventually("the budget is at rest", async || {
                let status = self.ns.get(budget).await["status"].take();
                let spent =
                    ["grants", "disruptedPods"].iter().any(|list| status[list].to_string().len() > "null".len());
                !spent && status["currentHealthy"].as_u64().is_none_or(|healthy| healthy == self.pods as u64)
            })
            .await;
        }
        // The controllers' last writes about the round before.
        tokio::time::sleep(Duration::from_millis(300)).await;
        self.ns.pods_in(self.name, "a").await[..count].to_vec()
    }

    async fn burst(&self, callers: &[Client], count: usize) -> Duration {
        let time = burst(self.ns, callers, &self.victims(count).await).await.into_iter().max().unwrap();
        self.victims(0).await;
        time
    }
}

/// Enough connections for `requests` at once: the apiserver allows 100 on each.
fn connections(caller: &Client, requests: usize) -> Vec<Client> {
    (0..requests.div_ceil(100)).map(|_| caller.with_http2()).collect()
}

/// The sides differ by less than one eviction does from the next, so it takes many. nginx shows what any hop costs.
pub async fn one_under_a_pdb(stages: &mut Stages) -> Vec<Row> {
    const ROUNDS: usize = 151;
    let stage = stages.small().await;
    let ns = stage.namespace("pdb-one").await;
    ns.behave(|it| it.placement = Placement::Zone("a".into()));
    let (_nginx, nginx_url) = nginx::start(stage).await;
    let [through, direct] = stage.callers();
    let callers = [through, direct.clone(), direct.at(&nginx_url).with_http2()];
    let count = ROUNDS * callers.len();
    let mut pods = App::run(&ns, "web", count).await.under("pdb", count).await.victims(count).await.into_iter();
    ns.hold(Termination);
    let [through, direct, nginx] = in_turns(ROUNDS, &callers, async |caller| {
        let pod = pods.next().expect("a pod for each turn");
        await_disruption_controller(&ns).await;
        eventually("the budget is open", async || caller.dry_evict(&ns.name, &pod).await.code == 201).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        let (time, evicted) = timed(is_evicted(caller, &ns.name, &pod)).await;
        assert!(evicted, "nothing competes for the PDB");
        time
    })
    .await;
    let floor = format!("through nginx it takes {}", Unit::Seconds.show(nginx.as_secs_f64()));
    vec![Row::time("1 eviction, one PDB", through).note(floor).against("direct", direct).target(Target::Within(1.0))]
}

pub async fn under_a_pdb(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.small().await;
    let mut rows = Vec::new();
    for (count, rounds) in [(10, 3), (60, 5), (200, 1)] {
        let ns = stage.namespace("pdb-burst").await;
        ns.behave(|it| it.placement = Placement::Zone("a".into()));
        let app = App::run(&ns, "web", count + 10).await.under("pdb", count).await;
        let callers = stage.callers().map(|caller| connections(&caller, count));
        let [through, direct] = in_turns(rounds, &callers, async |callers| app.burst(callers, count).await).await;
        let work = format!("{count} evictions at once, one PDB");
        let target = if count == 60 { Target::Better(4.0) } else { Target::Within(1.0) };
        rows.push(Row::time(work, through).against("direct", direct).target(target));
    }
    rows
}

pub async fn under_a_zdb(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.small().await;
    let ns = stage.namespace("zdb-burst").await;
    let (zoned, free) = (App::run(&ns, "zoned", 180).await.under("zdb", 60).await, App::run(&ns, "free", 180).await);
    let [through, direct] = stage.callers();
    let sides = [(&zoned, vec![through.clone()]), (&free, vec![direct])];
    let [one, unguarded] = in_turns(7, &sides, async |(app, callers)| app.burst(callers, 60).await).await;

    let replica = async || stage.cluster.zonegate(&stage.binary).start().await;
    let replicas = [replica().await, replica().await];
    let callers: Vec<_> = replicas.iter().map(|it| it.client("alice").with_http2()).chain([through]).collect();
    let [three] = in_turns(5, &[callers], async |callers| zoned.burst(callers, 60).await).await;
    vec![
        Row::time("60 evictions at once, one ZDB", one)
            .against("direct, no budget", unguarded)
            .target(Target::Within(1.5)),
        Row::time("60 evictions at once, one ZDB, over three replicas", three).against("one replica", one),
    ]
}

/// As `admin`, whom the apiserver's priority and fairness does not turn away at this number.
pub async fn mostly_unprotected(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.small().await;
    let ns = stage.namespace("mixed-burst").await;
    ns.behave(|it| it.placement = Placement::Zone("a".into()));
    let (zoned, free) = (App::run(&ns, "zoned", 200).await.under("zdb", 200).await, App::run(&ns, "free", 1800).await);
    let callers = [stage.gate.admin(), stage.cluster.admin()].map(|caller| connections(caller, 2000));
    let [through, direct] = in_turns(3, &callers, async |callers| {
        let mut pods = [zoned.victims(200).await, free.victims(1800).await].concat();
        fastrand::Rng::with_seed(1).shuffle(&mut pods);
        burst(&ns, callers, &pods).await.into_iter().max().unwrap()
    })
    .await;
    free.victims(0).await;
    vec![Row::time("2,000 evictions at once, 90% unprotected", through).against("direct, no budget", direct)]
}

pub async fn under_a_big_budget(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.small().await;
    let ns = stage.namespace("big-budget").await;
    let apps = [
        App::run(&ns, "big", 3000).await.under("zdb", 60).await,
        App::run(&ns, "usual", 300).await.under("zdb", 60).await,
    ];
    let [through, _] = stage.callers();
    let [big, usual] = in_turns(3, &apps, async |app| app.burst(std::slice::from_ref(&through), 60).await).await;
    let burst = Row::time("60 evictions at once, 3,000-pod ZDB", big).against("300-pod ZDB", usual);

    let refusal = async |app: &App<'_>| {
        ns.set_ready(&ns.pods_in(app.name, "a").await[0], false).await;
        Load::refusal(&through, &ns, &ns.pods_in(app.name, "b").await[0], &format!("zdb/{}", app.name)).await
    };
    let loads = [refusal(&apps[0]).await, refusal(&apps[1]).await];
    let [big, usual] = in_turns(3, &loads, async |load| load.rate(50_000).await).await;
    vec![burst, Row::new("Refusals a second, 3,000-pod ZDB", Unit::PerSecond, big).against("300-pod ZDB", usual)]
}
