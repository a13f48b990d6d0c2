//! An HTTP/2 client that opens watches and then stops reading its socket, as a frozen Go process does.
//!
//! It has Go's large flow-control windows, so only TCP stops the server from sending. The benchmarks use it too.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{LocalBoxFuture, join_all};
use harness::Cluster;
use http::Request;
use http_body_util::Empty;
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{io, net::TcpStream};
use tokio_rustls::TlsConnector;

/// Its connection closes when it is dropped.
pub struct StalledClient {
    /// The watches that got 200. Every other got 429.
    pub watches: Vec<Incoming>,
    /// Copies between the socket and hyper, and is no longer polled.
    _transport: LocalBoxFuture<'static, io::Result<(u64, u64)>>,
}

impl StalledClient {
    /// Sends `count` requests at once for `path` to the proxy on `port`, and returns when all have response headers.
    pub async fn open_watches(cluster: &Cluster, port: u16, token: &str, path: &str, count: usize) -> Self {
        let mut config = cluster.authority.client_config(None);
        config.alpn_protocols = vec![b"h2".into()];
        let tcp = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let mut tls = TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), tcp).await.unwrap();
        let (client_end, mut socket_end) = io::duplex(64 << 10);
        let mut transport = Box::pin(async move { io::copy_bidirectional(&mut tls, &mut socket_end).await });

        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_connection_window_size(1 << 30).initial_stream_window_size(4 << 20);
        let (sender, connection) = builder.handshake(TokioIo::new(client_end)).await.unwrap();
        tokio::spawn(connection);
        let open_watch = async |_| {
            let request = Request::get(format!("https://localhost{path}"));
            let request = request.header("authorization", format!("Bearer {token}")).body(Empty::<Bytes>::new());
            let response = sender.clone().send_request(request.unwrap()).await.unwrap();
            assert!([200, 429].contains(&response.status().as_u16()), "{response:?}");
            (response.status() == 200).then(|| response.into_body())
        };
        let responses = tokio::select! {
            responses = join_all((0..count).map(open_watch)) => responses,
            result = &mut transport => panic!("the connection closed: {result:?}"),
        };
        Self { watches: responses.into_iter().flatten().collect(), _transport: transport }
    }
}
