//! Finds at start-up what would otherwise show as a replica that never turns ready.

use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{Node, Pod, ReplicationController};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, Resource};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use crate::api::nhc::NodeHealthCheck;
use crate::api::zau::ZoneAwareUpdate;
use crate::api::zdb::ZoneDisruptionBudget;
use crate::config::{Config, Controller};

const INSTALL: &str = "install the CRDs with `zonegate crds | kubectl apply -f -`";
/// How long a refusal is put down to CRDs and roles that were applied a moment ago.
const SETTLING: Duration = Duration::from_secs(3);
/// How long an apiserver that does not answer is waited for.
const RESTARTING: Duration = Duration::from_secs(30);

/// Checks that the apiserver answers, accepts zonegate's credentials, and lets it list every kind that it must.
pub async fn check(client: &Client, config: &Config) -> Result<()> {
    fn kind<K: Resource<DynamicType = ()>>(remedy: &'static str) -> (ApiResource, &'static str) {
        (ApiResource::erase::<K>(&()), remedy)
    }
    let built_in = "check that the kubeconfig's server is a Kubernetes apiserver";
    let mut kinds = vec![
        kind::<Pod>(built_in),
        kind::<Node>(built_in),
        kind::<PodDisruptionBudget>(built_in),
        kind::<StatefulSet>(built_in),
        kind::<Deployment>(built_in),
        kind::<ReplicaSet>(built_in),
        kind::<DaemonSet>(built_in),
        kind::<ReplicationController>(built_in),
        kind::<ZoneDisruptionBudget>(INSTALL),
    ];
    if config.runs(Controller::Zau) {
        kinds.push(kind::<ZoneAwareUpdate>(INSTALL));
    }
    if config.runs(Controller::Nhc) {
        kinds.push(kind::<NodeHealthCheck>("install the CRDs with `zonegate crds --nhc | kubectl apply -f -`"));
    }
    for (kind, remedy) in kinds {
        can_list(client, &kind, remedy).await?;
    }
    Ok(())
}

async fn can_list(client: &Client, kind: &ApiResource, if_absent: &str) -> Result<()> {
    let api = Api::<DynamicObject>::all_with(client.clone(), kind);
    let mut waiting = false;
    let mut refused_since = None;
    let started = Instant::now();
    loop {
        let (problem, refused) = match timeout(RESTARTING, api.list_metadata(&ListParams::default().limit(1))).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(kube::Error::Api(status))) => match status.code {
                401 => {
                    (anyhow!("the apiserver does not accept zonegate's credentials; check the kubeconfig's user"), true)
                }
                403 => (anyhow!("{}; give zonegate the chart's ClusterRole", status.message), true),
                404 => (anyhow!("the cluster has no {} ({}); {if_absent}", kind.kind, kind.api_version), true),
                code => (anyhow!("the apiserver answers {code}: {}", status.message), false),
            },
            Ok(Err(error)) => {
                let error = anyhow::Error::new(error);
                (anyhow!("cannot reach the apiserver ({}); check its address and CA", error.root_cause()), false)
            }
            Err(_) => (anyhow!("the apiserver does not answer; check its address"), false),
        };
        let settled = refused && refused_since.get_or_insert_with(Instant::now).elapsed() > SETTLING;
        if settled || started.elapsed() > RESTARTING {
            return Err(problem);
        }
        if !refused && !std::mem::replace(&mut waiting, true) {
            warn!("{problem}; trying for {RESTARTING:?}");
        }
        sleep(Duration::from_millis(250)).await;
    }
}
