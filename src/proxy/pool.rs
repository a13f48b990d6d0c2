//! The connections to the apiserver that are made with one identity, or none.
//!
//! Passed-through requests have connections of their own, over HTTP/1.1 and one request each. A stalled response then
//! blocks only its own socket, where over HTTP/2 it would use up the flow-control window of the whole connection.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::FutureExt;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{HttpConnector, capture_connection},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::client::ConfigExt;
use tokio::{
    io::BufReader,
    net::TcpStream,
    sync::{RwLock, Semaphore},
    time::timeout,
};
use tower::{
    BoxError, Service, ServiceExt, service_fn,
    util::{BoxCloneSyncService, MapResponse},
};

use super::{
    Body,
    socket::{self, Socket},
    upstream::{Failure, SendError},
};
use crate::client::redact_error;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A quiet connection is probed this often, and given up after twice as long again.
const PROBE: Duration = Duration::from_secs(10);
/// Under the apiserver's 90 s, so that no request is sent into a connection that it is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(80);
/// What the apiserver allows on one HTTP/2 connection.
const LANE_STREAMS: usize = 100;
/// The size of hyper's read and write buffers at most, and so of a response's headers.
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// Pass-through connections whose read buffer may grow to [`MAX_BUFFER_BYTES`].
const MAX_LARGE_BUFFERS: usize = 16;
/// Concurrent handshakes for passed-through requests. More would delay evictions, here and in the apiserver.
const MAX_HANDSHAKES: usize = 16;
/// A handshake that takes longer is waiting for the network, and no longer counts towards [`MAX_HANDSHAKES`].
const SLOW_HANDSHAKE: Duration = Duration::from_millis(250);

type Tcp = MapResponse<HttpConnector, fn(TokioIo<TcpStream>) -> TokioIo<Socket<BufReader<TcpStream>>>>;
type Connector = TimeoutConnector<HttpsConnector<Tcp>>;
type Client = legacy::Client<Connector, Body>;
type PassThroughStream = TokioIo<Socket<TokioIo<<Connector as Service<Uri>>::Response>>>;
type PassThroughConnector = BoxCloneSyncService<Uri, PassThroughStream, BoxError>;

/// Limits on connections to the apiserver.
#[derive(Clone, Copy, Debug)]
pub struct PoolLimits {
    /// For evictions, in each pool.
    pub http2_connections: usize,
    /// Concurrent reviews and dry runs that need a connection to themselves, over all pools.
    pub exclusive_calls: usize,
    /// For each HTTP/1.1 client of each pool.
    pub idle_connections: usize,
}

impl PoolLimits {
    /// The limits of a process that has enough file descriptors.
    pub const MAX: Self = Self { http2_connections: 64, exclusive_calls: 512, idle_connections: 256 };

    /// The most evictions that one pool has on their way to the apiserver over HTTP/2.
    pub fn max_streams(&self) -> usize {
        self.http2_connections * LANE_STREAMS
    }
}

pub struct Pool {
    pass_through: legacy::Client<PassThroughConnector, Body>,
    single: Client,
    /// Held by the one request that could share a connection, and has a single one.
    lone: Semaphore,
    /// hyper would queue at one connection's stream limit, and never open another.
    lanes: Vec<Lane>,
}

/// One HTTP/2 connection, opened on first use.
struct Lane {
    client: Client,
    streams: Semaphore,
    /// Written by one request until it has its connection, and then passed by all that came meanwhile, together.
    /// hyper would start a handshake for each request of a first burst.
    connecting: RwLock<()>,
}

impl Lane {
    fn new(client: Client) -> Self {
        Self { client, streams: Semaphore::new(LANE_STREAMS), connecting: RwLock::new(()) }
    }

    async fn request(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let connecting = self.connecting.try_write().ok();
        if connecting.is_none() {
            // Bounded, because a grant must be used soon after it was written.
            let timed_out = |_| Failure::NotSent(format!("connecting timed out after {CONNECT_TIMEOUT:?}").into());
            drop(timeout(CONNECT_TIMEOUT, self.connecting.read()).await.map_err(timed_out)?);
        }
        let mut connection = capture_connection(&mut request);
        let mut reply = self.client.request(request);
        tokio::select! {
            reply = &mut reply => return Ok(reply?),
            () = connection.wait_for_connection_metadata().map(drop) => drop(connecting),
        }
        Ok(reply.await?)
    }
}

impl Pool {
    pub async fn send_pass_through(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        Ok(self.pass_through.request(request).await?)
    }

    /// Sends `request` on a connection that carries no other at the same time.
    pub async fn send_exclusive(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        Ok(self.single.request(request).await?)
    }

    /// One request at a time goes over HTTP/1.1, which the apiserver answers sooner. Those that overlap it take lanes.
    pub async fn send_multiplexed(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        if let Ok(_lone) = self.lone.try_acquire() {
            return self.send_exclusive(request).await;
        }
        match self.lanes.iter().find_map(|lane| Some((lane, lane.streams.try_acquire().ok()?))) {
            Some((lane, _stream)) => lane.request(request).await,
            None => Err(Failure::NotSent(SendError::Overloaded {
                limit: self.lanes.len() * LANE_STREAMS,
                description: "evictions",
            })),
        }
    }

    pub fn new(config: &kube::Config, limits: PoolLimits) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(PROBE));
        tcp.set_keepalive_interval(Some(PROBE));
        tcp.set_keepalive_retries(Some(2));
        let tcp: Tcp = MapResponse::new(tcp, socket::buffered);

        let tls = config.rustls_client_config().map_err(|error| redact_error(&error));
        let tls = tls.context("cannot set up TLS towards the apiserver")?;
        let connector = || {
            let builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
            anyhow::Ok(match config.tls_server_name.clone() {
                Some(name) => builder.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?)),
                None => builder,
            })
        };
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(limits.idle_connections)
            .http1_max_buf_size(MAX_BUFFER_BYTES)
            .http2_keep_alive_interval(PROBE)
            .http2_keep_alive_timeout(2 * PROBE)
            .http2_keep_alive_while_idle(true);
        // TCP's own limit shares the time among a name's addresses. This one covers the TLS handshake too.
        let with_timeout = |https| {
            let mut bounded = TimeoutConnector::new(https);
            bounded.set_connect_timeout(Some(CONNECT_TIMEOUT));
            bounded
        };
        let http2 = with_timeout(connector()?.enable_all_versions().wrap_connector(tcp.clone()));
        let http1 = with_timeout(connector()?.enable_http1().wrap_connector(tcp));
        Ok(Self {
            pass_through: builder.build(create_pass_through_connector(http1.clone())),
            single: builder.build(http1),
            lone: Semaphore::new(1),
            lanes: (0..limits.http2_connections).map(|_| Lane::new(builder.build(http2.clone()))).collect(),
        })
    }
}

/// Limits the concurrent handshakes of `connector`, and the size of each read from its connections.
fn create_pass_through_connector(connector: Connector) -> PassThroughConnector {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    let large_buffers = Arc::new(Semaphore::new(MAX_LARGE_BUFFERS));
    BoxCloneSyncService::new(service_fn(move |uri: Uri| {
        let (connector, handshakes, large_buffers) = (connector.clone(), handshakes.clone(), large_buffers.clone());
        async move {
            let permit = handshakes.acquire().await?;
            let mut connecting = pin!(connector.oneshot(uri));
            let connected = timeout(SLOW_HANDSHAKE, &mut connecting).await;
            drop(permit);
            let stream = match connected {
                Ok(stream) => stream?,
                Err(_) => connecting.await?,
            };
            Ok::<_, BoxError>(socket::limit_reads(stream, large_buffers))
        }
    }))
}
