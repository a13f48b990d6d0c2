//! The faults, and the replicas that suffer them.

use std::time::Duration;

use fastrand::Rng;
use harness::{Cluster, Zonegate};

use crate::link::{Link, Trouble};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Install {
    /// No webhook corrects a wrong decision of the proxy.
    ProxyOnly,
    /// The chart's default.
    WithWebhook,
}

pub struct Replica {
    pub zonegate: Zonegate,
    pub link: Link,
}

impl Replica {
    /// A replica without the webhook.
    pub async fn start(cluster: &Cluster, rng: Rng) -> Self {
        Self::start_with(cluster, rng, Install::ProxyOnly).await
    }

    pub async fn start_with(cluster: &Cluster, rng: Rng, install: Install) -> Self {
        let link = Link::start(cluster, rng).await;
        let client = link.relay.client.with_token(&harness::token("zonegate"));
        let launch = cluster.zonegate(env!("CARGO_BIN_EXE_zonegate")).kubeconfig(client.kubeconfig());
        let launch = if install == Install::WithWebhook { launch.webhook() } else { launch };
        // A short Lease lets a paused leader wake beside its successor.
        Self { zonegate: launch.args(["--lease-duration", "3s"]).start().await, link }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    KillAll,
    Pause,
    RestartApiserver,
    Link(Trouble),
}

impl Fault {
    /// The next faults, shuffled. The first hand has every kind. Those that stall all drains are rare after it.
    pub fn hand(number: usize, rng: &mut Rng) -> Vec<Self> {
        let mut hand = vec![Self::Kill, Self::Kill, Self::Pause];
        hand.extend(
            Trouble::ALL.into_iter().filter(|it| *it != Trouble::Silence || number.is_multiple_of(3)).map(Self::Link),
        );
        if number.is_multiple_of(6) {
            hand.extend([Self::KillAll, Self::RestartApiserver]);
        }
        rng.shuffle(&mut hand);
        hand
    }

    /// A link's trouble goes on after this returns, so that faults overlap.
    pub async fn inject(self, cluster: &Cluster, replicas: &[Replica], rng: &mut Rng) {
        let Replica { zonegate, link } = &replicas[rng.usize(..replicas.len())];
        let time = Duration::from_millis(rng.u64(1000..4000));
        replicas.iter().for_each(|replica| replica.zonegate.assert_running());
        match self {
            Self::Kill => zonegate.restart().await,
            Self::KillAll => {
                replicas.iter().for_each(|replica| replica.zonegate.kill());
                futures_util::future::join_all(replicas.iter().map(|replica| replica.zonegate.restart())).await;
            }
            Self::Pause => {
                zonegate.pause();
                tokio::time::sleep(time).await;
                zonegate.resume();
            }
            Self::RestartApiserver => cluster.restart_apiserver().await,
            Self::Link(trouble @ (Trouble::LostReply | Trouble::LateWrite | Trouble::Throttling)) => {
                let paths = rng.choice(["/eviction", "/status", "/"]).unwrap();
                replicas.iter().for_each(|replica| replica.link.suffer(trouble, paths, time));
            }
            Self::Link(trouble) => {
                link.suffer(trouble, rng.choice(["/pods", "/zonedisruptionbudgets", "/"]).unwrap(), time);
            }
        }
    }
}
