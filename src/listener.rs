//! The one accept loop, shared by the proxy, the webhook and the admin port.
//!
//! It speaks HTTP/1.1 (with upgrades) and HTTP/2, and bounds what a client can hold before a handler sees a request.
//! Request bodies are the handler's to bound. At shutdown, a connection that was accepted still gets its answer.

mod activity;
mod bind;
mod connections;
mod response;

use std::error::Error;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustls::pki_types::CertificateDer;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio_util::io::InspectReader;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use self::activity::BusyConnections;
pub use self::activity::{ActiveRequest, Activity};
use self::connections::Connections;
use self::response::apply_backpressure;
use crate::shutdown::Shutdown;
use crate::tls::Tls;

/// Connections on one listener, unless `--max-connections` says otherwise.
pub const MAX_CONNECTIONS: usize = 10_000;
/// The request line and headers together. Tokens that list hundreds of groups reach a quarter of this.
pub const MAX_HEADER_BYTES: usize = 256 * 1024;
/// Header lines in an HTTP/1.1 request. Each impersonated group takes one.
pub const MAX_HEADERS: usize = 1_000;
/// Requests in flight on one HTTP/2 connection. Clients open another connection for more.
pub const MAX_STREAMS: u32 = 1_000;
/// The time for the TLS handshake, and again for the first request's headers.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// The time between HTTP/1.1 requests. Go clients close at 90 s, so they never send into a closing connection.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How often a quiet HTTP/2 client is pinged, and how long it has to answer.
const PING: Duration = Duration::from_secs(30);
/// The most that an HTTP/2 connection gathers for one write.
const WRITE_BATCH: usize = 32 * 1024;
/// The most encrypted bytes that wait for a client to read.
const MAX_TLS_BUFFER_BYTES: usize = WRITE_BATCH;
/// The HTTP/2 receive window of one request: a quarter of the connection's, so that a stalled upload blocks no other.
const STREAM_WINDOW_BYTES: u32 = 256 * 1024;

/// The other end of a connection.
#[derive(Debug)]
pub struct Peer {
    pub addr: SocketAddr,
    /// The client's own certificate, verified during the handshake against the listener's client CA.
    pub certificate: Option<CertificateDer<'static>>,
    pub activity: Arc<Activity>,
}

/// Answers requests. Any `Fn(Request<Incoming>, Arc<Peer>) -> impl Future<Output = Response<_>>` is one.
pub trait Handler: Fn(Request<Incoming>, Arc<Peer>) -> Self::Reply + Clone + Send + Sync + 'static {
    type Reply: Future<Output = Response<Self::Body>> + Send + 'static;
    type Body: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + Unpin + 'static;
}

impl<H, F, B> Handler for H
where
    H: Fn(Request<Incoming>, Arc<Peer>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + Unpin + 'static,
{
    type Reply = F;
    type Body = B;
}

/// A bound socket that is not yet served.
pub struct Listener {
    name: &'static str,
    socket: TcpListener,
    addr: SocketAddr,
    tls: Option<Arc<Tls>>,
    max_connections: usize,
    handshake_runtime: Option<Handle>,
}

impl Listener {
    /// Binds `addr`. `name` stands for the listener in logs and errors.
    pub fn bind(name: &'static str, addr: SocketAddr, tls: Option<Arc<Tls>>) -> anyhow::Result<Self> {
        let socket = bind::create_listener(addr).with_context(|| format!("the {name} cannot listen on {addr}"))?;
        Ok(Self {
            name,
            addr: socket.local_addr()?,
            socket,
            tls,
            max_connections: MAX_CONNECTIONS,
            handshake_runtime: None,
        })
    }

    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Runs TLS handshakes on `runtime`, so that many new connections do not delay requests on open ones.
    pub fn handshake_runtime(self, runtime: Handle) -> Self {
        Self { handshake_runtime: Some(runtime), ..self }
    }

    /// The address in use, with the port that the system chose for port 0.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Serves in the background until `shutdown` begins.
    pub fn serve(self, shutdown: &Shutdown, handler: impl Handler) {
        info!(listener = self.name, addr = %self.addr, "listening");
        shutdown.spawn(self.accept(shutdown.clone(), handler));
    }

    async fn accept(self, shutdown: Shutdown, handler: impl Handler) {
        let busy_connections = BusyConnections::new(self.max_connections);
        let mut connections = Connections::new(self.max_connections);
        let handshake_runtime = self.handshake_runtime.unwrap_or_else(Handle::current);
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                () = connections.wait_for_sweep() => {
                    connections.sweep();
                    continue;
                }
                () = shutdown.begun() => return,
            };
            let (stream, addr) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Most likely out of file descriptors, which only time mends.
                    warn!(listener = self.name, %error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let permit = connections.acquire_permit().await;
            let activity = Activity::new(busy_connections.clone());
            let connection = Connection {
                addr,
                tls: self.tls.clone(),
                handshake_runtime: handshake_runtime.clone(),
                activity: activity.clone(),
                shutdown: shutdown.clone(),
            };
            connections
                .insert(activity, shutdown.spawn(connection.run(stream, permit, handler.clone())).abort_handle());
        }
    }
}

struct Connection {
    addr: SocketAddr,
    tls: Option<Arc<Tls>>,
    handshake_runtime: Handle,
    activity: Arc<Activity>,
    shutdown: Shutdown,
}

impl Connection {
    async fn run(self, stream: TcpStream, permit: OwnedSemaphorePermit, handler: impl Handler) {
        let addr = self.addr;
        if let Err(error) = self.greet(stream, permit, handler).await {
            debug!(%addr, %error, "connection failed");
        }
    }

    async fn greet(
        self,
        stream: TcpStream,
        permit: OwnedSemaphorePermit,
        handler: impl Handler,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        stream.set_nodelay(true)?;
        // A quiet tunnel or HTTP/1.1 watch whose client has vanished would otherwise keep its permit.
        socket2::SockRef::from(&stream).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(PING))?;
        // The stream owns the permit, so that it still counts after an upgrade has taken it away.
        let activity = self.activity.clone();
        let stream = InspectReader::new(stream, move |bytes: &[u8]| {
            let _held = &permit;
            activity.record_read(bytes.len());
        });
        let Some(tls) = &self.tls else {
            return self.converse(stream, None, handler).await;
        };
        let handshake = tls.acceptor().accept_with(stream, |tls| tls.set_buffer_limit(Some(MAX_TLS_BUFFER_BYTES)));
        let handshake = AbortOnDropHandle::new(self.handshake_runtime.spawn(handshake));
        let stream = timeout(GREETING_TIMEOUT, handshake).await???;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            return self.converse(stream, certificate, handler).await;
        }
        let (incoming, outgoing) = io::split(stream);
        let (pipe, written) = io::duplex(WRITE_BATCH);
        let send = send_in_batches(written, outgoing);
        let converse = self.converse(io::join(incoming, pipe), certificate, handler);
        match select(pin!(converse), pin!(send)).await {
            Either::Left((ended, rest)) => ended.and(Ok(timeout(PING, rest).await??)),
            Either::Right((sent, _)) => Ok(sent?),
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        certificate: Option<CertificateDer<'static>>,
        handler: impl Handler,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let peer = Arc::new(Peer { addr: self.addr, certificate, activity: self.activity.clone() });
        let asked = Arc::new(Notify::new());
        let service = service_fn({
            let asked = asked.clone();
            move |request| {
                asked.notify_one();
                let activity = peer.activity.clone();
                activity.record_request();
                handler(request, peer.clone()).map(|response| Ok::<_, !>(apply_backpressure(response, activity)))
            }
        });
        let protocols = protocols();
        let mut connection = pin!(protocols.serve_connection_with_upgrades(TokioIo::new(stream), service));

        // Shutdown waits for the first request: clients do not repeat a POST that a new connection dropped.
        tokio::select! {
            ended = connection.as_mut() => return ended,
            asked = timeout(GREETING_TIMEOUT, asked.notified()) => asked?,
        }
        tokio::select! {
            ended = connection.as_mut() => return ended,
            () = self.shutdown.begun() => connection.as_mut().graceful_shutdown(),
        }
        connection.await
    }
}

/// hyper writes each HTTP/2 frame by itself, even the empty one that ends a body. Here all that are ready leave together.
async fn send_in_batches(mut frames: DuplexStream, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut batch = Vec::with_capacity(WRITE_BATCH);
    while frames.read_buf(&mut batch).await? > 0 {
        if batch.len() < WRITE_BATCH {
            // The tasks that can run now may have more to add.
            yield_now().await;
            frames.read_buf(&mut batch).now_or_never().transpose()?;
        }
        socket.write_all(&batch).await?;
        socket.flush().await?;
        batch.clear();
    }
    socket.shutdown().await
}

fn protocols() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .max_headers(MAX_HEADERS);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        // By default, a client that gives up 21 unread requests loses its connection and all else that is on it.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .keep_alive_interval(PING)
        .keep_alive_timeout(PING);
    builder
}

/// A reply whose whole body is at hand.
pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// A reply of one line of text.
pub fn text(status: StatusCode, line: impl std::fmt::Display) -> Response<Full<Bytes>> {
    reply(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

#[cfg(test)]
mod tests;
