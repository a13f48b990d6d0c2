//! Every way to spell an eviction, or to get one wrong, sent to the apiserver and to the proxy.

use harness::{Client, Namespace, Reply, Stage, eventually, json, manifests};

use crate::{Wire, audited, is_evicted, shared, with_pods};

const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const PLAIN: &str = r#"{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"NAME"}}"#;

/// In `path` and `body`, `POD` stands for the pod's path, `NS` for its namespace and `NAME` for its name.
#[derive(Clone, Debug)]
struct Case {
    method: &'static str,
    path: String,
    content_type: &'static str,
    accept: Option<&'static str>,
    body: String,
}

impl Case {
    fn new(path: &str, content_type: &'static str, body: &str) -> Self {
        Self { method: "POST", path: path.into(), content_type, accept: None, body: body.into() }
    }

    fn body(content_type: &'static str, body: &str) -> Self {
        Self::new("POD/eviction", content_type, body)
    }

    async fn send(&self, client: &Client, ns: &Namespace, pod: &str) -> Reply {
        let fill = |text: &str| {
            text.replace("POD", "/api/v1/namespaces/NS/pods/NAME").replace("NS", &ns.name).replace("NAME", pod)
        };
        let client = self.accept.map_or(client.clone(), |accept| client.with_header("accept", accept));
        client.send(self.method, &fill(&self.path), self.content_type, fill(&self.body)).await.unwrap()
    }
}

fn with_options(options: &str) -> String {
    format!(r#"{{"metadata":{{"name":"NAME"}},"deleteOptions":{options}}}"#)
}

/// A protobuf Eviction of a pod whose name, like `NAME`, has four bytes.
fn protobuf(api_version: &str, kind: &str, more: &str) -> String {
    let field = |tag: u8, value: &str| format!("{}{}{value}", char::from(tag << 3 | 2), char::from(value.len() as u8));
    let eviction = field(1, &field(1, "NAME")) + more;
    format!("k8s\0{}{}", field(1, &(field(1, api_version) + &field(2, kind))), field(2, &eviction))
}

fn paths() -> Vec<Case> {
    let paths = [
        "POD/eviction",
        "POD/eviction/",
        "POD/eviction///",
        "POD/eviction%2F",
        "POD/%65viction",
        "POD%2Feviction",
        "/%61pi/v1/namespaces/NS/pods/NAME/eviction",
        "POD/eviction/extra",
        "POD/eviction/.",
        "POD/eviction:x",
        "POD/eviction%20",
        "POD/eviction%00",
        "POD/eviction%3F",
        "POD/eviction%zz",
        "POD//eviction",
        "POD/./eviction",
        "POD/x/../eviction",
        "POD/x/%2e%2e/eviction",
        "POD%5Ceviction",
        "POD/%2565viction",
        "POD/Eviction",
        "POD/eviction;x",
        "/api//v1/namespaces/NS/pods/NAME/eviction",
        "/apis//v1/namespaces/NS/pods/NAME/eviction",
        "/api/v1/pods/NAME/eviction",
        "/api/v1/watch/namespaces/NS/pods/NAME/eviction",
        "/api/v1/namespaces//pods/NAME/eviction",
        "/api/v1/namespaces/NS/pods//eviction",
        "/api/v1/namespaces/NS/pods/../eviction",
        "/api/v1/namespaces/NS/pods/%ff/eviction",
        "/api/v1/namespaces/absent/pods/NAME/eviction",
    ];
    let methods = ["GET", "PUT", "DELETE", "post"].map(|method| Case { method, ..Case::body(JSON, PLAIN) });
    paths.iter().map(|path| Case::new(path, JSON, PLAIN)).chain(methods).collect()
}

fn queries() -> Vec<Case> {
    let queries = [
        "dryRun=All",
        "dry%52un=%41ll",
        "dryRun=All&dryRun=All",
        "dryRun=All;x",
        "dryRun=All%",
        "x=%zz&dryRun=All",
        "dryrun=All",
        "dryRun",
        "dryRun=all",
        "fieldManager=a%26dryRun%3DAll",
        "fieldManager=%07",
        "fieldValidation=Strict",
        "fieldValidation=Loose",
        "timeout=30s&pretty=true",
        "timeout=soon",
    ];
    let dry = with_options(r#"{"dryRun":["All"]}"#);
    let with_bodies = [
        Case::new("POD/eviction?dryRun=All", JSON, &dry),
        Case::new("POD/eviction?dryRun=All&dryRun=All", JSON, &dry),
        Case::new("POD/eviction?fieldValidation=Strict", JSON, &with_options(r#"{"unknown":1}"#)),
        Case::new("POD/eviction?fieldValidation=Strict", JSON, &with_options(r#"{},"deleteOptions":{}"#)),
        Case::new("POD/eviction?fieldValidation=Ignore", JSON, &with_options(r#"{"unknown":1}"#)),
    ];
    queries.iter().map(|query| Case::new(&format!("POD/eviction?{query}"), JSON, PLAIN)).chain(with_bodies).collect()
}

fn json_bodies() -> Vec<Case> {
    let options = [
        "null",
        r#"{"gracePeriodSeconds":-1,"propagationPolicy":"Background","kind":"DeleteOptions"}"#,
        r#"{"gracePeriodSeconds":"30"}"#,
        r#"{"gracePeriodSeconds":1.0}"#,
        r#"{"dryRun":["All"]}"#,
        r#"{"dryRun":["All","All"]}"#,
        r#"{"dryRun":["Some"]}"#,
        r#"{"dryRun":[null]}"#,
        r#"{"dryRun":"All"}"#,
        r#"{"DryRun":["All"]}"#,
        r#"{"dryRun":["All"],"dryRun":[]}"#,
        r#"{"dryRun":["All"]},"deleteOptions":{}"#,
        r#"{"dryRun":["All"]},"deleteOptions":null"#,
        r#"{"propagationPolicy":"Sideways"}"#,
        r#"{"propagationPolicy":"Orphan","orphanDependents":true}"#,
        r#"{"preconditions":{"uid":"another"}}"#,
        r#"{"preconditions":{"uid":""}}"#,
        r#"{"preconditions":{"resourceVersion":"1"}}"#,
        r#"{"preconditions":{"resourceVersion":""}}"#,
        r#"{"preconditions":{"uid":"another"},"preconditions":null}"#,
    ];
    let bodies = [
        r#"{"apiVersion":"policy/v1beta1","kind":"Eviction","metadata":{"name":"NAME","namespace":"NS"}}"#,
        r#"{"apiVersion":"policy/v1beta1","metadata":{"name":"NAME","future":[1]},"spec":{}}"#,
        r#"{"apiVersion":"policy/v2","kind":"Eviction","metadata":{"name":"NAME"}}"#,
        r#"{"apiVersion":"v1","kind":"Pod","metadata":{"name":"NAME"}}"#,
        r#"{"KIND":"Pod","metadata":{"name":"NAME"}}"#,
        r#"{"metadata":{"name":"other","name":"NAME","uid":"ignored"}}"#,
        r#"{"metadata":{"name":"NAME","name":null},"metadata":{"labels":{"a b":null}}}"#,
        r#"{"metadata":{"name":"NAME","name":"other"}}"#,
        r#"{"metadata":{"name":"NAME","namespace":"other"}}"#,
        r#"{"metadata":{"name":"NAME","generation":"one"}}"#,
        r#"{"metadata":{"name":"NAME","creationTimestamp":"yesterday"}}"#,
        r#"{"metadata":{"name":"NAME","creationTimestamp":"2020-01-01T00:00:00Z","resourceVersion":"1"}}"#,
        r#"{"metadata":{"name":"NAME","annotations":{"zonegate.io/grant":"forged"}}}"#,
        r#"{"metadata":{"generateName":"NAME"}}"#,
        r#"{"Metadata":{"name":"NAME"}}"#,
        r#"{"metadata":{"name":"NAME"}} {}"#,
        r#"{"metadata":{"name":"NAME"}"#,
        "\u{feff}{\"metadata\":{\"name\":\"NAME\"}}",
        "metadata: {name: NAME}",
        "null",
        "[]",
        "",
    ];
    let nested = |depth| with_options(&format!(r#"{{"x":{}{}}}"#, "[".repeat(depth), "]".repeat(depth)));
    let all = options.map(with_options).into_iter().chain(bodies.map(Into::into)).chain([nested(500), nested(20_000)]);
    all.map(|body| Case::body(JSON, &body)).collect()
}

fn encodings() -> Vec<Case> {
    let types = ["", "APPLICATION/JSON; charset=UTF-8", "*/*", "text/plain", "application/cbor", YAML, PROTOBUF];
    let yaml = [
        "apiVersion: policy/v1beta1\nkind: Eviction\nmetadata:\n  name: NAME\n",
        "\u{feff}# comment\r\n---\r\nmetadata: {name: 'NAME'}\r\ndeleteOptions: {gracePeriodSeconds: 0x1e}\r\n",
        "metadata: {name: NAME}\ndeleteOptions: {dryRun: [All]}\n",
        "metadata: {name: NAME}\ndeleteOptions: {dryRun: [All]}\ndeleteOptions: {}\n",
        "metadata: {name: NAME}\nx: &x {dryRun: [All]}\ndeleteOptions: *x\n",
        "metadata: {name: NAME}\ndeleteOptions: {!!binary ZHJ5UnVu: [All]}\n",
        "metadata: {name: NAME}\n---\ndeleteOptions: {dryRun: [All]}\n",
        "---\n---\nmetadata: {name: NAME}\n",
        "metadata: {name: NAME}\ndeleteOptions: {orphanDependents: no}\n",
        "metadata: {name: NAME}\ndeleteOptions: {gracePeriodSeconds: '30'}\n",
        "metadata: {name: NAME",
    ];
    let protobuf = [
        protobuf("policy/v1", "Eviction", ""),
        protobuf("policy/v1beta1", "Eviction", "\x12\x02\x08\x1e\x78\x01"),
        protobuf("", "", ""),
        protobuf("policy/v1", "Eviction", "\x12\x05\x2a\x03All"),
        protobuf("policy/v1", "Eviction", "\x12\x05\x2a\x03All\x12\x00"),
        protobuf("policy/v1", "Eviction", "\x12\x05\x12\x03\x0a\x01u"),
        protobuf("policy/v1", "Eviction", "\x12\x09"),
        protobuf("v1", "Pod", ""),
    ];
    let accepts = ["text/html", "application/json, */*", PROTOBUF, YAML];
    let cases = types.map(|content_type| Case::body(content_type, PLAIN)).into_iter();
    cases
        .chain(yaml.map(|body| Case::body(YAML, body)))
        .chain(protobuf.map(|body| Case::body(PROTOBUF, &body)))
        .chain(accepts.map(|accept| Case { accept: Some(accept), ..Case::body(JSON, PLAIN) }))
        .collect()
}

/// Each case gets from the proxy the apiserver's code, warnings and effect, and none gets past a closed zone budget.
async fn compare(name: &str, cases: Vec<Case>) {
    let (cluster, gate) = shared().await;
    let pods: Vec<_> = (0..cases.len()).map(|index| format!("p{index:03}")).collect();
    let (direct, proxied, closed) = tokio::join!(
        with_pods(cluster, name, &pods),
        with_pods(cluster, name, &pods),
        with_pods(cluster, name, ["p000"])
    );
    closed.zdb("app", 0).await;

    let (mut differences, mut evictions) = (Vec::new(), 0);
    for (case, pod) in cases.iter().zip(&pods) {
        let observe = async |client, ns, pod| {
            let reply = case.send(client, ns, pod).await;
            let warnings: Vec<_> = reply.headers.get_all("warning").iter().cloned().collect();
            ((reply.code, warnings, is_evicted(ns, pod).await), reply)
        };
        let (expected, _) = observe(cluster.admin(), &direct, pod).await;
        let (got, reply) = observe(gate.admin(), &proxied, pod).await;
        if got != expected {
            differences.push(format!("{case:.200?}\n  apiserver: {expected:?}\n  proxy: {got:?} {reply}"));
        }
        let ((code, _, evicted), reply) = observe(gate.admin(), &closed, "p000").await;
        assert!(!evicted, "{case:?} got past the budget");
        if code != if expected.0 == 201 { 429 } else { expected.0 } {
            differences.push(format!("{case:.200?}\n  apiserver: {expected:?}\n  under a closed budget: {reply}"));
        }
        evictions += usize::from(expected.2);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!((1..cases.len()).contains(&evictions), "some cases evict, and some do not");
}

#[tokio::test]
async fn paths_mean_what_they_mean_to_the_apiserver() {
    compare("paths", paths()).await;
}

#[tokio::test]
async fn queries_mean_what_they_mean_to_the_apiserver() {
    compare("queries", queries()).await;
}

#[tokio::test]
async fn json_bodies_mean_what_they_mean_to_the_apiserver() {
    compare("bodies", json_bodies()).await;
}

#[tokio::test]
async fn yaml_protobuf_and_media_types_mean_what_they_mean_to_the_apiserver() {
    compare("encodings", encodings()).await;
}

#[tokio::test]
async fn no_framing_gets_an_eviction_past_the_gate() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "framing", ["p"]).await;
    ns.zdb("app", 0).await;
    let (path, body) = (ns.path("pods/p/eviction"), PLAIN.replace("NAME", "p"));
    let sized = format!("Content-Length: {}\r\n\r\n{body}", body.len());
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    let upgrade = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n";

    let mut wire = Wire::to(cluster, gate.admin()).await;
    for (line, rest, code) in [
        (format!("POST https://localhost{path}"), sized.clone(), 429),
        (format!("POST {path}#fragment"), sized.clone(), 429),
        (format!("POST {path}"), chunked, 429),
        (format!("POST {path}"), format!("{upgrade}{sized}"), 429),
        // After an upgrade that was refused, the connection still speaks to the proxy.
        (format!("GET {}", ns.path("pods/absent/exec")), format!("{upgrade}\r\n"), 404),
        (format!("POST {path}"), sized, 429),
        ("CONNECT localhost:443".into(), "\r\n".into(), 405),
    ] {
        wire.send(&line, &rest).await;
        assert_eq!(wire.code().await, code, "{line}");
    }
    assert!(!is_evicted(&ns, "p").await);
}

#[tokio::test]
async fn a_bad_option_or_precondition_spends_no_budget() {
    let (cluster, gate) = shared().await;
    let ns = cluster.namespace("unspent").await;
    ns.run(manifests::statefulset("web", 3)).await;
    let (pdb, _) = (ns.pdb("web", 1).await, ns.zdb("web", 1).await);
    for (options, code) in [(json!({"propagationPolicy": "Up"}), 422), (json!({"preconditions": {"uid": "x"}}), 409)] {
        let reply = gate.admin().try_evict(&ns.name, "web-0", options).await.unwrap();
        assert_eq!(reply.code, code, "{reply}");
    }
    assert_eq!(ns.get("pdb/web").await["status"], pdb["status"]);
    gate.admin().evict(&ns.name, "web-1").await.ok();
}

#[tokio::test]
async fn a_usual_refusal_never_reaches_the_apiserver() {
    let (cluster, gate) = shared().await;
    let ns = with_pods(cluster, "local", ["p"]).await;
    ns.zdb("app", 0).await;
    for client in [gate.admin().clone(), gate.admin().with_http2()] {
        let refusal = client.evict(&ns.name, "p").await;
        assert_eq!((refusal.code, refusal.header("retry-after")), (429, None), "{refusal}");
        assert_eq!(refusal.json()["details"]["causes"][0]["reason"], "DisruptionBudget");
    }
    cluster.admin().dry_evict(&ns.name, "p").await.ok();
    let evictions = || audited(cluster, &ns).iter().filter(|it| it["objectRef"]["subresource"] == "eviction").count();
    assert_eq!(eventually("the direct one is audited", async || Some(evictions()).filter(|&n| n > 0)).await, 1);
}

#[tokio::test]
async fn cluster_autoscalers_own_request_is_refused_and_then_allowed() {
    let hex = include_str!("cluster-autoscaler-eviction.hex").trim();
    let body: Vec<_> = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    let (cluster, gate) = shared().await;
    let ns = cluster.namespace("p").await;
    ns.run(manifests::statefulset("a", 3)).await;
    ns.zdb("a", 1).await;
    let autoscaler = gate.admin().with_http2().with_header("accept", &format!("{PROTOBUF}, */*"));
    let evict = async || autoscaler.send("POST", &ns.path("pods/a-0/eviction"), PROTOBUF, body.clone()).await.unwrap();

    ns.hold(Stage::Readiness);
    gate.admin().evict(&ns.name, "a-1").await.ok();
    let refusal = evict().await;
    assert_eq!((refusal.code, refusal.header("content-type")), (429, Some(JSON)), "{refusal}");
    assert!(refusal.message().contains("zdb/a"), "{refusal}");

    ns.release(Stage::Readiness);
    ns.await_available("a", 3).await;
    ns.hold(Stage::Termination);
    eventually("the eviction is allowed", async || evict().await.code == 201).await;
    assert_eq!(ns.get("pods/a-0").await["metadata"]["deletionGracePeriodSeconds"], 30);
}
