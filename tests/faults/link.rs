//! The wire between one replica and the apiserver, and what can go wrong on it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::bail;
use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use futures_util::stream;
use harness::{Client, Cluster, json};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::relay::{Answer, Body, Relay, exchange, full};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// Watch events arrive late, in order.
    Lag,
    /// Watch events wait until the trouble ends.
    Freeze,
    /// A watch never speaks again, and its connection stays open.
    Silence,
    /// A watch ends with 410.
    Expiry,
    /// A write is done, and its reply is lost or becomes a 504.
    LostReply,
    /// A write's sender sees it fail, and it is done a little later.
    LateWrite,
    /// A write is turned away, as priority and fairness does it.
    Throttling,
}

impl Trouble {
    pub const ALL: [Self; 7] =
        [Self::Lag, Self::Freeze, Self::Silence, Self::Expiry, Self::LostReply, Self::LateWrite, Self::Throttling];
}

pub struct Link {
    pub relay: Relay,
    wire: Arc<Wire>,
}

struct Wire {
    apiserver: Client,
    state: Mutex<State>,
}

struct State {
    rng: Rng,
    /// Each trouble touches the paths that hold its word, until its end.
    troubles: BTreeMap<Trouble, (&'static str, Instant)>,
    bitten: BTreeMap<Trouble, usize>,
}

impl Link {
    pub async fn start(cluster: &Cluster, rng: Rng) -> Self {
        let state = Mutex::new(State { rng, troubles: BTreeMap::new(), bitten: BTreeMap::new() });
        let wire = Arc::new(Wire { apiserver: cluster.anonymous(), state });
        let carrier = wire.clone();
        Self { relay: Relay::start(cluster, move |request| carrier.clone().carry(request)).await, wire }
    }

    pub fn suffer(&self, trouble: Trouble, paths_with: &'static str, time: Duration) {
        self.wire.state.lock().unwrap().troubles.insert(trouble, (paths_with, Instant::now() + time));
    }

    /// How many events or writes each trouble has touched.
    pub fn bitten(&self) -> Vec<(Trouble, usize)> {
        self.wire.state.lock().unwrap().bitten.clone().into_iter().collect()
    }
}

impl Wire {
    /// When the trouble ends, if it touches this path now. Those that would stop all progress bite by chance.
    fn bites(&self, trouble: Trouble, path: &str) -> Option<Instant> {
        let mut state = self.state.lock().unwrap();
        let &(word, end) = state.troubles.get(&trouble)?;
        let chance = match trouble {
            Trouble::Expiry => 0.1,
            Trouble::LostReply | Trouble::LateWrite | Trouble::Throttling => 0.5,
            _ => 1.0,
        };
        let bites = path.contains(word) && Instant::now() < end && state.rng.f64() < chance;
        bites.then(|| *state.bitten.entry(trouble).or_default() += 1).and(Some(end))
    }

    fn millis(&self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.state.lock().unwrap().rng.u64(range))
    }

    async fn carry(self: Arc<Self>, request: Request<Bytes>) -> Answer {
        let path = request.uri().path().to_owned();
        if request.uri().query().is_some_and(|query| query.contains("watch=")) {
            let reply = self.apiserver.open(request).await?;
            let (encoding, is_stream) = (Encoding::of(&reply), reply.status().is_success());
            let whole = |body: Incoming| body.map_err(Into::into).boxed_unsync();
            return Ok(reply.map(|body| if is_stream { self.watch(path, encoding, body) } else { whole(body) }));
        }
        let writes = request.method() != Method::GET && (path.ends_with("/eviction") || path.ends_with("/status"));
        if writes && self.bites(Trouble::Throttling, &path).is_some() {
            let reply = Response::builder().status(429).header("retry-after", "1");
            return Ok(reply.body(full("Too many requests, please try again later.\n".into()))?);
        }
        if writes && self.bites(Trouble::LateWrite, &path).is_some() {
            let wire = self.clone();
            tokio::spawn(async move {
                sleep(wire.millis(100..1500)).await;
                exchange(&wire.apiserver, request).await
            });
            return self.fail();
        }
        let reply = exchange(&self.apiserver, request).await?;
        if writes && self.bites(Trouble::LostReply, &path).is_some() { self.fail() } else { Ok(reply.map(full)) }
    }

    fn fail(&self) -> Answer {
        if self.state.lock().unwrap().rng.bool() {
            bail!("the connection is dropped");
        }
        let reply = Response::builder().status(504).header("content-type", "application/json");
        Ok(reply.body(full(status(504, "Timeout").to_string().into()))?)
    }

    fn watch(self: Arc<Self>, path: String, encoding: Encoding, mut events: Incoming) -> Body {
        let (sender, receiver) = mpsc::unbounded_channel();
        let read = async move {
            let mut unread = BytesMut::new();
            while let Some(frame) = events.frame().await {
                let Ok(frame) = frame else { return sender.send((Instant::now(), None)) };
                unread.extend_from_slice(&frame.into_data().unwrap_or_default());
                while let Some(event) = encoding.take_event(&mut unread) {
                    if self.bites(Trouble::Silence, &path).is_some() {
                        std::future::pending::<()>().await;
                    }
                    if self.bites(Trouble::Expiry, &path).is_some() {
                        return sender.send((Instant::now(), Some(encoding.expired())));
                    }
                    let lag = self.bites(Trouble::Lag, &path).map_or(Duration::ZERO, |_| self.millis(100..1000));
                    let due = self.bites(Trouble::Freeze, &path).unwrap_or(Instant::now() + lag);
                    sender.send((due, Some(event)))?;
                }
            }
            Ok(())
        };
        let reading = AbortOnDropHandle::new(tokio::spawn(read));
        let frames = stream::unfold((receiver, reading), |(mut receiver, reading)| async move {
            let (due, event): (Instant, Option<Bytes>) = receiver.recv().await?;
            if due > Instant::now() {
                sleep_until(due).await;
            }
            Some((event.map(Frame::data).ok_or_else(|| anyhow::anyhow!("the watch broke")), (receiver, reading)))
        });
        StreamBody::new(frames).boxed_unsync()
    }
}

#[derive(Clone, Copy)]
enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    fn of(reply: &Response<Incoming>) -> Self {
        let is_json = reply.headers().get("content-type").is_some_and(|it| it == "application/json");
        if is_json { Self::Json } else { Self::Protobuf }
    }

    fn take_event(self, unread: &mut BytesMut) -> Option<Bytes> {
        let length = match self {
            Self::Json => unread.iter().position(|byte| *byte == b'\n')? + 1,
            Self::Protobuf => 4 + u32::from_be_bytes(*unread.first_chunk()?) as usize,
        };
        (length <= unread.len()).then(|| unread.split_to(length).freeze())
    }

    /// The event with which the apiserver ends a watch that has fallen too far behind.
    fn expired(self) -> Bytes {
        if let Self::Json = self {
            return format!("{}\n", json!({"type": "ERROR", "object": status(410, "Expired")})).into();
        }
        let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
        let code_410 = vec![6 << 3, 0x9a, 0x03];
        let status = [field(2, b"Failure"), field(3, b"Expired"), field(4, b"Expired"), code_410].concat();
        let kind = [field(1, b"v1"), field(2, b"Status")].concat();
        let object = [b"k8s\0".to_vec(), field(1, &kind), field(2, &status)].concat();
        let event = [field(1, b"ERROR"), field(2, &field(1, &object))].concat();
        [&(event.len() as u32).to_be_bytes(), &event[..]].concat().into()
    }
}

fn status(code: u16, reason: &str) -> harness::Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason})
}
