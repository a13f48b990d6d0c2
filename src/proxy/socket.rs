//! Sets the size of reads from connections to the apiserver.

use std::{
    io::{IoSlice, Result},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader, ReadBuf},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
};

const RECORD: usize = 16 << 10;
/// hyper doubles its read buffer whenever a read fills it. Reads under 16 KiB keep the buffer at that size.
const MAX_READ_BYTES: usize = 15 << 10;
/// After this many consecutive reads of [`MAX_READ_BYTES`], the response is a bulk transfer, such as a large list.
const BULK_READ_COUNT: usize = 8;

/// A [`Connection`] whose reads may be limited.
pub struct Socket<S> {
    inner: S,
    read_limit: ReadLimit,
}

enum ReadLimit {
    /// Each read returns at most [`MAX_READ_BYTES`].
    Limited {
        full_read_count: usize,
        large_buffers: Arc<Semaphore>,
    },
    Unlimited {
        _large_buffer: Option<OwnedSemaphorePermit>,
    },
}

/// Reads a whole TLS record in one system call. rustls alone asks for 4 KiB at a time.
pub fn buffered(stream: TokioIo<TcpStream>) -> TokioIo<Socket<BufReader<TcpStream>>> {
    let inner = BufReader::with_capacity(RECORD, stream.into_inner());
    TokioIo::new(Socket { inner, read_limit: ReadLimit::Unlimited { _large_buffer: None } })
}

/// Keeps hyper's read buffer small for response bodies. Its own maximum would limit response headers too.
///
/// Small reads cost more CPU, so a bulk transfer lifts the limit if it gets a permit of `large_buffers`. The connection
/// keeps that permit until it closes, as hyper keeps the buffer.
pub fn limit_reads<S>(stream: S, large_buffers: Arc<Semaphore>) -> TokioIo<Socket<TokioIo<S>>> {
    let read_limit = ReadLimit::Limited { full_read_count: 0, large_buffers };
    TokioIo::new(Socket { inner: TokioIo::new(stream), read_limit })
}

impl<S> Connection for Socket<S> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Poll<Result<()>> {
        let Self { inner, read_limit } = &mut *self;
        let (ReadLimit::Limited { full_read_count, large_buffers }, true) =
            (&mut *read_limit, into.remaining() > MAX_READ_BYTES)
        else {
            return Pin::new(inner).poll_read(cx, into);
        };
        let mut limited = ReadBuf::new(into.initialize_unfilled_to(MAX_READ_BYTES));
        ready!(Pin::new(inner).poll_read(cx, &mut limited))?;
        let byte_count = limited.filled().len();
        into.advance(byte_count);

        *full_read_count = if byte_count == MAX_READ_BYTES { *full_read_count + 1 } else { 0 };
        if *full_read_count >= BULK_READ_COUNT
            && let Ok(permit) = large_buffers.clone().try_acquire_owned()
        {
            *read_limit = ReadLimit::Unlimited { _large_buffer: Some(permit) };
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.inner).poll_write(cx, bytes)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, slices: &[IoSlice]) -> Poll<Result<usize>> {
        Pin::new(&mut self.inner).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
