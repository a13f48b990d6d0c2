//! Drains through every door of three replicas, and rollouts beside them, while things break.
//!
//! ```text
//! drains ─┬─▶ balancer ─────────────────────▶ replica ─▶ link ─▶ apiserver
//!         └─▶ balancer ─▶ apiserver ─▶ balancer ─▶ ┘ (webhook)
//! ```
//!
//! `SEED` fixes the faults and the drains' choices, though not how they interleave. `EVICTIONS` sets the length,
//! which the cluster with the webhook and the one without it share equally.

mod balancer;
mod fault;
mod lane;
mod link;
mod relay;
mod single;
mod stale;
mod throttling;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use balancer::Doors;
use fastrand::Rng;
use fault::{Fault, Install, Replica};
use futures_util::future::join_all;
use harness::{Cluster, Options};
use lane::{Lane, PLANS};
use tokio_util::sync::CancellationToken;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[tokio::test]
async fn no_fault_takes_down_two_zones_leaves_a_grant_open_or_fails_a_drain() {
    run_with_faults(Install::WithWebhook).await;
}

#[tokio::test]
async fn no_fault_makes_the_proxy_depend_on_the_webhook() {
    run_with_faults(Install::ProxyOnly).await;
}

async fn run_with_faults(install: Install) {
    let (seed, total) = (setting("SEED", 1), setting("EVICTIONS", 400) as usize);
    println!("{install:?}: SEED={seed} EVICTIONS={total}");
    let target_count = total.div_ceil(2);
    let mut rng = Rng::with_seed(seed);
    let cluster = Cluster::start(Options::default()).await;
    let replicas = join_all([(); 3].map(|()| Replica::start_with(&cluster, rng.fork(), install))).await;
    let doors = Doors::open(&cluster, &replicas, install).await;
    let plans = PLANS.iter().filter(|plan| plan.get_install() == install);
    let lanes = join_all(plans.map(|plan| Lane::prepare(&cluster, &doors, plan))).await;
    let evicted = || lanes.iter().map(Lane::evicted).sum::<usize>();

    let (started, enough) = (Instant::now(), CancellationToken::new());
    let drains = join_all(lanes.iter().map(|lane| lane.run(rng.fork(), &enough)));
    let faults = async {
        let mut dealt = BTreeMap::<Fault, usize>::new();
        for hand in 0.. {
            for fault in Fault::hand(hand, &mut rng) {
                // An unused grant expires only on a replica that has lived for two minutes.
                if matches!(fault, Fault::Kill | Fault::KillAll)
                    && let Some(lane) = lanes.iter().find(|lane| lane.is_stalled())
                {
                    println!("no kill while this is stalled: {}", lane.status().await["grants"]);
                    continue;
                }
                fault.inject(&cluster, &replicas, &mut rng).await;
                *dealt.entry(fault).or_default() += 1;
                tokio::time::sleep(Duration::from_millis(rng.u64(200..1200))).await;
            }
            println!("{install:?}, {:4.0?}: {} evictions", started.elapsed(), evicted());
            let bitten = replicas.iter().flat_map(|replica| replica.link.bitten());
            if evicted() >= target_count
                && link::Trouble::ALL.iter().all(|it| bitten.clone().any(|(kind, _)| kind == *it))
            {
                break;
            }
        }
        enough.cancel();
        dealt
    };
    let (_, dealt) = tokio::join!(drains, faults);

    println!("{install:?}: {} evictions granted in {:.0?}, under {dealt:?}", evicted(), started.elapsed());
    for replica in &replicas {
        println!("one link met {:?}", replica.link.bitten());
        replica.zonegate.assert_running();
        // Only a ReplicaSet deletes pods by itself here: its surplus.
        let is_wrong = |line: &&str| line.contains("panicked") || line.contains("without a grant namespace=set-");
        assert_eq!(replica.zonegate.log().lines().find(is_wrong), None);
    }
    join_all(lanes.into_iter().map(Lane::finish)).await;
}
