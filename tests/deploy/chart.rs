//! The chart and the manifests on a real apiserver.

use std::fs;
use std::net::{Ipv6Addr, SocketAddr};

use harness::manifests;
use harness::{Cluster, Options, Value, command, eventually, free_port, json, run, scratch_dir};

use crate::release::{ACCOUNT, Container, DEPLOYMENT, Release, WEBHOOKS, items, text, wait_until_guarded};
use crate::{CHART, assert_gates_a_drain, repository, template};

async fn may(cluster: &Cluster, what: &str) -> bool {
    let args: Vec<_> = ["auth", "can-i", "-A", "--as", ACCOUNT].into_iter().chain(what.split(' ')).collect();
    cluster.admin().kubectl(&args).await.stdout.trim() == "yes"
}

#[tokio::test]
async fn the_chart_installs_guards_upgrades_and_uninstalls() {
    let cluster = Cluster::start(Options::default()).await;
    let (admin, release) = (cluster.admin(), Release::new(&cluster).await);
    release.run_helm(&["install", "zonegate", CHART]).await;
    eventually("the restricted profile admits three pods", async || {
        items(&admin.get("/api/v1/namespaces/zonegate/pods").await.ok()["items"]).count() == 3
    })
    .await;
    assert!(!admin.get(WEBHOOKS).await.text().contains("\"rules\""), "nothing is blocked before zonegate has run");
    for what in ["get secrets", "list secrets", "impersonate users", "impersonate groups", "patch nodes", "create pods"]
    {
        assert!(!may(&cluster, what).await, "{what}");
    }
    let keys = async || {
        let secrets = ["ca", "tls", "webhook"].map(|name| format!("secret/zonegate-{name}"));
        admin
            .kubectl(&["get", "-n", "zonegate", "-o", "jsonpath={..data}", &secrets[0], &secrets[1], &secrets[2]])
            .await
            .ok()
    };
    let first_keys = keys().await;

    release.upgrade(&[]).await;
    let gate = release.start_leader().await;
    let ns = assert_gates_a_drain(&cluster, admin).await;
    gate.kubectl(admin, &["drain", &ns.node("c", 0)]).await.ok();
    gate.assert_nothing_was_forbidden();

    // With zonegate down, only the upgrade itself can keep the scope.
    drop(gate);
    let scope = release.get_webhooks().await;
    assert_eq!(scope[3]["namespaceSelector"]["matchExpressions"][0]["values"], json!([ns.name]));
    for server_side in ["--server-side=true", "--server-side=false"] {
        let more = "clientCertificates.enabled=true,clientCertificates.caConfigMap=people,controllers={zdb,zau,nhc}";
        release.upgrade(&[server_side, "--set", more]).await;
        let mut webhooks = release.get_webhooks().await;
        webhooks.retain(|webhook| webhook["name"] != "nodehealthchecks.zonegate.io");
        assert_eq!(webhooks, scope);
        assert!(keys().await == first_keys, "an upgrade changed the keys");
    }

    eventually("node repair may remove a node's confirmation", async || may(&cluster, "patch nodes").await).await;
    let metadata = json!({"namespace": "zonegate", "name": "people"});
    let people = json!({"ca.crt": cluster.authority.pem()});
    admin.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": people})).await;
    let gate = release.start_leader().await;
    let erin = cluster.anonymous().with_certificate(&cluster.authority.client("erin", Some("operators")));
    assert!(gate.kubectl(&erin, &["auth", "whoami"]).await.ok().contains("operators"));
    let rollout = manifests::object(
        "zonecontrol.k8s.aws/v1",
        "ZoneAwareUpdate",
        "web",
        json!({"statefulset": "web", "maxUnavailable": 2}),
    );
    let template = json!({"metadata": {"labels": {"release": "2"}}});
    let on_delete = json!({"type": "OnDelete", "rollingUpdate": null});
    ns.patch("statefulsets/web", json!({"spec": {"updateStrategy": on_delete, "template": template}})).await;
    ns.apply(rollout).await;
    eventually("the rollout finishes", async || {
        let status = ns.get("statefulsets/web").await["status"].take();
        let done = status["updatedReplicas"] == 6 && status["currentRevision"] == status["updateRevision"];
        if done && status["observedGeneration"] == 2 { Ok(()) } else { Err(gate.process.log()) }
    })
    .await;
    gate.assert_nothing_was_forbidden();

    release.run_helm(&["uninstall", "zonegate"]).await;
    assert_eq!(admin.get(WEBHOOKS).await.code, 404);
    assert_eq!(ns.get("zdb/web").await["spec"]["maxUnavailable"], 2);
}

#[tokio::test]
async fn the_plain_manifests_guard_a_cluster() {
    let cluster = Cluster::start(Options::default()).await;
    let (admin, folder) = (cluster.admin(), scratch_dir());
    for file in ["kustomization.yaml", "namespace.yaml", "zonegate.yaml", "make-keys.sh"] {
        fs::copy(repository("deploy/manifests").join(file), folder.join(file)).unwrap();
    }
    let apply = ["apply", "--server-side", "-k", folder.to_str().unwrap()];
    assert!(!admin.kubectl(&apply).await.status.success(), "the placeholder keys must not be installed");
    run(command(folder.join("make-keys.sh"))).await.ok();
    admin.kubectl(&apply).await.ok();
    let secret = ["get", "secret/zonegate-webhook", "-n=zonegate", "-o=go-template={{base64decode .data.secret}}"];
    assert!(!admin.kubectl(&secret).await.ok().contains("replaced"));

    // No Service routes here, so the apiserver is given the same path on loopback.
    let (port, mut configuration) = (free_port(), admin.get(WEBHOOKS).await.ok());
    for webhook in configuration["webhooks"].as_array_mut().unwrap() {
        let service = webhook["clientConfig"]["service"].take();
        assert_eq!(service["name"], "zonegate-webhook");
        webhook["clientConfig"]["url"] = json!(format!("https://127.0.0.1:{port}{}", text(&service["path"])));
    }
    admin.put(WEBHOOKS, &configuration).await.ok();
    let gate = Container::start(&cluster, port).await;
    assert_gates_a_drain(&cluster, admin).await;
    gate.kubectl(admin, &["get", "nodes", "--tls-server-name=zonegate-webhook.zonegate.svc"]).await.ok();
}

#[tokio::test]
async fn every_option_renders_what_an_apiserver_accepts() {
    let cluster = Cluster::shared().await;
    let options = "tls.certManager.enabled=true,ingress.enabled=true,ingress.host=gate.example.com,\
        service.type=LoadBalancer,service.loadBalancerSourceRanges={192.0.2.0/24},monitoring.serviceMonitor=true,\
        monitoring.prometheusRule=true,monitoring.dashboard=true,monitoring.labels.team=core,crds.install=false,\
        extraOwnerKinds[0].apiGroup=argoproj.io,extraOwnerKinds[0].resource=rollouts,config.max-held=1000000,\
        networkPolicy.adminFrom[0].podSelector.matchLabels.app=prometheus,nodeSelector.pool=system,\
        env[0].name=AWS_REGION,env[0].value=eu-west-1,image.pullSecrets={registry},podLabels.team=core,\
        ingress.annotations.passthrough=enabled";
    let objects = manifests::parse(&run(template(options)).await.ok());
    let (custom, built_in): (Vec<_>, Vec<_>) = objects
        .iter()
        .partition(|it| ["cert-manager", "coreos"].iter().any(|group| text(&it["apiVersion"]).contains(group)));
    cluster.admin().apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "zonegate"}})).await;
    for object in built_in {
        let path = cluster.admin().path_of(object).await + "?fieldManager=test&dryRun=All&fieldValidation=Strict";
        cluster.admin().send("PATCH", &path, "application/apply-patch+yaml", object.to_string()).await.unwrap().ok();
    }
    let find = |kind: &str| *custom.iter().rfind(|it| it["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"));
    for name in ["gate.example.com", "zonegate-webhook.zonegate.svc"] {
        assert!(items(&find("Certificate")["spec"]["dnsNames"]).any(|it| it == name));
    }
    assert_eq!(find("ServiceMonitor")["metadata"]["labels"]["team"], "core");
    assert_eq!(find("PrometheusRule")["spec"]["groups"][0]["rules"][0]["alert"], "ZonegateDrainStuck");
    assert!(json!(objects).to_string().contains("rollouts/scale"));
}

#[tokio::test]
async fn a_mistake_in_the_values_is_refused_by_name() {
    for (values, expected) in [
        ("replica=2", "replica"),
        ("webhook.enable=false", "enable"),
        ("config.hodl=1s", "hodl"),
        ("controllers={pdb}", "controllers"),
        ("tls.existingSecret=mine", "needs tls.caBundle"),
        ("ingress.enabled=true", "needs ingress.host"),
        ("ingress.enabled=true,ingress.host=gate.example.com", "needs ingress.annotations"),
        ("webhook.secret=0123456789abcdef,webhook.existingSecret=mine", "not both"),
    ] {
        let output = run(template(values)).await;
        assert!(!output.status.success() && output.stderr.contains(expected), "{values}: {output}");
    }
}

async fn render_objects(values: &str) -> Vec<Value> {
    manifests::parse(&run(template(values)).await.ok())
}

fn find_object<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} named {name}"))
}

fn parse_config(objects: &[Value]) -> Value {
    manifests::parse(text(&find_object(objects, "ConfigMap", "zonegate")["data"]["zonegate.yaml"])).remove(0)
}

#[tokio::test]
async fn listeners_and_services_take_both_ip_families() {
    let objects = render_objects("replicas=3").await;
    for flag in ["listen", "admin-listen", "webhook-listen"] {
        let address: SocketAddr = text(&parse_config(&objects)[flag]).parse().unwrap();
        assert_eq!(address.ip(), Ipv6Addr::UNSPECIFIED, "{flag}");
    }
    for name in ["zonegate", "zonegate-webhook"] {
        assert_eq!(find_object(&objects, "Service", name)["spec"]["ipFamilyPolicy"], "PreferDualStack");
    }
}

#[tokio::test]
async fn config_overrides_reach_the_objects_that_depend_on_them() {
    let values = "config.request-threads=2,config.shutdown-delay=0s,config.webhook-listen=0.0.0.0:10250,\
        config.lease-name=leader,config.lease-namespace=leases,config.controllers=nhc,config.webhook-configuration=gate";
    let objects = render_objects(values).await;
    let config = parse_config(&objects);
    assert_eq!((&config["request-threads"], &config["shutdown-delay"]), (&json!(2), &json!("0s")));
    let container = &find_object(&objects, "Deployment", "zonegate")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["ports"][2], json!({"name": "webhook", "containerPort": 10250}));
    let role = find_object(&objects, "Role", "zonegate");
    assert_eq!(
        (&role["metadata"]["namespace"], &role["rules"][1]["resourceNames"][0]),
        (&json!("leases"), &json!("leader"))
    );
    let rules = find_object(&objects, "ClusterRole", "zonegate")["rules"].to_string();
    assert!(rules.contains("nodehealthchecks/status") && !rules.contains("zoneawareupdates"), "{rules}");
    assert!(rules.contains(r#""resourceNames":["gate"]"#), "{rules}");
    find_object(&objects, "ValidatingWebhookConfiguration", "gate");
    let policy = &find_object(&objects, "ValidatingAdmissionPolicy", "zonegate")["spec"];
    assert_eq!(policy["matchConstraints"]["resourceRules"][0]["resourceNames"], json!(["gate"]));
}

#[tokio::test]
async fn existing_secret_makes_rendering_deterministic() {
    let values = "webhook.existingSecret=mine,tls.certManager.enabled=true";
    let objects = render_objects(values).await;
    assert!(objects.iter().all(|object| object["kind"] != "Secret"));
    assert!(objects == render_objects(values).await);
}

#[tokio::test]
async fn webhook_takes_its_secret_from_an_existing_secret() {
    let (release, secret) = (Release::on_shared_cluster().await, "Secret_From-A-Vault");
    let metadata = json!({"namespace": "zonegate", "name": "mine"});
    let data = json!({"secret": secret});
    release.admin.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).await;
    release.upgrade(&["--set=webhook.existingSecret=mine"]).await;
    assert!(release.admin.get(DEPLOYMENT).await.text().contains(r#""secretName":"mine""#));
    let _gate = release.start_leader().await;
    wait_until_guarded(&release.create_closed_namespace("vault").await).await;
    assert!(!release.admin.get(WEBHOOKS).await.text().contains(secret));
}

#[tokio::test]
async fn flow_schemas_classify_the_service_accounts_requests() {
    let release = Release::on_shared_cluster().await;
    release.upgrade(&[]).await;
    let token = release.admin.kubectl(&["create", "token", "-n=zonegate", "zonegate"]).await.ok();
    let account = release.admin.with_token(token.trim());
    for (path, level) in [
        ("/api/v1/pods?limit=1", "workload-high"),
        ("/api/v1/namespaces/shop/pods/web-0", "workload-high"),
        ("/apis/coordination.k8s.io/v1/namespaces/zonegate/leases/zonegate", "leader-election"),
    ] {
        let levels = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations";
        let expected = release.admin.get(&format!("{levels}/{level}")).await.ok();
        eventually(&format!("{path} runs at {level}"), async || {
            account.get(path).await.header("x-kubernetes-pf-prioritylevel-uid") == Some(harness::pod::uid(&expected))
        })
        .await;
    }
}
