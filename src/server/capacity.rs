//! Divides the process's file descriptors, so that no kind of traffic can take those of another.
//!
//! Each limit is the smaller of its setting and its number of shares, where a share is 1/64 of the descriptors:
//!
//! | Use | Shares |
//! |---|---|
//! | Connections to the proxy, the webhook and the admin port | 20, 8 and 1, and an eighth more for refusals |
//! | Connections to the apiserver for passed-through requests | 12, and 1 idle for each of two identities |
//! | Connections to the apiserver for evictions and reviews | 2, and 1 idle and 1 HTTP/2 for each identity |
//! | zonegate's own watches, reads, writes and files | the other 11 |

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{info, warn};

use crate::config::Config;
use crate::proxy::PoolLimits;

const SHARE_COUNT: usize = 64;
const MIN_DESCRIPTORS: usize = 256;

#[derive(Debug)]
pub struct Capacity {
    pub proxy_connections: usize,
    pub webhook_connections: usize,
    pub admin_connections: usize,
    pub pass_through_requests: usize,
    pub pool_limits: PoolLimits,
}

impl Capacity {
    /// Raises the soft limit on file descriptors to the hard limit, and divides it.
    pub fn allocate(config: &Config) -> Result<Self> {
        let descriptors = raise_descriptor_limit();
        ensure!(
            descriptors >= MIN_DESCRIPTORS,
            "the limit on open files is {descriptors}, and zonegate needs {MIN_DESCRIPTORS}; raise it with `ulimit -n`"
        );
        let share = descriptors / SHARE_COUNT;
        let capacity = Self {
            proxy_connections: config.max_connections.min(20 * share),
            webhook_connections: config.max_connections.min(8 * share),
            admin_connections: config.max_connections.min(share),
            pass_through_requests: config.max_pass_through_requests.min(12 * share),
            pool_limits: PoolLimits {
                http2_connections: share.min(PoolLimits::MAX.http2_connections),
                exclusive_calls: (2 * share).min(PoolLimits::MAX.exclusive_calls),
                idle_connections: share.min(PoolLimits::MAX.idle_connections),
            },
        };
        let Self { proxy_connections, webhook_connections, pass_through_requests, .. } = capacity;
        info!(descriptors, proxy_connections, webhook_connections, pass_through_requests, "limits");
        if pass_through_requests < config.max_pass_through_requests {
            warn!(
                "the limit of {descriptors} open files lowers --max-pass-through-requests to {pass_through_requests}"
            );
        }
        Ok(capacity)
    }
}

/// Returns the soft limit that is then in effect.
fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        warn!(%error, "cannot raise the soft limit on open files to the hard limit");
    }
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
