//! Bodies: replies streamed frame by frame, and evictions read whole within limits.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::WaitForCancellationFutureOwned;
use tower::BoxError;

use crate::api::{eviction::MAX_BODY, status::Status};

/// The time that an eviction's body has to arrive.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Real evictions are a few hundred bytes. Those up to this size never wait on others.
const SMALL: usize = 16 << 10;
/// The bytes of all larger ones together.
const LARGE_TOTAL: usize = 4 * MAX_BODY;
/// A chunk keeps the whole buffer that it was read into allocated, so one shorter than this is copied out of it.
const MIN_SHARED_CHUNK_BYTES: usize = 8 << 10;

type ShutdownSignal = Pin<Box<WaitForCancellationFutureOwned>>;

/// A body on its way through the proxy.
pub struct Body(Kind);

enum Kind {
    Whole(Full<Bytes>),
    /// If this one breaks off, so does the next hop: half a list must not look like a whole one.
    Finite(Incoming),
    /// However it ends, it ends cleanly, so that the client resumes it.
    Watch(Incoming, ShutdownSignal),
    /// A clean end tells the client that the container has stopped, so any other end is an error.
    FollowedLog(Incoming, ShutdownSignal),
}

impl Body {
    pub(super) fn finite(body: Incoming) -> Self {
        Self(Kind::Finite(body))
    }

    pub(super) fn watch(body: Incoming, shutdown: WaitForCancellationFutureOwned) -> Self {
        Self(Kind::Watch(body, Box::pin(shutdown)))
    }

    pub(super) fn followed_log(body: Incoming, shutdown: WaitForCancellationFutureOwned) -> Self {
        Self(Kind::FollowedLog(body, Box::pin(shutdown)))
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self(Kind::Whole(Full::new(bytes)))
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.0 {
            Kind::Whole(body) => Pin::new(body).poll_frame(cx).map_err(|never| match never {}),
            Kind::Finite(body) => poll_incoming(body, cx),
            Kind::Watch(body, shutdown) => match poll_incoming(body, cx) {
                Poll::Ready(Some(Err(_))) => Poll::Ready(None),
                // Only in a pause, which is almost always between two events.
                Poll::Pending => shutdown.as_mut().poll(cx).map(|()| None),
                frame => frame,
            },
            Kind::FollowedLog(body, shutdown) => match poll_incoming(body, cx) {
                Poll::Pending => shutdown.as_mut().poll(cx).map(|()| Some(Err("zonegate is shutting down".into()))),
                frame => frame,
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(body) => body.is_end_stream(),
            Kind::Finite(body) | Kind::Watch(body, _) | Kind::FollowedLog(body, _) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(body) => body.size_hint(),
            Kind::Finite(body) | Kind::Watch(body, _) | Kind::FollowedLog(body, _) => body.size_hint(),
        }
    }
}

fn poll_incoming(body: &mut Incoming, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
    let copy_if_short =
        |chunk: Bytes| if chunk.len() < MIN_SHARED_CHUNK_BYTES { Bytes::copy_from_slice(&chunk) } else { chunk };
    Poll::Ready(ready!(Pin::new(body).poll_frame(cx)).map(|frame| Ok(frame?.map_data(copy_if_short))))
}

/// The memory set aside for large evictions.
pub(super) struct Buffers(Semaphore);

/// An eviction's body, and its share of [`Buffers`].
pub(super) struct Buffered<'a> {
    pub bytes: Bytes,
    _share: Option<SemaphorePermit<'a>>,
}

impl Buffers {
    pub fn new() -> Self {
        Self(Semaphore::new(LARGE_TOTAL))
    }

    pub async fn read(&self, body: Incoming) -> Result<Buffered<'_>, Status<'static>> {
        tokio::time::timeout(READ_TIMEOUT, self.collect(body)).await.unwrap_or_else(|_| {
            let message = format!("the body of the eviction did not arrive within {READ_TIMEOUT:?}");
            Err(Status::failure(StatusCode::REQUEST_TIMEOUT, message))
        })
    }

    async fn collect(&self, mut body: Incoming) -> Result<Buffered<'_>, Status<'static>> {
        let declared = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let (mut bytes, mut share) = (Vec::new(), None);
        let mut make_room = |length| {
            if length > MAX_BODY {
                let message = format!("Request entity too large: limit is {MAX_BODY}");
                return Err(Status::failure(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            if length > SMALL && share.is_none() {
                let busy = |_| Status::not_now("TooManyLargeRequests", "zonegate is reading too many large evictions");
                share = Some(self.0.try_acquire_many(declared.unwrap_or(MAX_BODY) as u32).map_err(busy)?);
            }
            Ok(())
        };
        make_room(declared.unwrap_or(0))?;
        while let Some(frame) = body.frame().await {
            let broken = |_| Status::failure(StatusCode::BAD_REQUEST, "the body of the eviction broke off");
            if let Some(data) = frame.map_err(broken)?.data_ref() {
                make_room(bytes.len() + data.len())?;
                bytes.extend_from_slice(data);
            }
        }
        Ok(Buffered { bytes: bytes.into(), _share: share })
    }
}
