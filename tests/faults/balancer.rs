//! Load balancers that send a request again when its server died under it.
//!
//! kubectl gives up on a broken connection or a restarting apiserver, with zonegate or without. The balancers hide
//! just those two. Whatever a replica answers to an eviction reaches the drain.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use harness::{Client, Cluster};
use http::{Request, Response};

use crate::fault::{Install, Replica};
use crate::relay::{Relay, exchange, full};

pub struct Doors {
    pub proxy: Relay,
    pub apiserver: Relay,
    _webhook: Option<Relay>,
}

impl Doors {
    pub async fn open(cluster: &Cluster, replicas: &[Replica], install: Install) -> Self {
        let proxies = replicas.iter().map(|it| it.zonegate.anonymous().clone());
        let mut webhook = None;
        if install == Install::WithWebhook {
            let webhooks = replicas.iter().map(|it| cluster.anonymous().at(&it.zonegate.webhook_origin()));
            let balancer = webhook.insert(balance(cluster, webhooks.collect(), |_, _| false).await);
            // The apiserver answers 500 if no replica replies in time. Restarting all of them on a loaded machine, or
            // repeating a review whose replica was killed, can take longer than the default of 15 s.
            cluster.install_webhook_with_values(&balancer.client.url, &["webhook.timeoutSeconds=30"]).await;
        }
        let passed_through = |path: &str, reply: &_| !path.ends_with("/eviction") && is_restarting(reply);
        Self {
            proxy: balance(cluster, proxies.collect(), passed_through).await,
            apiserver: balance(cluster, [cluster.anonymous()].into(), |_, reply| is_restarting(reply)).await,
            _webhook: webhook,
        }
    }
}

fn is_restarting(reply: &Response<Bytes>) -> bool {
    let code = reply.status().as_u16();
    matches!(code, 502 | 503) || (code == 403 && String::from_utf8_lossy(reply.body()).contains("not yet ready"))
}

async fn balance(cluster: &Cluster, servers: Arc<[Client]>, repeats: fn(&str, &Response<Bytes>) -> bool) -> Relay {
    let turn = Arc::new(AtomicUsize::new(0));
    let handle = move |request: Request<Bytes>| {
        let (servers, turn) = (servers.clone(), turn.clone());
        async move {
            loop {
                let server = &servers[turn.fetch_add(1, Ordering::Relaxed) % servers.len()];
                match exchange(server, request.clone()).await {
                    Ok(reply) if !repeats(request.uri().path(), &reply) => return Ok(reply.map(full)),
                    _ => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        }
    };
    Relay::start(cluster, handle).await
}
