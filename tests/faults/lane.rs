//! One budget, its referee, and drains of all its zones at once, round after round.

use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use harness::manifests::{deployment, on_delete, statefulset, zau};
use harness::{Client, Cluster, Namespace, Referee, Value, ZONES, eventually_within, json, pod};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::balancer::Doors;
use crate::fault::Install;

const APP: &str = "web";
const PODS: usize = 48;
const MAX_UNAVAILABLE: usize = 12;

/// Room for a grant to expire twice over.
const STUCK: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
enum Door {
    /// With no webhook behind it to catch its mistakes.
    Proxy,
    Webhook,
    Both,
}

#[derive(Clone, Copy, PartialEq)]
enum Work {
    QuickDrains,
    KubectlDrains,
    /// Each round also releases a new image, and the drains take only a few pods, which leaves the rollout the rest.
    DrainsAndRollout,
}

pub struct Plan {
    name: &'static str,
    workload: fn(&str, u32) -> Value,
    door: Door,
    work: Work,
}

impl Plan {
    /// The webhook guards every namespace that holds a budget, so a plan without it needs another cluster.
    pub fn get_install(&self) -> Install {
        if self.door == Door::Proxy { Install::ProxyOnly } else { Install::WithWebhook }
    }
}

pub const PLANS: [Plan; 7] = [
    Plan { name: "set-proxy", workload: statefulset, door: Door::Proxy, work: Work::QuickDrains },
    Plan { name: "set-both", workload: statefulset, door: Door::Both, work: Work::QuickDrains },
    Plan { name: "deployment-proxy", workload: deployment, door: Door::Proxy, work: Work::QuickDrains },
    Plan { name: "deployment-webhook", workload: deployment, door: Door::Webhook, work: Work::QuickDrains },
    Plan { name: "set-kubectl", workload: statefulset, door: Door::Proxy, work: Work::KubectlDrains },
    Plan { name: "deployment-kubectl", workload: deployment, door: Door::Both, work: Work::KubectlDrains },
    Plan { name: "set-rollout", workload: on_delete, door: Door::Both, work: Work::DrainsAndRollout },
];

pub struct Lane {
    plan: &'static Plan,
    ns: Namespace,
    referee: Referee,
    clients: Vec<Client>,
    drains: Cell<usize>,
    rollouts: Cell<usize>,
    edits: Cell<usize>,
    /// The referee's count of losses, and when it was first seen.
    progress: Cell<(usize, Instant)>,
}

impl Lane {
    pub async fn prepare(cluster: &Cluster, doors: &Doors, plan: &'static Plan) -> Self {
        let mut ns = cluster.namespace(plan.name).await;
        ns.run((plan.workload)(APP, PODS as u32)).await;
        ns.zdb(APP, MAX_UNAVAILABLE).await;
        if plan.work == Work::DrainsAndRollout {
            ns.apply(zau(APP, json!({"maxUnavailable": MAX_UNAVAILABLE}))).await;
        }
        if plan.get_install() == Install::WithWebhook {
            ns.await_webhook().await;
        }
        let referee = ns.referee(&format!("app={APP}"), MAX_UNAVAILABLE).await;
        // A ReplicaSet whose creates lose their replies, as when the apiserver is killed, makes surplus pods.
        referee.set_replicas(PODS);
        let (proxy, apiserver) = (&doors.proxy.client, &doors.apiserver.client);
        let waiting = proxy.with_header("prefer", "wait=3");
        let clients = match plan.door {
            Door::Proxy => vec![proxy.clone(), waiting],
            Door::Webhook => vec![apiserver.clone()],
            Door::Both => vec![proxy.clone(), waiting, apiserver.clone()],
        };
        ns.admin = apiserver.clone();
        Self {
            plan,
            ns,
            referee,
            clients,
            drains: Cell::new(0),
            rollouts: Cell::new(0),
            edits: Cell::new(0),
            progress: Cell::new((0, Instant::now())),
        }
    }

    /// The referee cannot tell a rollout's deletes from evictions, so a lane with rollouts counts none.
    pub fn evicted(&self) -> usize {
        if self.plan.work == Work::DrainsAndRollout { 0 } else { self.referee.tally().losses }
    }

    /// Whether it may be waiting for a grant to expire.
    pub fn is_stalled(&self) -> bool {
        let losses = self.referee.tally().losses;
        self.progress.update(|seen| if seen.0 == losses { seen } else { (losses, Instant::now()) });
        self.progress.get().1.elapsed() > STUCK / 5
    }

    pub async fn run(&self, mut rng: Rng, enough: &CancellationToken) {
        let mut editor = rng.fork();
        let edits = async {
            while enough.run_until_cancelled(sleep(millis(&mut editor, 4000..16_000))).await.is_some() {
                self.edit_budget(&mut editor).await;
            }
        };
        let rounds = async {
            while !enough.is_cancelled() {
                let round = tokio::time::timeout(STUCK, self.round(&mut rng)).await;
                assert!(round.is_ok(), "{} is stuck: {}", self.ns.name, self.status().await);
            }
        };
        let fouls = async {
            while self.referee.tally().fouls.is_empty() {
                sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! {
            _ = async { tokio::join!(edits, rounds) } => {}
            () = fouls => panic!("{}: {:#?}\n{}", self.ns.name, self.referee.tally().fouls, self.status().await),
        }
    }

    pub async fn finish(self) {
        let closed = async || {
            let status = self.status().await;
            if status["grants"].is_null() { Ok(()) } else { Err(status.to_string()) }
        };
        eventually_within(STUCK, &format!("every grant of {} closes", self.ns.name), closed).await;
        let (drains, edits, tally) = (self.drains.get(), self.edits.get(), self.referee.finish().await);
        let (name, rollouts, pods, turns) = (&self.ns.name, self.rollouts.get(), tally.losses, tally.turns.len());
        println!(
            "{name}: {drains} drains, {rollouts} rollouts, {pods} pods, {turns} turns, {edits} edits of the budget"
        );
        assert!(turns >= ZONES.len());
    }

    pub async fn status(&self) -> Value {
        self.ns.get(&format!("zdb/{APP}")).await["status"].take()
    }

    async fn round(&self, rng: &mut Rng) {
        let (start_delay, stop_delay) = (millis(rng, 0..400), millis(rng, 0..100));
        self.ns.behave(|pods| (pods.start_delay, pods.stop_delay) = (start_delay, stop_delay));
        let pods = self.ns.pods(APP).await;
        let node = rng.usize(..2);
        let drains = join_all(ZONES.map(|zone| {
            let (pods, mut rng) = (&pods, rng.fork());
            async move {
                let pods = pods.iter().filter(|it| self.ns.zone_of(it).is_some_and(|it| it == zone));
                match self.plan.work {
                    Work::QuickDrains => self.quick_drain(pods.collect(), &mut rng).await,
                    Work::KubectlDrains => self.kubectl_drain(&self.ns.node(zone, node), &mut rng).await,
                    Work::DrainsAndRollout => self.quick_drain(pods.take(4).collect(), &mut rng).await,
                }
                self.drains.update(|drains| drains + 1);
            }
        }));
        match self.plan.work {
            Work::DrainsAndRollout => drop(tokio::join!(drains, self.roll_out())),
            _ => drop(drains.await),
        }
        // Sometimes the next round finds a healthy workload, and the zones race for it from a standing start.
        if rng.bool() {
            eventually_within(STUCK, "the pods are back", async || self.referee.down().is_empty()).await;
        }
    }

    async fn roll_out(&self) {
        self.rollouts.update(|rollouts| rollouts + 1);
        let image = format!("example.com/app:release-{}", self.rollouts.get());
        let template = json!({"spec": {"containers": [{"name": "app", "image": image}]}});
        self.ns.patch(&format!("statefulsets/{APP}"), json!({"spec": {"template": template}})).await;
        eventually_within(STUCK / 10 * 9, "the rollout ends", async || {
            sleep(Duration::from_millis(500)).await;
            let pods = self.ns.pods(APP).await;
            let updated = pods.iter().filter(|it| it["spec"]["containers"][0]["image"] == image).count();
            if updated == PODS { Ok(()) } else { Err(self.ns.get(&format!("zau/{APP}")).await["status"].to_string()) }
        })
        .await;
    }

    async fn kubectl_drain(&self, node: &str, rng: &mut Rng) {
        let drain = rng.choice(&self.clients).unwrap().spawn_kubectl(&["drain", node]);
        let status = eventually_within(STUCK, "a drain ends", async || drain.exited().ok_or_else(|| drain.log())).await;
        assert!(status.success(), "the drain of {node} failed:\n{}", drain.log());
        self.ns.cordon(node, false).await;
    }

    /// Like kubectl's, without its waits of seconds. One pod asks for the zone, which keeps refusals few.
    async fn quick_drain(&self, mut pods: Vec<&Value>, rng: &mut Rng) {
        rng.shuffle(&mut pods);
        let Some((first, rest)) = pods.split_first() else { return };
        self.evict(first, rng.fork()).await;
        join_all(rest.iter().map(|pod| self.evict(pod, rng.fork()))).await;
    }

    async fn evict(&self, pod: &Value, mut rng: Rng) {
        let (name, options) = (pod::name(pod), json!({"preconditions": {"uid": pod::uid(pod)}}));
        let start = Instant::now();
        loop {
            let client = rng.choice(&self.clients).unwrap();
            let reply = client.try_evict(&self.ns.name, name, options.clone()).await.unwrap();
            match reply.code {
                429 if start.elapsed() < STUCK / 10 * 9 => {}
                429 => panic!("{}/{name} is stuck: {reply}\n{}", self.ns.name, self.status().await),
                201 | 404 | 409 => {
                    let now = self.ns.admin.get(&self.ns.path(&format!("pods/{name}"))).await.json();
                    let gone = pod::uid(&now) != pod::uid(pod) || pod::is_terminating(&now);
                    return assert!(gone, "{}/{name} is still there after {reply}", self.ns.name);
                }
                _ => panic!("the eviction of {}/{name} got a reply that ends a drain: {reply}", self.ns.name),
            }
            sleep(millis(&mut rng, 100..500)).await;
        }
    }

    /// Lowers the budget, or breaks it, and then puts it back in another spelling.
    async fn edit_budget(&self, rng: &mut Rng) {
        let set =
            async |max: Value| self.ns.patch(&format!("zdb/{APP}"), json!({"spec": {"maxUnavailable": max}})).await;
        let (lower, max) = rng.choice([(json!(2), 2), (json!("10%"), 5), (json!("many%"), 0)]).unwrap();
        let earlier = grants(&set(lower).await["status"]);
        // Grants from before the edit may still be used, so the lower limit binds only once they have closed.
        let until = Instant::now() + millis(rng, 500..2000);
        while Instant::now() < until {
            if grants(&self.status().await).iter().all(|id| !earlier.contains(id)) {
                self.referee.catch_up().await;
                self.referee.set_max_unavailable(max);
                tokio::time::sleep_until(until).await;
            }
            sleep(Duration::from_millis(200)).await;
        }
        self.referee.set_max_unavailable(MAX_UNAVAILABLE);
        set(rng.choice([json!(MAX_UNAVAILABLE), json!(format!("{}%", 100 * MAX_UNAVAILABLE / PODS))]).unwrap()).await;
        self.edits.update(|edits| edits + 1);
    }
}

fn grants(status: &Value) -> Vec<Value> {
    status["grants"].as_array().into_iter().flatten().map(|grant| grant["id"].clone()).collect()
}

fn millis(rng: &mut Rng, range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}
