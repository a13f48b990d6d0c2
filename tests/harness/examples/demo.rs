//! Drains three zones at once through zonegate, on a control plane of its own. `make demo` runs it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use harness::{Cluster, Namespace, Options, Process, Referee, ZONES, Zonegate, manifests};

const APP: &str = "ingester";
const PODS: u32 = 30;
const MAX_UNAVAILABLE: usize = 10;

#[tokio::main]
async fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (binary, stay) = match args.as_slice() {
        [binary] => (binary, false),
        [binary, flag] if flag == "--stay" => (binary, true),
        _ => {
            eprintln!("usage: demo PATH_OF_ZONEGATE [--stay]");
            std::process::exit(2);
        }
    };

    heading("Starting etcd, kube-apiserver, kube-controller-manager and zonegate with its webhook, on loopback");
    let cluster = Cluster::start(Options::default()).await;
    // By default a refused kubectl waits inside the proxy for its turn, which would leave no refusal to show.
    let gate = cluster.zonegate(binary).webhook().args(["--hold", "0s"]).start().await;
    let ns = cluster.namespace("demo").await;

    heading(&format!("A StatefulSet of {PODS} pods on one node in each zone, and its budget"));
    for zone in ZONES {
        ns.cordon(&ns.node(zone, 1), true).await;
    }
    ns.run(manifests::statefulset(APP, PODS)).await;
    for zone in ZONES {
        ns.cordon(&ns.node(zone, 1), false).await;
    }
    ns.zdb(APP, MAX_UNAVAILABLE).await;
    ns.await_webhook().await;
    ns.behave(|pods| pods.start_delay = Duration::from_secs(3));
    println!("$ kubectl get zdb\n{}", gate.admin().kubectl(&["get", "zdb", "-n", &ns.name]).await.ok().trim_end());

    heading("Draining all three zones at once");
    let referee = ns.referee(&format!("app={APP}"), MAX_UNAVAILABLE).await;
    drain(&ns, &gate, &referee).await;
    let tally = referee.finish().await;
    assert_eq!(tally.losses, PODS as usize, "every pod was to be evicted once");
    println!(
        "\nSeen straight from the apiserver: {} pods evicted, up to {} at once, never in two zones. Turns: {}.",
        tally.losses,
        tally.most_down,
        tally.turns.join(", ")
    );

    heading("Metrics");
    let metrics = gate.metrics().await;
    metrics
        .text
        .lines()
        .filter(|line| line.starts_with("zonegate_evictions_total"))
        .for_each(|line| println!("{line}"));

    if stay {
        heading("The cluster stays up until Ctrl-C. In another terminal:");
        println!("export KUBECONFIG={}", gate.admin().kubeconfig().display());
        let kubectl = harness::program("kubectl");
        let zonegate = std::path::absolute(binary).expect("a current folder");
        println!("alias kubectl='{}' zonegate='{}'", kubectl.display(), zonegate.display());
        println!("kubectl uncordon -l {}", ns.node_selector());
        println!("kubectl drain {} & kubectl drain {}", ns.node("a", 1), ns.node("b", 1));
        println!("curl {}/metrics", gate.probes.url);
        tokio::signal::ctrl_c().await.expect("a signal handler");
    } else {
        println!("\n`make demo STAY=1` leaves the cluster up, with a kubeconfig.");
    }
}

fn heading(text: &str) {
    println!("\n== {text}");
}

/// Runs the drains to their end, printing the pods that are up whenever that changes, and each drain's first refusal.
async fn drain(ns: &Namespace, gate: &Zonegate, referee: &Referee) {
    let start = |zone| {
        println!("$ kubectl drain {} &", ns.node(zone, 0));
        (zone, gate.admin().spawn_kubectl(&["drain", &ns.node(zone, 0), "--timeout=3m"]))
    };
    let mut drains: Vec<(&str, Process)> = ZONES.map(start).into();
    println!();
    let (started, mut shown, mut refused) = (Instant::now(), String::new(), BTreeSet::new());
    let say = |text: &str| println!("{:5.1}s  {text}", started.elapsed().as_secs_f64());
    loop {
        let down = referee.down();
        let bar = |zone: &str| {
            let down = down.get(zone).copied().unwrap_or(0);
            format!("{zone} {}{}", "●".repeat((PODS as usize / ZONES.len()).saturating_sub(down)), "·".repeat(down))
        };
        let bars = ZONES.map(bar).join("   ");
        if bars != shown {
            say(&bars);
            shown = bars;
        }
        drains.retain(|(zone, drain)| {
            let (ended, log) = (drain.exited(), drain.log());
            if let Some(refusal) = log.lines().find(|line| line.contains("will retry"))
                && refused.insert(*zone)
            {
                say(&format!("kubectl in {zone}: {refusal}"));
            }
            if let Some(status) = ended {
                assert!(status.success(), "the drain of zone {zone} failed:\n{log}");
                say(&format!("kubectl in {zone}: {}", log.lines().last().unwrap_or_default()));
            }
            ended.is_none()
        });
        if drains.is_empty() && down.is_empty() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(400)).await;
    }
}
