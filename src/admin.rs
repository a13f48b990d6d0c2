//! The plain HTTP port: probes and metrics.
//!
//! Readiness does not follow the view's health. A replica with a broken watch still passes all other traffic, and an
//! apiserver outage would otherwise take every replica out of its Service at once.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use futures_util::stream;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;

use crate::listener::{reply, text};
use crate::metrics::Metrics;

pub struct Admin {
    metrics: Arc<Metrics>,
    /// The self-signed serving certificate, which clients can get nowhere else.
    certificate: Option<String>,
    unready: ArcSwapOption<&'static str>,
}

impl Admin {
    /// Starts unready.
    pub fn new(metrics: Arc<Metrics>, certificate: Option<String>) -> Arc<Self> {
        let unready = ArcSwapOption::from_pointee("the cluster has not been read yet");
        Arc::new(Self { metrics, certificate, unready })
    }

    pub fn set_ready(&self) {
        self.unready.store(None);
    }

    pub fn set_stopping(&self) {
        self.unready.store(Some(Arc::new("shutting down")));
    }

    pub fn handle(&self, path: &str) -> Response<UnsyncBoxBody<Bytes, !>> {
        if path != "/metrics" {
            return self.answer(path).map(BodyExt::boxed_unsync);
        }
        let pieces = stream::iter(self.metrics.render().map(|piece| Ok(Frame::data(piece.into()))));
        reply(StatusCode::OK, prometheus::TEXT_FORMAT, "").map(|_| StreamBody::new(pieces).boxed_unsync())
    }

    fn answer(&self, path: &str) -> Response<Full<Bytes>> {
        match (path, &self.certificate) {
            ("/livez", _) => text(StatusCode::OK, "ok"),
            ("/readyz", _) => match &*self.unready.load() {
                None => text(StatusCode::OK, "ok"),
                Some(why) => text(StatusCode::SERVICE_UNAVAILABLE, why),
            },
            ("/tls.crt", Some(pem)) => reply(StatusCode::OK, "application/x-pem-file", pem.clone()),
            _ => text(StatusCode::NOT_FOUND, "this port serves /metrics, /readyz and /livez"),
        }
    }
}
