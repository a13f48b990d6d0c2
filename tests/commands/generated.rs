//! On seeded clusters, `plan` foretells `drain`, and `explain` foretells the proxy.

use std::collections::{BTreeMap, BTreeSet};

use harness::{Process, Stage, ZONES};

use super::*;

const APPS: [&str; 3] = ["db", "queue", "web"];

/// Up to three apps, each under a ZDB, a PDB or both. Some can never move, and some have an unready pod.
async fn generate(random: &mut fastrand::Rng, ns: &Namespace) {
    for app in &APPS[..random.usize(2..=3)] {
        let replicas = random.u32(3..=9);
        let workload = if random.bool() { manifests::statefulset } else { manifests::deployment };
        run_on_first_nodes(ns, workload(app, replicas)).await;
        let unready = ns.pods(app).await.into_iter().filter(|it| ns.zone_of(it).as_deref() == Some("b")).take(1);
        for sick in unready.filter(|_| random.u8(..4) == 0).collect::<Vec<_>>() {
            ns.set_ready(pod::name(&sick), false).await;
        }
        let zoned = random.u8(..4) > 0;
        if zoned {
            ns.zdb(app, random.choice([json!(1), json!(2), json!(2), json!("34%"), json!(3), json!(0)]).unwrap()).await;
        }
        if !zoned || random.bool() {
            ns.pdb(app, random.choice([1, 1, 2, 2, 4, 0]).unwrap()).await;
            if random.u8(..8) == 0 {
                ns.budget(named(manifests::pdb(app, 1), &format!("{app}-too"))).await;
            }
        }
    }
}

async fn all_pods(ns: &Namespace) -> Vec<Value> {
    items(&ns.get("pods").await["items"]).cloned().collect()
}

/// Without its ages, which move between two looks.
fn timeless(message: &str) -> String {
    let is_age = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains(['s', 'm']);
    message.split(' ').filter(|word| !is_age(word)).collect::<Vec<_>>().join(" ")
}

async fn assert_explain_matches(ns: &Namespace, gate: &Zonegate) {
    let mut seen = BTreeSet::new();
    for it in all_pods(ns).await {
        if !seen.insert((it["metadata"]["labels"]["app"].to_string(), ns.zone_of(&it), pod::is_available(&it))) {
            continue;
        }
        let name = pod::name(&it);
        eventually(&format!("explain and the proxy agree on {}/{name}", ns.name), async || {
            let (ours, reply) =
                (json_in(ns, &format!("explain {name}")).await, gate.admin().dry_evict(&ns.name, name).await);
            let agree = match ours["message"].as_str() {
                None => ours["allowed"] == true && reply.code == 201,
                Some(message) => ours["allowed"] == false && timeless(message) == timeless(&reply.message()),
            };
            if agree { Ok(()) } else { Err(format!("{ours} against {reply}")) }
        })
        .await;
    }
}

fn names(pods: &Value) -> BTreeSet<String> {
    items(pods).map(|it| it["pod"].as_str().unwrap().into()).collect()
}

fn blocked(report: &Value) -> BTreeSet<String> {
    items(&report["blocked"]).flat_map(|stuck| names(&stuck["pods"])).collect()
}

/// Odd seeds drain through the proxy, and even ones straight at the apiserver.
async fn compare(seed: u64) {
    let (cluster, gate) = shared().await;
    let (ns, mut random) = (cluster.namespace(&format!("seed-{seed}")).await, fastrand::Rng::with_seed(seed));
    generate(&mut random, &ns).await;
    assert_explain_matches(&ns, gate).await;

    let nodes = ZONES[..random.usize(2..=3)].iter().map(|zone| ns.node(zone, 0)).collect::<Vec<_>>().join(" ");
    let before: BTreeMap<_, _> =
        all_pods(&ns).await.iter().map(|it| (pod::uid(it).to_owned(), pod::name(it).to_owned())).collect();
    let plan = json_in(&ns, &format!("plan {nodes}")).await;
    let look = async || {
        let pods = all_pods(&ns).await;
        let is_there = |uid: &String| pods.iter().any(|it| pod::uid(it) == uid && !pod::is_terminating(it));
        let gone: BTreeSet<_> = before.iter().filter(|(uid, _)| !is_there(uid)).map(|(_, name)| name.clone()).collect();
        (gone, pods.iter().filter(|it| !before.contains_key(pod::uid(it))).cloned().collect::<Vec<_>>())
    };
    assert!(look().await.0.is_empty() && !is_cordoned(&ns, &ns.node("a", 0)).await, "plan changes nothing");

    ns.hold(Stage::Readiness);
    let caller = if seed % 2 == 1 { gate.admin() } else { cluster.admin() };
    let drain = Process::spawn(zonegate(caller, &format!("drain {nodes} -n {} -o json", ns.name)));
    let mut expected = BTreeSet::new();
    for (number, wave) in items(&plan["waves"]).enumerate() {
        expected.extend(names(&wave["pods"]));
        let replacements = eventually(&format!("wave {number} of {plan} is replaced"), async || {
            let (gone, new) = look().await;
            assert!(gone.is_subset(&expected), "wave {number} took {gone:?}\n{plan:#}\n{}", drain.log());
            let is_done =
                gone == expected && new.len() == gone.len() && new.iter().all(|it| it["status"]["phase"] == "Running");
            if is_done { Ok(new) } else { Err(drain.log()) }
        })
        .await;
        if number == 0 {
            assert_explain_matches(&ns, gate).await;
        }
        assert_eq!(look().await.0, expected, "{plan:#}\n{}", drain.log());
        for it in replacements.iter().filter(|it| !pod::is_ready(it)) {
            ns.set_ready(pod::name(it), true).await;
        }
    }

    if items(&plan["blocked"]).any(|stuck| stuck["waitingHelps"] == true) {
        let waits = |log: String| log.rsplit("Evicted").next().is_some_and(|end| end.contains("Waiting:"));
        eventually("the drain waits", async || waits(drain.log())).await;
        drain.signal("INT");
    }
    let (status, log) = (drain.wait().await, drain.log());
    let report: Value = serde_json::from_str(&log[log.find("{\n").expect(&log)..]).expect(&log);
    assert_eq!((names(&report["evicted"]), blocked(&report)), (expected, blocked(&plan)), "{plan:#}\n{log}");
    assert_eq!(status.success(), plan["canFinish"] == true, "{log}");
}

#[tokio::test]
async fn plan_foretells_a_drain_through_the_proxy_and_explain_its_verdicts() {
    futures_util::future::join_all([1, 3, 5, 7].map(compare)).await;
}

#[tokio::test]
async fn plan_foretells_a_drain_that_meets_no_gate() {
    futures_util::future::join_all([2, 4, 6, 8].map(compare)).await;
}
