//! How each kind of owner and node is counted, and how the watches behind the counts recover.

mod custom;
mod kruise;
mod nodes;
mod owners;
mod watches;

use harness::{Cluster, Namespace, Value, ZONES, Zonegate, eventually, json, manifests};
use tokio::sync::OnceCell;

const BIN: &str = env!("CARGO_BIN_EXE_zonegate");

/// Of any group. Everything else is forbidden to the zonegate under test.
const READABLE: [&str; 16] = [
    "pods",
    "nodes",
    "poddisruptionbudgets",
    "zonedisruptionbudgets",
    "statefulsets",
    "deployments",
    "replicasets",
    "replicationcontrollers",
    "daemonsets",
    "clonesets",
    "jobs",
    "broadcastjobs",
    "flocks",
    "flocks/scale",
    "herds",
    "leases",
];

/// A zonegate with limited rights.
async fn gate() -> &'static Zonegate {
    static GATE: OnceCell<Zonegate> = OnceCell::const_new();
    GATE.get_or_init(async || {
        let cluster = Cluster::shared().await;
        cluster.allow("dave", &["get", "list", "watch"], &READABLE).await;
        cluster
            .allow("dave", &["create", "update", "patch"], &["leases", "events", "zonedisruptionbudgets/status"])
            .await;
        cluster.zonegate(BIN).kubeconfig(cluster.client("dave").kubeconfig()).args(["--controllers=zdb"]).start().await
    })
    .await
}

async fn namespace(name: &str) -> Namespace {
    gate().await;
    Cluster::shared().await.namespace(name).await
}

/// Waits until `zdb/web` allows this many in zones a, b and c, and has this many missing.
async fn await_counts(ns: &Namespace, allowed: [u64; 3], missing: u64) {
    eventually(&format!("{} allows {allowed:?} with {missing} missing", ns.name), async || {
        let status = ns.get("zdb/web").await["status"].take();
        let count = |value: &Value| value.as_u64().unwrap_or(0);
        let counts = (ZONES.map(|zone| count(&status["disruptionsAllowed"][zone])), count(&status["missingPods"]));
        if counts == (allowed, missing) { Ok(()) } else { Err(status.to_string()) }
    })
    .await;
}

/// Waits until a dry run of the pod's eviction is refused in these words.
async fn await_refusal(ns: &Namespace, pod: &str, words: &str) {
    eventually(&format!("{pod} is refused with {words:?}"), async || {
        let reply = gate().await.admin().dry_evict(&ns.name, pod).await;
        if reply.code == 429 && reply.message().contains(words) { Ok(()) } else { Err(reply) }
    })
    .await;
}

async fn evict(ns: &Namespace, pod: &str) {
    eventually(&format!("{pod} is evicted"), async || {
        let reply = gate().await.admin().evict(&ns.name, pod).await;
        if reply.code == 201 { Ok(()) } else { Err(reply) }
    })
    .await;
}

/// A CRD that takes any spec and status, and stores the first of `versions`.
fn crd(group: &str, kind: &str, versions: &[&str], has_scale: bool) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let mut subresources = json!({"status": {}});
    if has_scale {
        subresources["scale"] = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    }
    let version = |name: &&str| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        json!({"name": name, "served": true, "storage": *name == versions[0], "schema": schema, "subresources": subresources})
    };
    let versions: Vec<_> = versions.iter().map(version).collect();
    let spec =
        json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
    manifests::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), spec)
}

/// Stands in for a custom owner's controller: runs `web-N` in the zone whose number is N modulo 3.
async fn run_pods(ns: &Namespace, owner: &Value, ordinals: impl IntoIterator<Item = usize>) {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    });
    for ordinal in ordinals {
        let node = ns.node(ZONES[ordinal % 3], 0);
        let patch = json!({"metadata": {"ownerReferences": [reference]}, "spec": {"nodeName": node}});
        let pod = manifests::merge(manifests::pod(&format!("web-{ordinal}"), "web"), patch);
        // A pod of the same name may still be terminating.
        eventually("the name is free", async || ns.admin.post(&ns.path("pods"), &pod).await.code == 201).await;
        let path = format!("pods/web-{ordinal}");
        eventually("the pod runs", async || harness::pod::is_available(&ns.get(&path).await)).await;
    }
}
