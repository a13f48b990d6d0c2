//! A TLS server on loopback that hands each request, whole, to a function.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use harness::{Client, Cluster, background};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

pub type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

/// An error breaks off the exchange with no reply.
pub type Answer = anyhow::Result<Response<Body>>;

pub struct Relay {
    /// `admin`, through this relay.
    pub client: Client,
    connections: Arc<AtomicUsize>,
    _accepting: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn start<F>(cluster: &Cluster, handle: impl Fn(Request<Bytes>) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = cluster.admin().at(&format!("https://{}", listener.local_addr().unwrap()));
        let mut tls = cluster.authority.server().server_config();
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        let connections = Arc::new(AtomicUsize::new(0));
        let accepted = connections.clone();
        let accept = async move {
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                accepted.fetch_add(1, Ordering::Relaxed);
                let (acceptor, handle) = (acceptor.clone(), handle.clone());
                let service = service_fn(move |request| {
                    let handle = handle.clone();
                    async move {
                        let request = whole(request).await?;
                        handle(request).await
                    }
                });
                tokio::spawn(async move {
                    stream.set_nodelay(true).ok()?;
                    let stream = TokioIo::new(acceptor.accept(stream).await.ok()?);
                    auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await.ok()
                });
            }
        };
        Self { client, connections, _accepting: background(accept) }
    }

    /// How many it has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}

/// The request as [`Client::open`] takes it.
async fn whole(request: Request<Incoming>) -> anyhow::Result<Request<Bytes>> {
    let (mut head, body) = request.into_parts();
    head.uri = head.uri.path_and_query().map_or("/", |path| path.as_str()).parse()?;
    head.version = http::Version::HTTP_11;
    head.extensions.clear();
    for name in ["host", "transfer-encoding", "accept-encoding"] {
        head.headers.remove(name);
    }
    Ok(Request::from_parts(head, body.collect().await?.to_bytes()))
}

pub fn full(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(Into::into).boxed_unsync()
}

/// Sends a request and reads all of its reply.
pub async fn exchange(upstream: &Client, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
    let (head, body) = upstream.open(request).await?.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}
