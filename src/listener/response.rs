//! Backpressure on response bodies.
//!
//! For a client that does not read, hyper would queue hundreds of KiB of each response, and drops a body as soon as its
//! last chunk is queued. Here each chunk is counted until hyper has written it, and keeps the request's permit alive.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, ready};

use bytes::Buf;
use futures_util::future::Either;
use futures_util::task::AtomicWaker;
use http::Response;
use hyper::body::{Body, Frame, SizeHint};

use super::activity::{Activity, UnsentResponse};
use crate::limiter::Permit;

/// The inner body is not polled while this many of its bytes are unsent.
const MAX_UNSENT_BYTES: usize = 16 << 10;
/// The memory that a queued chunk takes beside its data.
const CHUNK_OVERHEAD_BYTES: usize = 256;

pub(super) struct ResponseBody<B> {
    inner: B,
    backlog: Arc<Backlog>,
}

struct Backlog {
    unsent_bytes: AtomicUsize,
    waker: AtomicWaker,
    _guard: Either<Arc<Permit>, UnsentResponse>,
}

pub(super) struct Chunk<D> {
    data: D,
    counted_bytes: usize,
    backlog: Arc<Backlog>,
}

/// Wraps the body. An `Arc<Permit>` in the response's extensions is held until the last byte has been written.
pub(super) fn apply_backpressure<B>(mut response: Response<B>, activity: Arc<Activity>) -> Response<ResponseBody<B>> {
    let guard = match response.extensions_mut().remove::<Arc<Permit>>() {
        Some(permit) => Either::Left(permit),
        None => Either::Right(activity.begin_response()),
    };
    let backlog = Arc::new(Backlog { unsent_bytes: AtomicUsize::new(0), waker: AtomicWaker::new(), _guard: guard });
    response.map(|inner| ResponseBody { inner, backlog })
}

impl Backlog {
    fn is_full(&self) -> bool {
        self.unsent_bytes.load(SeqCst) >= MAX_UNSENT_BYTES
    }
}

impl<B: Body + Unpin> Body for ResponseBody<B> {
    type Data = Chunk<B::Data>;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Self::Data>, B::Error>>> {
        let Self { inner, backlog } = &mut *self;
        if backlog.is_full() {
            backlog.waker.register(cx.waker());
            // Another thread may have dropped the last chunk before the waker was registered.
            if backlog.is_full() {
                return Poll::Pending;
            }
        }
        let count_chunk = |data: B::Data| {
            let counted_bytes = data.remaining() + CHUNK_OVERHEAD_BYTES;
            backlog.unsent_bytes.fetch_add(counted_bytes, SeqCst);
            Chunk { data, counted_bytes, backlog: backlog.clone() }
        };
        Poll::Ready(ready!(Pin::new(inner).poll_frame(cx)).map(|frame| Ok(frame?.map_data(count_chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl<D: Buf> Buf for Chunk<D> {
    fn remaining(&self) -> usize {
        self.data.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.data.chunk()
    }

    fn advance(&mut self, byte_count: usize) {
        self.data.advance(byte_count);
    }
}

impl<D> Drop for Chunk<D> {
    fn drop(&mut self) {
        if self.backlog.unsent_bytes.fetch_sub(self.counted_bytes, SeqCst) >= MAX_UNSENT_BYTES {
            self.backlog.waker.wake();
        }
    }
}
