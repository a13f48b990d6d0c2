//! Reads review bodies, within limits on one body, on all bodies of one scope, and on all bodies together.
//!
//! The limit on a scope keeps whoever knows a few paths from using up the total with bodies that never finish.

use std::pin::pin;

use bytes::Bytes;
use foldhash::HashMap;
use http_body_util::BodyExt;
use hyper::body::Body;
use parking_lot::Mutex;

use super::paths::Scope;

/// A review holds an object twice, each up to the apiserver's 3 MiB.
pub const MAX_BODY: usize = 7 << 20;
/// Does not apply to [`Scope::Unrestricted`], which carries the reviews of all namespaces.
const MAX_SCOPE_BYTES: usize = 12 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReadError {
    #[error("a review may be {MAX_BODY} bytes at most")]
    TooLarge,
    #[error("the webhook is at its limit of {0} bytes of buffered reviews")]
    Overloaded(usize),
    #[error("the review's body is incomplete")]
    Incomplete,
}

/// Accounts for the bodies that are in memory.
#[derive(Default)]
pub struct Buffers(Mutex<Usage>);

#[derive(Default)]
struct Usage {
    total_bytes: usize,
    scope_bytes: HashMap<Scope, usize>,
}

/// One body. Its capacity counts against the limits until it is dropped.
pub struct Buffer<'a> {
    pub bytes: Vec<u8>,
    reserved_bytes: usize,
    scope: &'a Scope,
    buffers: &'a Buffers,
}

impl Buffers {
    /// Reserves the declared length first, so that a review past a limit is refused before any of it is read.
    pub async fn read<'a>(&'a self, scope: &'a Scope, body: impl Body<Data = Bytes>) -> Result<Buffer<'a>, ReadError> {
        let mut buffer = Buffer { bytes: Vec::new(), reserved_bytes: 0, scope, buffers: self };
        buffer.grow_to(body.size_hint().lower().min(MAX_BODY as u64) as usize)?;
        let mut body = pin!(body);
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(|_| ReadError::Incomplete)?.into_data().unwrap_or_default();
            let length = buffer.bytes.len() + chunk.len();
            if length > MAX_BODY {
                return Err(ReadError::TooLarge);
            }
            if length > buffer.reserved_bytes {
                buffer.grow_to(length.next_power_of_two().min(MAX_BODY))?;
            }
            buffer.bytes.extend_from_slice(&chunk);
        }
        Ok(buffer)
    }
}

impl Buffer<'_> {
    fn grow_to(&mut self, capacity: usize) -> Result<(), ReadError> {
        let additional_bytes = capacity - self.reserved_bytes;
        let mut usage = self.buffers.0.lock();
        let scope_bytes = usage.scope_bytes.get(self.scope).unwrap_or(&0) + additional_bytes;
        if scope_bytes > MAX_SCOPE_BYTES && *self.scope != Scope::Unrestricted {
            return Err(ReadError::Overloaded(MAX_SCOPE_BYTES));
        }
        if usage.total_bytes + additional_bytes > MAX_TOTAL_BYTES {
            return Err(ReadError::Overloaded(MAX_TOTAL_BYTES));
        }
        usage.total_bytes += additional_bytes;
        usage.scope_bytes.insert(self.scope.clone(), scope_bytes);
        drop(usage);
        self.reserved_bytes = capacity;
        self.bytes.reserve_exact(capacity - self.bytes.len());
        Ok(())
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        let mut usage = self.buffers.0.lock();
        usage.total_bytes -= self.reserved_bytes;
        if let Some(scope_bytes) = usage.scope_bytes.get_mut(self.scope) {
            *scope_bytes -= self.reserved_bytes;
            if *scope_bytes == 0 {
                usage.scope_bytes.remove(self.scope);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body_util::{Full, StreamBody};
    use hyper::body::Frame;

    use super::*;
    use crate::webhook::paths::Namespaces;
    use crate::webhook::registration::Hook;

    fn make_body(mebibytes: usize) -> Full<Bytes> {
        Full::new(vec![0; mebibytes << 20].into())
    }

    fn make_undeclared_body(mebibytes: usize) -> impl Body<Data = Bytes> {
        StreamBody::new(stream::iter((0..mebibytes).map(|_| Ok::<_, ()>(Frame::data(vec![0; 1 << 20].into())))))
    }

    #[tokio::test]
    async fn full_scope_leaves_room_for_other_scopes() {
        let buffers = Buffers::default();
        let [shop, bank] = ["shop", "bank"].map(|name| Scope::Pods(Hook::Evictions, Namespaces::One(name.into())));
        let first = buffers.read(&shop, make_body(7)).await.unwrap();
        assert_eq!(buffers.read(&shop, make_body(6)).await.err(), Some(ReadError::Overloaded(MAX_SCOPE_BYTES)));
        assert!(buffers.read(&bank, make_body(6)).await.is_ok());
        drop(first);
        assert!(buffers.read(&shop, make_body(6)).await.is_ok());
    }

    #[tokio::test]
    async fn total_limit_counts_bodies_of_undeclared_length() {
        let (buffers, scope) = (Buffers::default(), Scope::Unrestricted);
        let mut open_buffers = Vec::new();
        for _ in 0..MAX_TOTAL_BYTES / MAX_BODY {
            open_buffers.push(buffers.read(&scope, make_undeclared_body(7)).await.unwrap());
        }
        let error = buffers.read(&scope, make_undeclared_body(2)).await.err();
        assert_eq!(error, Some(ReadError::Overloaded(MAX_TOTAL_BYTES)));
        drop(open_buffers);
        let usage = buffers.0.lock();
        assert_eq!((usage.total_bytes, usage.scope_bytes.len()), (0, 0));
    }
}
