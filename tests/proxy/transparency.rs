//! What is not an eviction gives the same result through the proxy as straight from the apiserver.

use std::fs;

use futures_util::future::join_all;
use harness::{Client, Output, Process, command, eventually, free_port, json, manifests, run, scratch_dir};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    audited, expect, in_time,
    kubelet::{FIRST_LINE, Kubelet},
    open, shared, streams, with_pods,
};

fn result(output: &Output) -> (Option<i32>, &str, &str) {
    (output.status.code(), &output.stdout, &output.stderr)
}

/// Several megabytes of text in which no part could stand in for another.
fn payload() -> String {
    (0..400_000).map(|line| format!("{line}\n")).collect()
}

#[tokio::test]
async fn kubectl_prints_the_same() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "same", ["p0", "p1", "p2", "p3", "p4"]).await;
    let file = scratch_dir().join("map.json");
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"k": "v".repeat(200_000)}});
    fs::write(&file, map.to_string()).unwrap();
    let file = file.to_str().unwrap();
    assert_eq!(gate.admin().kubectl(&["-n", &ns.name, "apply", "-f", file]).await.ok(), "configmap/m created\n");

    for (args, succeeds) in [
        (&["apply", "-f", file][..], true),
        (&["apply", "--server-side", "--dry-run=server", "-f", file], true),
        (&["get", "pods", "--chunk-size=2", "-o", "yaml"], true),
        (&["get", "configmaps", "-o", "json"], true),
        (&["get", "pod", "absent"], false),
        (&["create", "configmap", "m"], false),
        (&["get", "secrets", "--as=dave"], false),
        (&["explain", "pdb.spec"], true),
    ] {
        let args = [&["-n", &ns.name], args].concat();
        let (direct, proxied) = tokio::join!(cluster.admin().kubectl(&args), gate.admin().kubectl(&args));
        assert_eq!(result(&proxied), result(&direct), "{args:?}");
        assert_eq!(proxied.status.success(), succeeds, "{args:?}");
    }
}

#[tokio::test]
async fn replies_keep_their_bytes_and_headers_and_the_audit_log_their_caller() {
    let (cluster, gate) = shared().await;
    let ns = cluster.bare_namespace("bytes").await;
    ns.allow("alice", &["get"], &["configmaps"]).await;
    let map = json!({"metadata": {"name": "m"}, "data": {"k": "v".repeat(900_000)}});
    gate.admin().with_http2().post(&ns.path("configmaps"), &map).await.ok();

    for (header, value) in [("accept-encoding", "gzip"), ("accept", "application/vnd.kubernetes.protobuf")] {
        let fetch = async |client: Client| {
            let mut reply = client.with_header(header, value).get(&ns.path("configmaps/m")).await;
            for varying in ["audit-id", "date", "transfer-encoding", "content-length"] {
                reply.headers.remove(varying);
            }
            (reply.code, reply.headers, reply.body)
        };
        let expected = fetch(cluster.client("alice")).await;
        assert!(expected.1.values().any(|it| it == value));
        assert!(fetch(gate.client("alice")).await == expected, "{header}");
        assert!(fetch(gate.client("alice").with_http2()).await == expected, "{header}");
    }

    let marked = gate.client("alice").with_header("user-agent", "marked").with_header("x-forwarded-for", "192.0.2.1");
    marked.get(&ns.path("configmaps/m")).await.ok();
    let find = async || audited(cluster, &ns).into_iter().find(|event| event["userAgent"] == "marked");
    let event = eventually("the request is audited", find).await;
    assert_eq!((&event["user"]["username"], &event["sourceIPs"]), (&json!("alice"), &json!(["127.0.0.1"])));
}

#[tokio::test]
async fn hundreds_of_quiet_watches_hold_up_neither_an_eviction_nor_an_event() {
    let (cluster, gate) = shared().await;
    let ns = cluster.namespace("watched").await;
    ns.run(manifests::statefulset("web", 3)).await;
    ns.zdb("web", 1).await;
    let version = ns.get("configmaps").await["metadata"]["resourceVersion"].take();
    let path = ns.path(&format!("configmaps?watch=true&resourceVersion={}", version.as_str().unwrap()));

    // Each has its headers before there is any event. 200 share the connection that the eviction then uses.
    let (http1, http2) = (gate.admin().clone(), gate.admin().with_http2());
    let mut watches = join_all((0..300).map(|n| open(if n < 200 { &http2 } else { &http1 }, &path))).await;
    http2.evict(&ns.name, "web-0").await.ok();
    ns.admin.post(&ns.path("configmaps"), &json!({"metadata": {"name": "small"}})).await.ok();
    join_all(watches.iter_mut().map(|watch| expect(watch, "small"))).await;
}

#[tokio::test]
#[ignore = "waits for over two minutes: make test-slow"]
async fn quiet_streams_outlast_every_idle_timeout() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "quiet", ["p"]).await;
    let kubelet = Kubelet::start(cluster, &ns, "p").await;
    let mut streams = streams(gate.admin(), &ns).await;
    tokio::time::sleep(zonegate::listener::IDLE_TIMEOUT.mul_f32(1.1)).await;
    kubelet.log("awake\n");
    ns.patch("pods/p", json!({"metadata": {"labels": {"state": "awake"}}})).await;
    join_all(streams.iter_mut().map(|stream| expect(stream, "awake"))).await;
}

#[tokio::test]
async fn followed_logs_and_watches_arrive_line_by_line() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "follow", ["p"]).await;
    let kubelet = Kubelet::start(cluster, &ns, "p").await;
    assert_eq!(gate.admin().kubectl(&["-n", &ns.name, "logs", "p"]).await.ok(), FIRST_LINE);

    let logs = gate.admin().spawn_kubectl(&["-n", &ns.name, "logs", "-f", "p"]);
    let watch = gate.admin().spawn_kubectl(&["-n", &ns.name, "get", "pods", "--watch", "--show-labels"]);
    eventually("both have begun", async || logs.log() == FIRST_LINE && watch.log().contains("app=app")).await;
    kubelet.log("later\n");
    ns.patch("pods/p", json!({"metadata": {"labels": {"when": "later"}}})).await;
    eventually("both go on", async || logs.log().ends_with("later\n") && watch.log().contains("when=later")).await;
}

/// Runs exec, attach, cp and port-forward as a caller with a token and as one with a certificate, and directly.
async fn stream_over(name: &str, websockets: bool) {
    let (cluster, gate) = shared().await;
    let ns = cluster.namespace(name).await;
    let mut pod = manifests::pod("p", "app");
    pod["spec"]["containers"][0]["stdin"] = json!(true);
    ns.run(pod).await;
    Kubelet::start(cluster, &ns, "p").await;
    let (payload, input) = (payload(), scratch_dir().join("data"));
    fs::write(&input, &payload).unwrap();
    let certified = gate.anonymous().with_certificate(&cluster.authority.client("root", Some("system:masters")));

    for client in [cluster.admin(), gate.admin(), &certified] {
        let kubectl = |args: &[&str]| {
            // The shell is there to pipe the input in.
            let mut kubectl = command("sh");
            kubectl.args(["-c", r#"cat "$0" | exec "$@""#]).arg(&input).arg(harness::program("kubectl"));
            kubectl.args(["-n", &ns.name]).args(args).env("KUBECONFIG", client.kubeconfig());
            kubectl.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets.to_string());
            run(kubectl)
        };
        assert!(kubectl(&["exec", "-i", "p", "--", "cat"]).await.ok() == payload, "{}", client.url);
        assert!(kubectl(&["attach", "-i", "-q", "p"]).await.ok() == payload, "{}", client.url);
        let failed = kubectl(&["exec", "p", "--", "exit", "3"]).await;
        assert_eq!(result(&failed), (Some(3), "", "it failed\ncommand terminated with exit code 3\n"));

        let copy = scratch_dir().join("copy");
        kubectl(&["cp", input.to_str().unwrap(), "p:data"]).await.ok();
        kubectl(&["cp", "p:data", copy.to_str().unwrap()]).await.ok();
        assert!(fs::read_to_string(copy).unwrap() == payload, "{}", client.url);

        let port = free_port();
        let ports = format!("{port}:80");
        let mut forward = client.kubectl_command(&["-n", &ns.name, "port-forward", "--address=127.0.0.1", "p", &ports]);
        forward.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets.to_string());
        let _forward = Process::spawn(forward);
        let mut tcp = eventually("the port is open", async || TcpStream::connect(("127.0.0.1", port)).await).await;
        tcp.write_all(payload.as_bytes()).await.unwrap();
        tcp.shutdown().await.unwrap();
        let mut echo = String::new();
        in_time(tcp.read_to_string(&mut echo)).await.unwrap();
        assert!(echo == payload, "{}", client.url);
    }

    // kubectl falls back to SPDY in silence. It asks for a WebSocket with GET, and for SPDY with POST.
    let execs = audited(cluster, &ns).into_iter().filter(|event| event["objectRef"]["subresource"] == "exec");
    let verbs: std::collections::BTreeSet<_> = execs.map(|event| event["verb"].as_str().unwrap().to_owned()).collect();
    assert_eq!(Vec::from_iter(verbs), [if websockets { "get" } else { "create" }]);
}

#[tokio::test]
async fn streaming_commands_work_over_websocket() {
    stream_over("websocket", true).await;
}

#[tokio::test]
async fn streaming_commands_work_over_spdy() {
    stream_over("spdy", false).await;
}

#[tokio::test]
async fn a_refused_upgrade_is_relayed_so_that_kubectl_can_fall_back() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "fallback", ["p"]).await;
    Kubelet::start(cluster, &ns, "p").await;
    // A WebSocket needs `get` on pods/exec, which SPDY does not.
    ns.allow("bob", &["get"], &["pods"]).await;
    ns.allow("bob", &["create"], &["pods/exec"]).await;
    let output = gate.client("bob").kubectl(&["-n", &ns.name, "exec", "p", "--", "exit", "3"]).await;
    assert_eq!(output.status.code(), Some(3), "{output:?}");
}
