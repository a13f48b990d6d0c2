//! An apiserver that answers some of zonegate's reads with 429.

use std::sync::{Arc, Mutex};

use harness::{Cluster, Namespace, Options, Zonegate, eventually, json, manifests};
use http::Response;
use http_body_util::BodyExt;

use crate::relay::{Relay, full};

/// The URIs that the relay has seen, each with whether it was throttled.
type Requests = Arc<Mutex<Vec<(String, bool)>>>;

/// A replica for which each request is throttled if `is_throttled` says so, given its URI and the requests before it.
async fn start(
    cluster: &Cluster,
    is_throttled: fn(&str, &[(String, bool)]) -> bool,
) -> (Namespace, Zonegate, Relay, Requests) {
    let (apiserver, requests) = (cluster.anonymous(), Requests::default());
    let recorded = requests.clone();
    let relay = Relay::start(cluster, move |request| {
        let (apiserver, uri) = (apiserver.clone(), request.uri().to_string());
        let mut requests = recorded.lock().unwrap();
        let throttled = is_throttled(&uri, &requests);
        requests.push((uri, throttled));
        async move {
            if throttled {
                return Ok(Response::builder().status(429).header("retry-after", "1").body(full("".into()))?);
            }
            Ok(apiserver.open(request).await?.map(|body| body.map_err(Into::into).boxed_unsync()))
        }
    })
    .await;
    let client = relay.client.with_token(&harness::token("zonegate"));
    let zonegate = cluster.zonegate(env!("CARGO_BIN_EXE_zonegate")).kubeconfig(client.kubeconfig()).start().await;
    let ns = cluster.namespace("throttled").await;
    ns.run(manifests::statefulset("web", 3)).await;
    (ns, zonegate, relay, requests)
}

fn is_pod_watch(uri: &str) -> bool {
    uri.starts_with("/api/v1/pods?watch=")
}

fn count_pod_watches(requests: &[(String, bool)]) -> usize {
    requests.iter().filter(|(uri, _)| is_pod_watch(uri)).count()
}

#[tokio::test]
async fn a_throttled_watch_resumes_with_no_list_and_no_refusal() {
    let cluster = Cluster::start(Options::default()).await;
    let first_renewals = |uri: &str, before: &[_]| is_pod_watch(uri) && (1..3).contains(&count_pod_watches(before));
    let (ns, zonegate, _relay, requests) = start(&cluster, first_renewals).await;
    eventually("the watch has resumed", async || {
        zonegate.admin().dry_evict(&ns.name, "web-0").await.ok();
        count_pod_watches(&requests.lock().unwrap()) > 3
    })
    .await;
    assert_eq!(requests.lock().unwrap().iter().filter(|(uri, _)| uri.starts_with("/api/v1/pods?limit=")).count(), 1);
}

#[tokio::test]
async fn only_a_dry_run_budget_allows_when_budgets_cannot_be_listed() {
    let cluster = Cluster::start(Options::default()).await;
    let (ns, zonegate, ..) = &start(&cluster, |uri, _| uri.contains("/throttled/zonedisruptionbudgets?")).await;
    let reply = zonegate.admin().evict(&ns.name, "web-0").await;
    assert!(reply.code == 429 && reply.message().contains("cannot list zonedisruptionbudgets"), "{reply}");
    ns.budget(manifests::merge(manifests::zdb("web", 0), json!({"spec": {"dryRun": true}}))).await;
    zonegate.admin().evict(&ns.name, "web-0").await.ok();
}
