//! A stand-in for a kubelet's streaming server: logs, and exec, attach and port-forward over SPDY.
//!
//! The apiserver speaks SPDY to it whichever protocol kubectl chose. It runs no program. Every session reads its
//! input to the end before it writes, so it works only if half-closes get through.

use std::{
    io,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use harness::{Cluster, Namespace, json};
use http::{Request, Response};
use http_body_util::{Full, StreamBody, combinators::BoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
    upgrade::Upgraded,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    sync::broadcast,
};
use tokio_rustls::TlsAcceptor;

pub const FIRST_LINE: &str = "the first line\n";

#[derive(Clone)]
pub struct Kubelet {
    lines: broadcast::Sender<&'static str>,
    archive: Arc<Mutex<Vec<u8>>>,
}

impl Kubelet {
    /// Serves the node of `pod`, until the test ends.
    pub async fn start(cluster: &Cluster, ns: &Namespace, pod: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = json!({"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}});
        let pod = ns.get(&format!("pods/{pod}")).await;
        let node = format!("/api/v1/nodes/{}/status", harness::pod::node(&pod).unwrap());
        ns.admin.patch(&node, &json!({"status": {"daemonEndpoints": endpoint}})).await.ok();

        let tls = TlsAcceptor::from(Arc::new(cluster.authority.server().server_config()));
        let kubelet = Self { lines: broadcast::channel(16).0, archive: Arc::default() };
        let serving = kubelet.clone();
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let (kubelet, accepting) = (serving.clone(), tls.accept(tcp));
                tokio::spawn(async move {
                    let service = service_fn(|request| std::future::ready(kubelet.answer(request)));
                    let connection = http1::Builder::new().serve_connection(TokioIo::new(accepting.await?), service);
                    anyhow::Ok(connection.with_upgrades().await?)
                });
            }
        });
        kubelet
    }

    /// Adds a line to the logs that are being followed.
    pub fn log(&self, line: &'static str) {
        self.lines.send(line).unwrap();
    }

    fn answer(&self, request: Request<Incoming>) -> http::Result<Response<BoxBody<Bytes, !>>> {
        let query = request.uri().query().unwrap_or_default();
        let values = |name| form_urlencoded::parse(query.as_bytes()).filter(move |(key, _)| key == name);
        let is_set = |name| values(name).next().is_some();
        let route = request.uri().path().split('/').nth(1).unwrap();
        if route == "containerLogs" {
            let more = stream::unfold(self.lines.subscribe(), async |mut it| Some((it.recv().await.ok()?, it)));
            let lines = stream::iter([FIRST_LINE]).chain(more.take(if is_set("follow") { usize::MAX } else { 0 }));
            return Ok(Response::new(BoxBody::new(StreamBody::new(lines.map(|line| Ok(Frame::data(line.into())))))));
        }
        let command: Vec<_> = values("command").map(|(_, word)| word.into_owned()).collect();
        let (protocol, streams) = match route {
            "portForward" => ("portforward.k8s.io", None),
            _ => ("v4.channel.k8s.io", Some(["input", "output", "error"].map(is_set))),
        };
        // An old protocol is offered in a later line of the same header, so this fails if lines are lost.
        let offered = request.headers().get_all("x-stream-protocol-version");
        assert!(offered.iter().any(|it| it == protocol), "{offered:?}");
        let kubelet = self.clone();
        tokio::spawn(async move {
            let spdy = Spdy(TokioIo::new(hyper::upgrade::on(request).await.map_err(io::Error::other)?));
            match streams {
                Some(streams) => kubelet.exec(spdy, command, streams).await,
                None => forward(spdy).await,
            }
        });
        let response = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", "SPDY/3.1");
        response.header("x-stream-protocol-version", protocol).body(BoxBody::new(Full::default()))
    }

    /// Clients open their streams in a fixed order: status, then those of stdin, stdout and stderr that they asked for.
    async fn exec(&self, mut spdy: Spdy, command: Vec<String>, wanted: [bool; 3]) -> io::Result<()> {
        let mut ids = (3..).step_by(2);
        let [stdin, stdout, stderr] = wanted.map(|wanted| wanted.then(|| ids.next().unwrap()));
        let input = spdy.receive(ids.next().unwrap() / 2, stdin).await?;
        let (output, complaint, code) = match command.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] | ["cat"] => (input, "", "0"),
            ["tar", "cf", ..] => (self.archive.lock().unwrap().clone(), "", "0"),
            ["tar", ..] => {
                *self.archive.lock().unwrap() = input;
                (Vec::new(), "", "0")
            }
            ["exit", code] => (Vec::new(), "it failed\n", code),
            _ => (Vec::new(), "", "1"),
        };
        let status = match code {
            "0" => json!({"status": "Success"}),
            _ => json!({"status": "Failure", "reason": "NonZeroExitCode",
                "details": {"causes": [{"reason": "ExitCode", "message": code}]}}),
        };
        for (id, data) in [(stdout, output), (stderr, complaint.into()), (Some(1), status.to_string().into())] {
            if let Some(id) = id {
                spdy.finish(id, &data).await?;
            }
        }
        spdy.linger().await
    }
}

/// Echoes one forwarded connection. Its streams are one for errors and one for data.
async fn forward(mut spdy: Spdy) -> io::Result<()> {
    let input = spdy.receive(2, Some(3)).await?;
    spdy.finish(3, &input).await?;
    spdy.finish(1, b"").await?;
    spdy.linger().await
}

/// As much of SPDY/3.1 as a server needs that never reads a header.
struct Spdy(TokioIo<Upgraded>);

const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const PING: u32 = 0x8003_0006;
const FIN: u8 = 1;

impl Spdy {
    /// Accepts this many streams, and reads `input` to its end.
    async fn receive(&mut self, streams: u32, mut input: Option<u32>) -> io::Result<Vec<u8>> {
        let (mut accepted, mut read) = (0, Vec::new());
        while accepted < streams || input.is_some() {
            let (kind, second) = (self.0.read_u32().await?, self.0.read_u32().await?);
            let mut payload = vec![0; second as usize & 0xff_ffff];
            self.0.read_exact(&mut payload).await?;
            if kind == SYN_STREAM {
                // An empty header list, as stored blocks of the connection's one zlib stream.
                let zlib: &[u8] = if accepted == 0 { b"\x78\x01" } else { b"" };
                let reply = [&payload[..4], zlib, b"\0\x04\0\xfb\xff\0\0\0\0", b"\0\0\0\xff\xff"].concat();
                self.frame(SYN_REPLY, 0, &reply).await?;
                accepted += 1;
            } else if kind == PING {
                self.frame(PING, 0, &payload).await?;
            } else if Some(kind) == input {
                read.extend(payload);
                input.take_if(|_| second.to_be_bytes()[0] & FIN != 0);
            }
        }
        Ok(read)
    }

    async fn finish(&mut self, stream: u32, data: &[u8]) -> io::Result<()> {
        for chunk in data.chunks(32 << 10) {
            self.frame(stream, 0, chunk).await?;
        }
        self.frame(stream, FIN, b"").await
    }

    async fn frame(&mut self, kind: u32, flags: u8, payload: &[u8]) -> io::Result<()> {
        let second = u32::from(flags) << 24 | payload.len() as u32;
        self.0.write_all(&[&kind.to_be_bytes(), &second.to_be_bytes(), payload].concat()).await?;
        self.0.flush().await
    }

    /// Leaves it to the client to close, which it does once it has read everything.
    async fn linger(mut self) -> io::Result<()> {
        tokio::io::copy(&mut self.0, &mut tokio::io::sink()).await.map(drop)
    }
}
