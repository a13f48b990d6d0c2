//! Installs zonegate's webhook from the chart, and waits until the apiserver calls it.
//!
//! The harness writes no rule and no selector for it: zonegate's own scope controller does, as in a real install.

use serde_json::{Value, json};

use crate::{Cluster, Namespace, command, eventually, free_port, manifests, pod, program, run};

/// The path of the ValidatingWebhookConfiguration that the chart installs.
pub const WEBHOOK_CONFIGURATION: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/zonegate";
/// The chart's `webhook.secret`.
pub(crate) const SECRET: &str = "harness0webhook0secret";
/// The Helm release, which is also the name of the configuration and of the ServiceAccount.
pub(crate) const RELEASE: &str = "zonegate";
/// zonegate's own namespace, since the harness's kubeconfigs name none.
const RELEASE_NAMESPACE: &str = "default";
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/helm/zonegate");

impl Cluster {
    /// Applies the chart's webhook configuration and admission policy, with `webhook.url` set to `origin`
    /// (`https://127.0.0.1:PORT`). `controllers` is the chart's value of that name, separated by commas.
    ///
    /// [`Launch::webhook`](crate::Launch::webhook) does this for the first replica. Call it again to route the webhook
    /// through a load balancer, as the Service does in a cluster.
    pub async fn install_webhook(&self, origin: &str, controllers: Option<&str>) {
        let value = controllers.map(|list| format!("controllers={{{list}}}"));
        self.install_webhook_with_values(origin, value.as_deref().as_slice()).await;
    }

    /// [`install_webhook`](Self::install_webhook), with chart `values` in the syntax of `helm --set`.
    pub async fn install_webhook_with_values(&self, origin: &str, values: &[&str]) {
        let mut helm = command(program("helm"));
        helm.args(["template", RELEASE, CHART, "--namespace", RELEASE_NAMESPACE, "--kube-version=1.30.0"]);
        helm.arg(format!("--set=webhook.url={origin},webhook.secret={SECRET}"));
        helm.arg("--set=crds.install=false,tls.existingSecret=unused");
        helm.arg(format!("--set-file=tls.caBundle={}", self.authority.file.display()));
        helm.args(values.iter().map(|value| format!("--set={value}")));
        // The admission policy restricts the chart's ServiceAccount, whose part the user `zonegate` has here.
        let account = format!("system:serviceaccount:{RELEASE_NAMESPACE}:{RELEASE}");
        for object in manifests::parse(&run(helm).await.ok().replace(&account, "zonegate")) {
            if object["apiVersion"] == "admissionregistration.k8s.io/v1" {
                self.admin().apply(&object).await;
            }
        }
    }
}

impl Namespace {
    /// Waits until the apiserver sends the webhook every operation that this namespace's ZDBs guard.
    pub async fn await_webhook(&self) {
        let budgets = self.get("zdb").await;
        let protected: Vec<_> =
            pod::items(&budgets["items"]).flat_map(|it| pod::items(&it["spec"]["protect"])).collect();
        let optional = [("Delete", "DELETE"), ("InPlaceUpdate", "UPDATE")];
        let optional = optional.into_iter().filter(|(action, _)| protected.iter().any(|it| it == action));
        for operation in optional.map(|(_, operation)| operation).chain(["CREATE"]) {
            eventually(&format!("the webhook's scope has {operation} in {}", self.name), async || {
                let configuration = self.admin.get(WEBHOOK_CONFIGURATION).await.ok();
                pod::items(&configuration["webhooks"]).any(|webhook| self.is_in_scope(webhook, operation))
            })
            .await;
        }
        self.await_webhook_configurations().await;
    }

    fn is_in_scope(&self, webhook: &Value, operation: &str) -> bool {
        webhook["namespaceSelector"].to_string().contains(&json!(self.name).to_string())
            && pod::items(&webhook["rules"]).flat_map(|rule| pod::items(&rule["operations"])).any(|it| it == operation)
    }

    /// Waits until the apiserver's admission chain has loaded every webhook configuration that is stored now.
    ///
    /// It loads them in order, from one watch. So it has done that once a later one, which rejects a marked
    /// PodTemplate and nothing else, takes effect.
    pub async fn await_webhook_configurations(&self) {
        let marker = format!("marker-{}", fastrand::u64(..));
        let labels = json!({"example.com/marker": marker});
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": marker},
            "webhooks": [{
                "name": "marker.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())},
                "objectSelector": {"matchLabels": labels},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["podtemplates"]}],
            }],
        });
        self.admin.apply(&configuration).await;
        let template =
            json!({"metadata": {"name": marker, "labels": labels}, "template": manifests::template("marker")});
        eventually("the apiserver has loaded the webhook configurations", async || {
            let reply = self.admin.post(&self.path("podtemplates?dryRun=All"), &template).await;
            if reply.message().contains("marker.example.com") { Ok(()) } else { Err(reply) }
        })
        .await;
        self.admin.delete(&self.admin.path_of(&configuration).await).await.ok();
    }
}
