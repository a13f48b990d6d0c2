//! An HTTPS server on loopback that passes each request to a function.

use std::sync::Arc;

use bytes::Bytes;
use harness::Cluster;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// Returns the server's URL. It has a certificate from the authority of `cluster`, and ends with the test's runtime.
pub async fn start_server<F>(cluster: &Cluster, handle: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static) -> String
where
    F: Future<Output = anyhow::Result<Response<Body>>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let (acceptor, handle) =
        (TlsAcceptor::from(Arc::new(cluster.authority.server().server_config())), Arc::new(handle));
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            let (handshake, handle) = (acceptor.accept(stream), handle.clone());
            let service = service_fn(move |request: Request<Incoming>| {
                let handle = handle.clone();
                async move {
                    let (head, body) = request.into_parts();
                    let body = body.collect().await?.to_bytes();
                    handle(Request::from_parts(head, body)).await
                }
            });
            tokio::spawn(async move {
                http1::Builder::new().serve_connection(TokioIo::new(handshake.await.ok()?), service).await.ok()
            });
        }
    });
    url
}

pub fn build_response(code: u16, body: impl ToString) -> anyhow::Result<Response<Body>> {
    let body = Full::from(body.to_string()).map_err(|never| match never {}).boxed_unsync();
    Ok(Response::builder().status(code).body(body)?)
}

/// Sends `request` to the apiserver with the credentials of `admin`, and streams the response.
pub async fn forward_as_admin(cluster: &Cluster, mut request: Request<Bytes>) -> anyhow::Result<Response<Body>> {
    request.headers_mut().remove("host");
    Ok(cluster.admin().open(request).await?.map(BodyExt::boxed_unsync))
}
