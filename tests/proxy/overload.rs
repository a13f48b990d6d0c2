//! Passed-through traffic takes bounded memory and descriptors, and leaves capacity for evictions and probes.

use std::{fs, path::PathBuf, time::Duration};

use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use harness::{
    Client, Cluster, Namespace, Options, Zonegate, command, eventually, json, manifests, run, scratch_dir, token,
};
use http::{Request, Response};
use hyper::body::Incoming;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    BIN, Wire, another, expect, in_time, kubelet::Kubelet, open, shared, stalled_client::StalledClient, with_pods,
};

fn get_peak_memory_kib(gate: &Zonegate) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", gate.id())).unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok()).unwrap()
}

/// Returns the peak memory once it has stopped growing.
async fn wait_for_stable_memory_kib(gate: &Zonegate) -> usize {
    eventually("the peak memory is stable", async || {
        let before = get_peak_memory_kib(gate);
        tokio::time::sleep(Duration::from_secs(1)).await;
        (get_peak_memory_kib(gate) == before).then_some(before)
    })
    .await
}

async fn wait_for_pass_through_count(gate: &Zonegate, expected: f64) {
    eventually(&format!("{expected} passed-through requests are in flight"), async || {
        let count = gate.metrics().await.sum("zonegate_in_flight_requests", &[("class", "pass_through")]);
        if count == expected { Ok(()) } else { Err(count) }
    })
    .await;
}

async fn send_get(client: &Client, path: &str) -> Response<Incoming> {
    in_time(client.open(Request::get(path).body(Bytes::new()).unwrap())).await.unwrap()
}

async fn create_config_map(ns: &Namespace, name: &str, byte_count: usize) {
    let config_map = json!({"metadata": {"name": name}, "data": {"key": "v".repeat(byte_count)}});
    ns.admin.post(&ns.path("configmaps"), &config_map).await.ok();
}

/// Writes a script that runs zonegate with these limits on open files.
async fn write_limited_launcher(soft_limit: u32, hard_limit: u32) -> PathBuf {
    let path = scratch_dir().join("zonegate");
    let script = format!("#!/bin/sh\nulimit -Sn {soft_limit} && ulimit -Hn {hard_limit} && exec '{BIN}' \"$@\"\n");
    // Written by a child process: a descriptor that another test's fork inherits would make exec fail with ETXTBSY.
    let mut write = command("sh");
    write.args(["-c", r#"printf %s "$1" > "$0" && chmod +x "$0""#]).arg(&path).arg(script);
    run(write).await.ok();
    path
}

/// Opens keep-alive connections that have each had one request answered.
async fn open_idle_connections(cluster: &Cluster, gate: &Zonegate, count: usize) -> Vec<Wire> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut wires = Vec::new();
    for _ in 0..count {
        let mut wire = in_time(Wire::to(cluster, gate.admin())).await;
        wire.send("GET /version", "\r\n").await;
        assert_eq!(wire.code().await, 200);
        wires.push(wire);
    }
    wires
}

/// Probes on a new connection, as a kubelet does.
async fn assert_ready(gate: &Zonegate) {
    assert_eq!(gate.probes.at(&gate.probes.url).get("/readyz").await.code, 200);
}

#[tokio::test]
async fn stalled_http2_watches_use_bounded_memory() {
    const WATCH_COUNT: usize = 200;
    let (cluster, _) = shared().await;
    let ns = cluster.bare_namespace("stalled-watches").await;
    let gate = another(cluster).start().await;
    let path = ns.path("configmaps?watch=true&resourceVersion=0");
    let mut reading_watch = open(gate.admin(), &path).await;
    let before = get_peak_memory_kib(&gate);

    let client = in_time(StalledClient::open_watches(cluster, gate.port, &token("admin"), &path, WATCH_COUNT)).await;
    assert_eq!(client.watches.len(), WATCH_COUNT);
    for index in 0..50 {
        let name = format!("event-{index}");
        create_config_map(&ns, &name, 20_000).await;
        expect(&mut reading_watch, &name).await;
    }
    let kib_per_watch = (wait_for_stable_memory_kib(&gate).await - before) / WATCH_COUNT;
    assert!(kib_per_watch < 180, "{kib_per_watch} KiB for each watch");
}

#[tokio::test]
async fn stalled_http1_lists_use_bounded_memory() {
    const LIST_COUNT: usize = 40;
    let (cluster, _) = shared().await;
    let ns = cluster.bare_namespace("stalled-lists").await;
    // More than the kernel's socket buffers take.
    for index in 0..10 {
        create_config_map(&ns, &format!("large-{index}"), 900_000).await;
    }
    let (gate, path) = (another(cluster).start().await, ns.path("configmaps"));
    gate.admin().get(&path).await.ok();
    let before = get_peak_memory_kib(&gate);

    let mut stalled = Vec::new();
    for _ in 0..LIST_COUNT {
        let mut wire = Wire::to(cluster, gate.admin()).await;
        wire.send(&format!("GET {path}"), "\r\n").await;
        assert_eq!(wire.code().await, 200);
        stalled.push(wire);
    }
    let kib_per_list = (wait_for_stable_memory_kib(&gate).await - before) / LIST_COUNT;
    assert!(kib_per_list < 500, "{kib_per_list} KiB for each list");
    wait_for_pass_through_count(&gate, LIST_COUNT as f64).await;
}

#[tokio::test]
async fn caller_past_its_share_gets_429_while_others_are_served() {
    let (cluster, _) = shared().await;
    let ns = with_pods(cluster, "share", ["p"]).await;
    ns.allow("alice", &["list"], &["pods"]).await;
    let gate = another(cluster).args(["--max-pass-through-requests=8"]).start().await;
    let path = ns.path("pods?watch=true&resourceVersion=0");
    let watches = join_all((0..4).map(|_| open(gate.admin(), &path))).await;

    // The share belongs to the credentials, on whichever connection.
    for client in [gate.admin(), &gate.admin().with_http2()] {
        let reply = client.get(&path).await;
        assert_eq!((reply.code, reply.header("retry-after")), (429, Some("1")), "{reply}");
        assert!(
            reply.message().contains("8 passed-through requests in flight (--max-pass-through-requests)"),
            "{reply}"
        );
    }
    assert_eq!(gate.metrics().await.sum("zonegate_overload_refusals_total", &[("class", "pass_through")]), 2.0);
    gate.client("alice").get(&ns.path("pods")).await.ok();
    gate.admin().dry_evict(&ns.name, "p").await.ok();

    drop(watches);
    wait_for_pass_through_count(&gate, 0.0).await;
    drop(open(gate.admin(), &path).await);
}

#[tokio::test]
async fn tunnel_holds_its_permit_until_it_closes() {
    let (cluster, _) = shared().await;
    let ns = with_pods(cluster, "tunnel-permit", ["p"]).await;
    let _kubelet = Kubelet::start(cluster, &ns, "p").await;
    let gate = another(cluster).args(["--max-pass-through-requests=2"]).start().await;
    let mut tunnel = Wire::to(cluster, gate.admin()).await;
    let headers = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: v4.channel.k8s.io\r\n\r\n";
    tunnel.send(&format!("POST {}", ns.path("pods/p/exec?command=cat&stdout=true")), headers).await;
    assert_eq!(tunnel.code().await, 101);
    assert_eq!(gate.admin().get("/version").await.code, 429);

    drop(tunnel);
    eventually("the permit is released", async || gate.admin().get("/version").await.code == 200).await;
}

#[tokio::test]
async fn slow_uploads_past_the_byte_limit_get_429() {
    let (cluster, _) = shared().await;
    let ns = with_pods(cluster, "slow-uploads", ["p"]).await;
    let gate = another(cluster).start().await;
    // Each is charged 1 MiB and its headers, and one caller gets half of 128 MiB.
    let mut uploads = Vec::new();
    for _ in 0..65 {
        let mut wire = Wire::to(cluster, gate.admin()).await;
        wire.send(&format!("POST {}", ns.path("configmaps")), "Content-Length: 2000000\r\n\r\n{").await;
        uploads.push(wire);
    }
    assert_eq!(select_all(uploads.iter_mut().map(|wire| Box::pin(wire.code()))).await.0, 429);
    wait_for_pass_through_count(&gate, 64.0).await;
    gate.admin().dry_evict(&ns.name, "p").await.ok();
}

#[tokio::test]
async fn connections_with_unfinished_large_headers_are_closed_past_the_byte_limit() {
    let (cluster, _) = shared().await;
    let gate = another(cluster).start().await;
    let mut wires = open_idle_connections(cluster, &gate, 500).await;
    let header = format!("X-Padding: {}", "v".repeat(250_000));
    // The first is the oldest, and is left idle.
    for wire in &mut wires[1..] {
        // zonegate may already have closed this one.
        let _ = wire.0.write_all(format!("GET / HTTP/1.1\r\n{header}").as_bytes()).await;
    }
    let _closed = in_time(wires[0].0.read_to_end(&mut Vec::new())).await;
    gate.admin().get("/version").await.ok();
}

#[tokio::test]
async fn idle_connections_block_neither_evictions_nor_probes() {
    let (cluster, _) = shared().await;
    let ns = with_pods(cluster, "idle-connections", ["p"]).await;
    let gate = cluster.zonegate(write_limited_launcher(512, 512).await).args(["--controllers=none"]).start().await;
    let _idle = open_idle_connections(cluster, &gate, 520).await;
    assert_ready(&gate).await;
    gate.admin().evict(&ns.name, "p").await.ok();
}

#[tokio::test]
async fn watches_starve_neither_evictions_nor_the_webhook_nor_probes_of_descriptors() {
    let cluster = Cluster::start(Options::default()).await;
    let gate = cluster.zonegate(write_limited_launcher(1_024, 2_048).await).webhook().start().await;
    let limits = fs::read_to_string(format!("/proc/{}/limits", gate.id())).unwrap();
    let open_files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let ns = cluster.namespace("descriptors").await;
    ns.run(manifests::statefulset("web", 9)).await;
    ns.zdb("web", 2).await;
    ns.await_webhook().await;
    ns.hold(harness::Stage::Readiness);

    let mut clients = Vec::new();
    for user in ["alice", "bob", "carol"] {
        ns.allow(user, &["watch"], &["configmaps"]).await;
        clients.push(gate.client(user).with_http2());
    }
    // Over HTTP/1.1, each watch also takes a connection to the proxy.
    clients.push(gate.admin().clone());
    let path = ns.path("configmaps?watch=true&resourceVersion=0");
    let requests = clients.iter().zip([1_000, 1_000, 1_000, 300]).flat_map(|(client, count)| vec![client; count]);
    let responses = join_all(requests.map(|client| send_get(client, &path))).await;
    assert!(responses.iter().all(|response| [200, 429].contains(&response.status().as_u16())));
    assert!(responses.iter().filter(|response| response.status() == 200).count() >= 250);

    assert_ready(&gate).await;
    gate.client("admin").evict(&ns.name, "web-0").await.ok();
    cluster.admin().evict(&ns.name, "web-3").await.ok();
    let refusal = cluster.admin().evict(&ns.name, "web-1").await;
    assert!(refusal.code == 429 && refusal.message().contains("zdb/web"), "{refusal}");
    assert!(!gate.log().contains("Too many open files"), "{}", gate.log());
    assert_eq!(open_files.split_whitespace().collect::<Vec<_>>(), ["2048", "2048", "files"]);
}
