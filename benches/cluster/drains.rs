//! Real drains. Each evicted pod is back in 2 s.

use std::time::Duration;

use harness::{Client, Namespace, Placement, Process, ZONES, command, manifests};

use crate::{
    measure::{promptly, timed},
    row::{Row, Target, Unit},
    stages::{Stage, Stages},
};

/// A namespace whose app `web` is spread over the first node of each of `zones`. The second nodes are empty.
async fn fill(stage: &Stage, zones: &[&str], pods: u32) -> Namespace {
    let ns = stage.namespace("drain").await;
    if let [zone] = zones {
        ns.behave(|it| it.placement = Placement::Zone((*zone).into()));
    }
    for cordoned in [true, false] {
        for zone in zones {
            ns.cordon(&ns.node(zone, 1), cordoned).await;
        }
        ns.run(manifests::statefulset("web", pods)).await;
    }
    // If a pod stopped at once, the disruption controller could miss its going, and hold its PDB for two minutes.
    ns.behave(|it| (it.stop_delay, it.start_delay) = (Duration::from_millis(200), Duration::from_millis(1800)));
    ns
}

/// One `kubectl drain` for each zone, all at once.
async fn drain(caller: &Client, ns: &Namespace, zones: &[&str]) -> Duration {
    until_ended(zones.iter().map(|zone| caller.spawn_kubectl(&["drain", &ns.node(zone, 0)])).collect()).await
}

async fn until_ended(drains: Vec<Process>) -> Duration {
    let have_ended = async || drains.iter().all(|drain| drain.exited().is_some());
    let (time, ()) = timed(promptly("the drains end", Duration::from_secs(900), have_ended)).await;
    for drain in drains {
        assert!(drain.wait().await.success(), "{}", drain.log());
    }
    time
}

pub async fn one_node(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.small().await;
    let side = async |caller| {
        let ns = fill(stage, &["a"], 6).await;
        ns.pdb("web", 1).await;
        drain(caller, &ns, &["a"]).await
    };
    let (through, direct) = tokio::join!(side(stage.gate.admin()), side(stage.cluster.admin()));
    vec![
        Row::time("`kubectl drain`, 6 pods one at a time", through)
            .against("direct", direct)
            .target(Target::Better(2.0)),
    ]
}

pub async fn three_zones(stages: &mut Stages) -> Vec<Row> {
    let stage = stages.small().await;
    let guarded = async || {
        let ns = fill(stage, &ZONES, 90).await;
        ns.zdb("web", 30).await;
        let referee = ns.referee("app=web", 30).await;
        (ns, referee)
    };
    let (ns, referee) = guarded().await;
    let kubectl = drain(stage.gate.admin(), &ns, &ZONES).await;
    assert_eq!(referee.finish().await.losses, 90);

    let (ns, referee) = guarded().await;
    let mut own = command(&stage.binary);
    own.arg("drain").args(ZONES.map(|zone| ns.node(zone, 0))).arg("--kubeconfig").arg(stage.gate.admin().kubeconfig());
    let own = until_ended(vec![Process::spawn(own)]).await;
    assert_eq!(referee.finish().await.losses, 90);

    stage.gate.kill();
    let unguarded = drain(stage.cluster.admin(), &fill(stage, &["a"], 30).await, &["a"]).await;
    let ns = fill(stage, &ZONES, 90).await;
    ns.pdb("web", 1).await;
    let direct = drain(stage.cluster.admin(), &ns, &ZONES).await;
    stages.clear();
    let row = |tool, time| {
        let row = Row::time(format!("`{tool} drain`, 3 zones of 30 pods, ZDB of 30"), time);
        row.against("kubectl, direct, PDB of 1", direct).target(Target::Better(20.0))
    };
    let floor = format!("one zone with no budget takes it {}", Unit::Seconds.show(unguarded.as_secs_f64()));
    vec![row("kubectl", kubectl).note(floor), row("zonegate", own)]
}
