//! The requests that a drain makes besides the view's.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Request, header::CONTENT_TYPE};
use k8s_openapi::{
    api::core::v1::{Node, Pod, Toleration},
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::{
    api::names::Uid,
    budget::REFUSAL,
    cli::{
        AT_ONCE,
        rights::{self, Right},
        session::{PATIENCE, failure},
        targets::{Named, Site, Target},
        wave::is_up,
    },
};

/// What came of an eviction, with the server's message.
pub enum Reply {
    Evicted,
    /// Nothing happened, and a later attempt may do better.
    Refused(String),
    /// It may have happened.
    Unknown(String),
    /// Nothing happened, and nothing will.
    Fatal(String),
}

/// A pod on one of the nodes, from a live list.
pub struct NodePod {
    pub named: Named,
    pub uid: Uid,
    pub is_mirror: bool,
    pub is_daemon: bool,
    pub tolerates_cordon: bool,
    pub deletion_timestamp: Option<Timestamp>,
}

impl NodePod {
    fn new(site: &Site, Pod { metadata, spec, .. }: Pod) -> Option<Self> {
        let spec = spec?;
        let (node, zone) = site.nodes.get_key_value(spec.node_name.as_deref()?)?;
        let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let matches_cordon = |toleration: &Toleration| {
            matches!(toleration.key.as_deref(), None | Some("" | "node.kubernetes.io/unschedulable"))
                && matches!(toleration.effect.as_deref(), None | Some("" | "NoSchedule"))
        };
        Some(Self {
            named: Named {
                namespace: metadata.namespace?.into(),
                pod: metadata.name?,
                node: node.clone(),
                zone: zone.clone(),
            },
            uid: metadata.uid?.into(),
            is_mirror: metadata.annotations.is_some_and(|all| all.contains_key("kubernetes.io/config.mirror")),
            is_daemon: controller.is_some_and(|owner| owner.kind == "DaemonSet"),
            tolerates_cordon: spec.tolerations.iter().flatten().any(matches_cordon),
            deletion_timestamp: metadata.deletion_timestamp.map(|time| time.0),
        })
    }
}

/// Fails before anything is changed, rather than half-way.
pub async fn require_rights(site: &Site, targets: &[Target]) -> Result<()> {
    let client = &site.session.client;
    let evict = |namespace| Right { verb: "create", group: "", resource: "pods/eviction", namespace };
    let mut needed = rights::to_view(&["get"], site.session.namespace.as_deref());
    needed.retain(|right| !["pods", "poddisruptionbudgets"].contains(&right.resource));
    needed.push(Right { verb: "patch", group: "", resource: "nodes", namespace: None });
    if !evict(None).is_held(client).await? {
        let namespaces: BTreeSet<_> = targets.iter().map(|target| &*target.namespace).collect();
        needed.extend(namespaces.into_iter().map(|namespace| evict(Some(namespace))));
    }
    rights::require(client, needed).await
}

pub async fn cordon(site: &Site) -> Result<()> {
    let (api, patch) = (Api::<Node>::all(site.session.client.clone()), json!({"spec": {"unschedulable": true}}));
    let cordon = async |node: &str| {
        let patched = api.patch_metadata(node, &PatchParams::default(), &Patch::Merge(&patch)).await;
        patched.map(drop).map_err(failure).with_context(|| format!("cannot cordon node {node}"))
    };
    stream::iter(site.nodes.keys()).map(|node| cordon(node)).buffer_unordered(AT_ONCE).try_collect().await
}

pub async fn may_list_all_pods(site: &Site) -> Result<bool> {
    Right { verb: "list", group: "", resource: "pods", namespace: None }.is_held(&site.session.client).await
}

/// The pods of `namespace`, or of all namespaces, that are on the nodes at this moment.
pub async fn list_node_pods(site: &Site, namespace: Option<&str>) -> Result<Vec<NodePod>> {
    let client = site.session.client.clone();
    let api = match namespace {
        Some(namespace) => Api::<Pod>::namespaced(client, namespace),
        None => Api::all(client),
    };
    let list = async |node: &str| {
        let list = api.list(&ListParams::default().fields(&format!("spec.nodeName={node}"))).await;
        let list = list.map_err(failure).with_context(|| format!("cannot list the pods of node {node}"))?;
        Ok(list.into_iter().filter_map(|pod| NodePod::new(site, pod)).collect::<Vec<_>>())
    };
    stream::iter(site.nodes.keys()).map(|node| list(node)).buffer_unordered(AT_ONCE).try_concat().await
}

pub async fn evict(client: &Client, target: &Target, grace_seconds: i64, is_dry_run: bool) -> Reply {
    let (namespace, pod) = (&target.namespace, target.pod());
    // A pod that goes free must not turn Ready first.
    let version = (!is_up(target) && !pod.is_leaving()).then(|| pod.version.to_string());
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": pod.name},
        "deleteOptions": {
            "preconditions": {"uid": pod.uid, "resourceVersion": version},
            "gracePeriodSeconds": (grace_seconds >= 0).then_some(grace_seconds),
            "dryRun": is_dry_run.then_some(["All"]),
        },
    });
    let request = Request::post(format!("/api/v1/namespaces/{namespace}/pods/{}/eviction", pod.name));
    let request = match request.header(CONTENT_TYPE, "application/json").body(eviction.to_string().into_bytes()) {
        Ok(request) => request,
        Err(error) => return Reply::Fatal(error.to_string()),
    };
    match tokio::time::timeout(PATIENCE, client.request_text(request)).await {
        Ok(Ok(_)) => Reply::Evicted,
        Ok(Err(kube::Error::Api(status))) if status.code < 500 => {
            let message = status.message.replace(REFUSAL, "A budget refuses.");
            let mut causes = status.details.iter().flat_map(|details| &details.causes);
            let is_passing = causes.any(|cause| cause.reason == "NamespaceTerminating");
            match status.code {
                // The pod is gone or has changed, which the view is about to show.
                404 | 409 | 429 => Reply::Refused(message),
                403 if is_passing => Reply::Refused(message),
                _ => Reply::Fatal(message),
            }
        }
        Ok(Err(error)) => Reply::Unknown(failure(error).to_string()),
        Err(_) => Reply::Unknown("the server did not answer in time".into()),
    }
}
