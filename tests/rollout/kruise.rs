//! A Kruise StatefulSet. Kruise's manager does not run here, so the test makes the pods that it would.

use harness::{Value, json, manifests, pod};

use crate::stage::{Web, on_delete, sorted, stage, zau};

const VERSION: &str = "apps.kruise.io/v1beta1";

#[tokio::test]
async fn a_kruise_set_is_rolled_out_around_its_reserved_ordinals() {
    let web = Web::new(stage().await.cluster, "kruise").await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "group": "apps.kruise.io", "scope": "Namespaced", "names": {"kind": "StatefulSet", "plural": "statefulsets"},
        "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
    });
    let kind = "CustomResourceDefinition";
    web.admin.apply(&manifests::object("apiextensions.k8s.io/v1", kind, "statefulsets.apps.kruise.io", crd)).await;
    let set = web
        .apply(manifests::merge(on_delete(5), json!({"apiVersion": VERSION, "spec": {"reserveOrdinals": [1]}})))
        .await;
    let path = web.admin.path_of(&set).await;
    let make = async |ordinal: u32, revision: &str| {
        let owner = json!({"apiVersion": VERSION, "kind": "StatefulSet", "name": "web", "uid": pod::uid(&set), "controller": true});
        let metadata = json!({"labels": {"controller-revision-hash": revision}, "ownerReferences": [owner]});
        web.run(manifests::merge(manifests::pod(&format!("web-{ordinal}"), "web"), json!({"metadata": metadata}))).await
    };
    for ordinal in [0, 2, 3, 4, 5] {
        make(ordinal, "one").await;
    }
    let status = json!({"status": {
        "observedGeneration": 1, "currentRevision": "one", "updateRevision": "two",
        "replicas": 5, "readyReplicas": 5, "availableReplicas": 5, "currentReplicas": 5, "updatedReplicas": 0,
    }});
    web.admin.patch(&format!("{path}/status"), &status).await.ok();
    web.zdb("web", 2).await;
    let referee = web.referee("app=web", 2).await;

    web.apply(zau("web", json!({"statefulsetGroup": "apps.kruise.io", "exponentialFactor": "0"}))).await;
    let mut replaced = 0;
    for batch in [&[0, 3][..], &[4], &[2, 5]] {
        web.state("Updating", &format!("web-{} (missing)", batch[0])).await;
        assert_eq!(sorted(&web.deleted(replaced + batch.len()).await[replaced..]), batch);
        replaced += batch.len();
        for ordinal in batch {
            make(*ordinal, "two").await;
        }
    }
    web.finished(&Value::from("two")).await;
    assert_eq!(web.admin.get(&path).await.ok()["status"]["currentRevision"], "two");
    assert_eq!(referee.finish().await.turns, ["a", "b", "c"]);
}
