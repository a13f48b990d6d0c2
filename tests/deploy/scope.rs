//! The webhook entries that the leader writes, the paths in them, and the admission policy that limits them.

use std::time::{Duration, Instant};

use harness::manifests::{self, merge};
use harness::{Client, Namespace, Value, eventually, json};

use crate::CHART;
use crate::release::{Release, WEBHOOKS, items, make_protecting_budget, text, wait_until_guarded};

/// One of the terms that AKS adds to every webhook.
fn make_foreign_term() -> Value {
    json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]})
}

pub fn has_foreign_term(webhook: &Value) -> bool {
    items(&webhook["namespaceSelector"]["matchExpressions"]).any(|term| *term == make_foreign_term())
}

fn push_item(list: &mut Value, item: Value) {
    *list = items(list).cloned().chain([item]).collect();
}

/// Reads the configuration, and writes it if `edit` changes a webhook. Returns false on a conflict.
async fn try_edit_webhooks(admin: &Client, edit: impl Fn(&mut Value)) -> bool {
    let live = admin.get(WEBHOOKS).await.ok();
    let mut edited = live.clone();
    edited["webhooks"].as_array_mut().unwrap().iter_mut().for_each(edit);
    if edited == live {
        return true;
    }
    let reply = admin.put(WEBHOOKS, &edited).await;
    assert!(matches!(reply.code, 200 | 409), "{reply}");
    reply.code == 200
}

/// Adds the term to each webhook that lacks it. Returns false on a conflict.
pub async fn add_foreign_term(admin: &Client) -> bool {
    try_edit_webhooks(admin, |webhook| {
        if !has_foreign_term(webhook) {
            push_item(&mut webhook["namespaceSelector"]["matchExpressions"], make_foreign_term());
        }
    })
    .await
}

fn is_active(webhook: &Value) -> bool {
    webhook["rules"].is_array()
}

#[tokio::test]
async fn foreign_terms_and_conditions_survive_a_scope_change() {
    let release = Release::on_shared_cluster().await;
    release.upgrade(&[]).await;
    let _gate = release.start_leader().await;
    wait_until_guarded(&release.create_closed_namespace("first").await).await;
    let condition = json!({"name": "not-break-glass", "expression": "request.userInfo.username != 'break-glass'"});
    let add_condition = |webhook: &mut Value| push_item(&mut webhook["matchConditions"], condition.clone());
    eventually("the term is added", || add_foreign_term(release.admin)).await;
    eventually("the condition is added", || try_edit_webhooks(release.admin, add_condition)).await;

    wait_until_guarded(&release.create_closed_namespace("second").await).await;
    for webhook in release.get_webhooks().await {
        let has_condition = items(&webhook["matchConditions"]).any(|it| *it == condition);
        assert!(has_foreign_term(&webhook) && has_condition, "{webhook}");
    }
}

#[tokio::test]
async fn edited_entries_are_repaired() {
    let release = Release::on_shared_cluster().await;
    release.upgrade(&[]).await;
    let _gate = release.start_leader().await;
    wait_until_guarded(&release.create_closed_namespace("repaired").await).await;
    let expected = release.get_webhooks().await;
    let edits: [fn(&mut Value); 4] = [
        |entry| entry["rules"] = Value::Null,
        |entry| entry["namespaceSelector"]["matchExpressions"][0]["values"] = json!(["elsewhere"]),
        |entry| entry["failurePolicy"] = json!("Ignore"),
        |entry| {
            if let Some(expression) = entry.pointer_mut("/matchConditions/0/expression") {
                *expression = json!("false");
            }
        },
    ];
    for edit in edits {
        let edit_entry = |webhook: &mut Value| {
            if is_active(webhook) {
                edit(webhook)
            }
        };
        eventually("the entries are edited", || try_edit_webhooks(release.admin, edit_entry)).await;
        eventually("the entries are repaired", async || release.get_webhooks().await == expected).await;
    }
}

#[tokio::test]
async fn deleted_configuration_stays_deleted_until_an_upgrade() {
    let release = Release::on_shared_cluster().await;
    release.upgrade(&[]).await;
    let _gate = release.start_leader().await;
    wait_until_guarded(&release.create_closed_namespace("before").await).await;
    release.admin.delete(WEBHOOKS).await.ok();

    let ns = release.create_closed_namespace("after").await;
    ns.budget(make_protecting_budget("web", 0)).await;
    ns.await_webhook_configurations().await;
    ns.admin.dry_evict(&ns.name, "web-0").await.ok();
    assert_eq!(release.admin.get(WEBHOOKS).await.code, 404);
    release.upgrade(&[]).await;
    wait_until_guarded(&ns).await;
}

/// So that a budget that is deleted and created again is guarded from its creation.
#[tokio::test]
async fn entries_outlast_the_last_budget_by_five_seconds() {
    let release = Release::on_shared_cluster().await;
    release.upgrade(&[]).await;
    let _gate = release.start_leader().await;
    let ns = release.create_closed_namespace("emptied").await;
    wait_until_guarded(&ns).await;
    let deletion_time = Instant::now();
    ns.delete("zdb/web").await;
    eventually("the entries are removed", async || !release.get_webhooks().await.iter().any(is_active)).await;
    // A lower bound, which a slow machine cannot break.
    assert!(deletion_time.elapsed() >= Duration::from_secs(5), "removed after {:?}", deletion_time.elapsed());
}

/// The path that the apiserver quotes in the error of a failed webhook call.
fn parse_quoted_path(message: &str) -> String {
    let start_index = message.find("/admit").unwrap_or_else(|| panic!("no path in {message:?}"));
    message[start_index..].split(['?', '"']).next().unwrap().to_owned()
}

/// Posts a review of evicting `web-0` straight to the webhook, and returns the HTTP status.
async fn post_eviction_review(release: &Release<'_>, path: &str, ns: &Namespace) -> u16 {
    let request = json!({
        "uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}, "subResource": "eviction",
        "namespace": ns.name, "name": "web-0", "object": {"metadata": {"name": "web-0"}},
    });
    let caller = release.cluster.anonymous().at(&format!("https://127.0.0.1:{}", release.webhook_port));
    caller.post(path, &json!({"request": request})).await.code
}

#[tokio::test]
async fn path_in_an_outage_error_is_useless_in_another_namespace() {
    let release = Release::on_shared_cluster().await;
    // A certificate from the cluster's authority, which the test's client trusts.
    let (authority, serving) = (&release.cluster.authority, release.cluster.authority.server());
    let [cert, key] = [&serving.cert, &serving.key].map(|file| file.to_str().unwrap());
    release
        .admin
        .kubectl(&["create", "secret", "tls", "serving", "-n=zonegate", "--cert", cert, "--key", key])
        .await
        .ok();
    let ca_bundle = format!("--set-file=tls.caBundle={}", authority.file.display());
    release.upgrade(&["--set=controllers={zdb,nhc},tls.existingSecret=serving", &ca_bundle]).await;
    let gate = release.start_leader().await;
    let (own, other) = (release.create_closed_namespace("own").await, release.create_closed_namespace("other").await);
    wait_until_guarded(&own).await;
    wait_until_guarded(&other).await;
    other.budget(make_protecting_budget("web", 1)).await;
    own.allow("alice", &["create"], &["pods/eviction"]).await;
    let template = json!({"apiVersion": "example.com/v1", "kind": "RebootTemplate", "namespace": "own", "name": "it"});
    let spec = json!({"selector": {"matchLabels": {"no": "node"}}, "remediationTemplate": template});
    let check = manifests::object("remediation.medik8s.io/v1alpha1", "NodeHealthCheck", "workers", spec);
    let check_path = release.admin.path_of(&release.admin.apply(&check).await).await;

    drop(gate);
    let eviction_path = parse_quoted_path(&release.cluster.client("alice").evict(&own.name, "web-0").await.message());
    let delete_path = parse_quoted_path(&own.admin.delete(&own.path("pods/web-0")).await.message());
    let health_check_path = parse_quoted_path(&release.admin.delete(&check_path).await.message());
    let _gate = release.start_leader().await;

    assert_eq!(post_eviction_review(&release, &eviction_path, &own).await, 200);
    for (path, ns, expected_status) in [
        (&eviction_path, &other, 403),
        (&eviction_path.replace("/own/", "/other/"), &other, 404),
        (&delete_path, &own, 403),
        (&health_check_path, &other, 403),
        (&"/admit".to_owned(), &other, 404),
    ] {
        assert_eq!(post_eviction_review(&release, path, ns).await, expected_status, "{path}");
    }
    assert!(other.get("zdb/web").await["status"]["grants"][0].is_null());
    release.admin.delete(&check_path).await.ok();
}

#[tokio::test]
async fn namespaces_past_the_entry_limit_share_entries_and_stay_guarded() {
    const ENTRY_LIMIT: usize = 64;
    let release = Release::on_shared_cluster().await;
    // The default install has the Service form, whose paths the apiserver validates more strictly than URLs.
    release.run_helm(&["install", "zonegate", CHART]).await;
    let mut namespaces = Vec::new();
    for _ in 0..ENTRY_LIMIT {
        let ns = release.cluster.bare_namespace("team").await;
        ns.apply(make_protecting_budget("web", 0)).await;
        namespaces.push(ns);
    }
    let gate = release.start_leader().await;
    let wait_until_each_has_entries = async |client_field: &str| {
        eventually(&format!("each namespace has three entries with a {client_field}"), async || {
            let webhooks = release.get_webhooks().await;
            let entries = webhooks.iter().filter(|it| is_active(it) && !it["clientConfig"][client_field].is_null());
            if entries.count() == 3 * ENTRY_LIMIT { Ok(()) } else { Err(gate.process.log()) }
        })
        .await;
    };
    wait_until_each_has_entries("service").await;
    release.upgrade(&[]).await;
    wait_until_each_has_entries("url").await;

    let last = release.create_closed_namespace("last").await;
    wait_until_guarded(&last).await;
    assert!(release.get_webhooks().await.iter().filter(|it| is_active(it)).count() <= 3 * ENTRY_LIMIT);
    // The apiserver's own 404 shows that the webhook accepted the call. A 500 without zonegate shows that it was made.
    for ns in &namespaces {
        assert_eq!(ns.admin.evict(&ns.name, "absent").await.code, 404);
    }
    drop(gate);
    for ns in &namespaces {
        assert!(ns.admin.evict(&ns.name, "absent").await.message().contains("failed calling webhook"));
    }
}

#[tokio::test]
async fn admission_policy_confines_entries_to_pods_and_zonegates_address() {
    let release = Release::on_shared_cluster().await;
    let controllers = "--set=controllers={zdb,nhc}";
    release.run_helm(&["install", "zonegate", CHART, controllers]).await;
    let account = release.start_leader().await.account;
    let rule = |group: &str, resource: &str| json!({"rules": [{"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}]});
    let client = |config: Value| json!({"clientConfig": config});
    // Dry runs, so the apiserver never calls any of these addresses.
    let try_add_entry = async |changes: &Value| {
        let entry = merge(release.get_webhooks().await.remove(0), json!({"name": "new.evictions.zonegate.io"}));
        let entry = merge(merge(entry, rule("", "pods/eviction")), changes.clone());
        let patch = json!([{"op": "add", "path": "/webhooks/-", "value": entry}]).to_string();
        account.send("PATCH", &format!("{WEBHOOKS}?dryRun=All"), "application/json-patch+json", patch).await.unwrap()
    };
    let assert_refuses = async |address_changes: &[Value]| {
        let other_ca = client(json!({"caBundle": "b3RoZXI="}));
        let changes = [rule("", "secrets"), rule("", "pods/exec"), rule("", "*"), rule("*", "pods"), other_ca];
        for changes in changes.iter().chain(address_changes) {
            eventually(&format!("the policy refuses {changes}"), async || {
                let reply = try_add_entry(changes).await;
                if reply.message().contains("may point its webhooks at pods") { Ok(()) } else { Err(reply) }
            })
            .await;
        }
        try_add_entry(&json!({})).await.ok();
    };
    assert_refuses(&[
        client(json!({"service": {"name": "other"}})),
        client(json!({"service": {"namespace": "other"}})),
        client(json!({"service": {"port": 8080}})),
        client(json!({"service": {"path": "/other"}})),
        client(json!({"service": null, "url": "https://127.0.0.1:1/admit"})),
    ])
    .await;

    release.upgrade(&[controllers]).await;
    let url = text(&release.get_webhooks().await[0]["clientConfig"]["url"]).to_owned();
    assert_refuses(&[
        client(json!({"url": "https://127.0.0.1:1/admit"})),
        client(json!({"url": format!("{url}/../other")})),
        client(json!({"url": null, "service": {"namespace": "other", "name": "other", "path": "/admit"}})),
    ])
    .await;
}
