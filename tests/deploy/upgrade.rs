//! The webhook keeps guarding across `helm upgrade`, with server-side and with client-side apply.

use harness::{Namespace, eventually, free_port, json};

use crate::release::{Release, WEBHOOKS, wait_until_guarded};
use crate::scope::{add_foreign_term, has_foreign_term};

const APPLY_MODES: [&str; 2] = ["--server-side=true", "--server-side=false"];

/// With zonegate down, an eviction must fail and not pass.
async fn assert_fails_closed(ns: &Namespace) {
    ns.await_webhook_configurations().await;
    let reply = ns.admin.dry_evict(&ns.name, "web-0").await;
    assert!(reply.message().contains("failed calling webhook"), "{reply}");
}

#[tokio::test]
async fn entries_follow_a_new_ca_url_and_timeout() {
    for mode in APPLY_MODES {
        let mut release = Release::on_shared_cluster().await;
        release.upgrade(&[mode]).await;
        let gate = release.start_leader().await;
        let ns = release.create_closed_namespace("moved").await;
        wait_until_guarded(&ns).await;
        drop(gate);

        // The chart makes a new CA if it finds none.
        release.admin.delete("/api/v1/namespaces/zonegate/secrets/zonegate-ca").await.ok();
        release.webhook_port = free_port();
        release.upgrade(&[mode, "--set=webhook.timeoutSeconds=20"]).await;
        assert_fails_closed(&ns).await;
        let _gate = release.start_leader().await;
        wait_until_guarded(&ns).await;
        assert!(release.get_webhooks().await.iter().all(|webhook| webhook["timeoutSeconds"] == 20), "{mode}");
    }
}

/// Applies the fields that the leader of zonegate 0.1.0 applied for a budget that protects `Delete`.
async fn apply_scope_of_0_1_0(release: &Release<'_>, namespace: &str) {
    let term = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": [namespace]});
    let make_webhook = |name, operation, resource, conditions| {
        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
        json!({"name": name, "rules": [rule], "namespaceSelector": {"matchExpressions": [term]}, "matchConditions": conditions})
    };
    let serving = json!({"name": "pod-is-serving", "expression": "!has(oldObject.metadata.deletionTimestamp)"});
    let fields = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "zonegate"},
        "webhooks": [
            make_webhook("evictions.zonegate.io", "CREATE", "pods/eviction", json!([])),
            make_webhook("deletes.zonegate.io", "DELETE", "pods", json!([serving])),
            {"name": "updates.zonegate.io", "rules": []},
        ],
    });
    let path = format!("{WEBHOOKS}?fieldManager=zonegate&force=true");
    release.admin.send("PATCH", &path, "application/apply-patch+yaml", fields.to_string()).await.unwrap().ok();
}

#[tokio::test]
async fn leader_takes_over_the_scope_of_0_1_0() {
    const SECRET: &str = "secretofversionzeroone";
    for mode in APPLY_MODES {
        let release = Release::on_shared_cluster().await;
        let values = format!("--set=secret={SECRET},url=https://127.0.0.1:{}", release.webhook_port);
        release.run_helm(&["install", "zonegate", "tests/deploy/chart-0.1.0", mode, &values]).await;
        let name = format!("legacy-{}", mode.rsplit('=').next().unwrap());
        apply_scope_of_0_1_0(&release, &name).await;
        assert!(add_foreign_term(release.admin).await);

        release.upgrade(&[mode]).await;
        let ns = release.create_closed_namespace(&name).await;
        assert_fails_closed(&ns).await;
        // The old replicas serve this path alone.
        assert!(release.get_webhooks().await[0]["clientConfig"]["url"].to_string().contains(SECRET), "{mode}");

        let _gate = release.start_leader().await;
        let webhooks = eventually("the templates lose their rules", async || {
            Some(release.get_webhooks().await).filter(|webhooks| webhooks[0]["rules"].is_null())
        })
        .await;
        wait_until_guarded(&ns).await;
        assert!(webhooks.iter().all(has_foreign_term), "{webhooks:?}");
        for template in &webhooks[..3] {
            let term_count = template["namespaceSelector"]["matchExpressions"].as_array().map(Vec::len);
            assert!(template["rules"].is_null() && template["matchConditions"].is_null(), "{template}");
            assert_eq!(term_count, Some(1), "{template}");
        }
        assert!(!json!(webhooks[3..]).to_string().contains(SECRET));

        release.upgrade(&[mode]).await;
        assert!(!release.admin.get(WEBHOOKS).await.text().contains(SECRET), "{mode}");
        ns.await_webhook_configurations().await;
        assert_eq!(ns.admin.dry_evict(&ns.name, "web-0").await.code, 429);
    }
}
