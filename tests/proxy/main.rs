//! The proxy on real sockets, in front of a real control plane.

mod identity;
mod kubelet;
mod limits;
mod outages;
mod overload;
mod requests;
mod stalled_client;
mod transparency;

use bytes::Bytes;
use harness::{Client, Cluster, Launch, Namespace, Options, PATIENCE, Value, Zonegate, manifests, pod};
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::OnceCell,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");

/// A cluster with an audit log, and a zonegate that takes its client certificates.
async fn shared() -> (&'static Cluster, &'static Zonegate) {
    static SHARED: OnceCell<(Cluster, Zonegate)> = OnceCell::const_new();
    let start = async || {
        let cluster = Cluster::start(Options { audit: true, ..Options::default() }).await;
        let gate = cluster.zonegate(BIN).args(["--client-ca".as_ref(), cluster.authority.file.as_path()]).start().await;
        (cluster, gate)
    };
    let (cluster, gate) = SHARED.get_or_init(start).await;
    (cluster, gate)
}

/// One more zonegate, which leaves the controllers to the shared one.
fn another(cluster: &Cluster) -> Launch<'_> {
    cluster.zonegate(BIN).args(["--controllers", "none"])
}

/// A namespace with running pods of these names, labelled `app=app`.
async fn with_pods(cluster: &Cluster, name: &str, pods: impl IntoIterator<Item = impl AsRef<str>>) -> Namespace {
    let (ns, mut count) = (cluster.namespace(name).await, 0);
    for pod in pods {
        ns.admin.post(&ns.path("pods"), &manifests::pod(pod.as_ref(), "app")).await.ok();
        count += 1;
    }
    ns.await_available("app", count).await;
    ns
}

async fn is_evicted(ns: &Namespace, name: &str) -> bool {
    let reply = ns.admin.get(&ns.path(&format!("pods/{name}"))).await;
    reply.code == 404 || pod::is_terminating(&reply.ok())
}

/// The audit events about one namespace.
fn audited(cluster: &Cluster, ns: &Namespace) -> Vec<Value> {
    cluster.audit_log().into_iter().filter(|event| event["objectRef"]["namespace"] == *ns.name).collect()
}

/// Opens a watch or a followed log.
async fn open(client: &Client, path: &str) -> Incoming {
    let response = in_time(client.open(Request::get(path).body(Bytes::new()).unwrap())).await.unwrap();
    assert_eq!(response.status(), 200, "{path}");
    response.into_body()
}

/// Reads a stream until `text` has come.
async fn expect(stream: &mut Incoming, text: &str) {
    let mut read = Vec::new();
    while !String::from_utf8_lossy(&read).contains(text) {
        read.extend(in_time(stream.frame()).await.expect("the stream is open").unwrap().into_data().unwrap());
    }
}

/// A watch and then a followed log, over each protocol.
async fn streams(client: &Client, ns: &Namespace) -> Vec<Incoming> {
    let mut streams = Vec::new();
    for client in [client.clone(), client.with_http2()] {
        for (what, first) in
            [("pods?watch=true&resourceVersion=0", "ADDED"), ("pods/p/log?follow=true", kubelet::FIRST_LINE)]
        {
            let mut stream = open(&client, &ns.path(what)).await;
            expect(&mut stream, first).await;
            streams.push(stream);
        }
    }
    streams
}

async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it happens in time")
}

/// An HTTP/1.1 connection, for requests that no client library would send.
struct Wire(TlsStream<TcpStream>);

impl Wire {
    async fn to(cluster: &Cluster, server: &Client) -> Self {
        let tcp = TcpStream::connect(server.url.trim_start_matches("https://")).await.unwrap();
        let tls = TlsConnector::from(std::sync::Arc::new(cluster.authority.client_config(None)));
        Self(tls.connect("localhost".try_into().unwrap(), tcp).await.unwrap())
    }

    /// Sends the head of a request as `admin`, and then `rest`: more headers, an empty line, a body.
    async fn send(&mut self, line: &str, rest: &str) {
        let token = harness::token("admin");
        let request = format!("{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{rest}");
        self.0.write_all(request.as_bytes()).await.unwrap();
        self.0.flush().await.unwrap();
    }

    /// The code of the next reply. What is left of the one before is skipped.
    async fn code(&mut self) -> u16 {
        let mut read = Vec::new();
        while !read.ends_with(b"HTTP/1.1 ") {
            read.push(in_time(self.0.read_u8()).await.unwrap());
        }
        let mut code = [0; 3];
        self.0.read_exact(&mut code).await.unwrap();
        str::from_utf8(&code).unwrap().parse().unwrap()
    }
}
