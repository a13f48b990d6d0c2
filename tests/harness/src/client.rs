//! One caller of one server, by HTTP or through kubectl. Paths are sent as written, and nothing is retried.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::{fmt, fs};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::{Authority, Credential, Output, PATIENCE, Process, background, command, eventually, program, scratch_dir};

const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Client {
    /// Such as `https://127.0.0.1:6443`.
    pub url: String,
    authority: Arc<Authority>,
    certificate: Option<Credential>,
    token: Option<String>,
    headers: HeaderMap,
    http2: bool,
    cache: Arc<Cache>,
}

#[derive(Default)]
struct Cache {
    pool: OnceLock<legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>>,
    kubeconfig: OnceLock<PathBuf>,
}

impl Client {
    /// An anonymous HTTP/1.1 caller.
    pub fn new(url: &str, authority: &Arc<Authority>) -> Self {
        let (url, authority, headers) = (url.into(), authority.clone(), HeaderMap::new());
        Self { url, authority, certificate: None, token: None, headers, http2: false, cache: Arc::default() }
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = Self { cache: Arc::default(), ..self.clone() };
        change(&mut changed);
        changed
    }

    /// The same caller, of another server.
    pub fn at(&self, url: &str) -> Self {
        self.with(|client| client.url = url.into())
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with(|client| client.token = Some(token.into()))
    }

    pub fn with_certificate(&self, certificate: &Credential) -> Self {
        self.with(|client| client.certificate = Some(certificate.clone()))
    }

    /// Adds a header to its HTTP requests, but not to kubectl's.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let name: HeaderName = name.parse().unwrap();
        self.with(|client| _ = client.headers.append(name, value.parse().unwrap()))
    }

    pub fn with_http2(&self) -> Self {
        self.with(|client| client.http2 = true)
    }

    /// Sends a request whose URI is a path, and returns once the head of the reply is in.
    pub async fn open(&self, request: Request<Bytes>) -> anyhow::Result<Response<Incoming>> {
        let mut request = request.map(Full::new);
        *request.uri_mut() = format!("{}{}", self.url, request.uri()).parse()?;
        request.headers_mut().extend(self.headers.clone());
        if let Some(token) = &self.token {
            request.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
        }
        let pool = self.cache.pool.get_or_init(|| {
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            let tls = self.authority.client_config(self.certificate.as_ref());
            let tls = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
            let connector = if self.http2 {
                tls.enable_http2().wrap_connector(tcp)
            } else {
                tls.enable_http1().wrap_connector(tcp)
            };
            legacy::Client::builder(TokioExecutor::new()).http2_only(self.http2).build(connector)
        });
        // Pooled connections must not belong to the runtime of a test that may end first.
        Ok(background(pool.request(request)).await??)
    }

    /// Sends any bytes. An error means that no whole reply came.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: impl Into<Bytes>,
    ) -> anyhow::Result<Reply> {
        let mut request = Request::builder().method(method).uri(path);
        if !content_type.is_empty() {
            request = request.header("content-type", content_type);
        }
        let request = request.body(body.into())?;
        let exchange = async {
            let (head, body) = self.open(request).await?.into_parts();
            anyhow::Ok(Reply {
                code: head.status.as_u16(),
                headers: head.headers,
                body: body.collect().await?.to_bytes(),
            })
        };
        let reply = tokio::time::timeout(PATIENCE, exchange).await.unwrap_or_else(|late| Err(late.into()));
        reply.with_context(|| format!("{method} {}{path}", self.url))
    }

    pub async fn try_get(&self, path: &str) -> anyhow::Result<Reply> {
        self.send("GET", path, "", "").await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.try_get(path).await.unwrap()
    }

    pub async fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, JSON, body.to_string()).await.unwrap()
    }

    pub async fn put(&self, path: &str, body: &Value) -> Reply {
        self.send("PUT", path, JSON, body.to_string()).await.unwrap()
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> Reply {
        self.send("PATCH", path, "application/merge-patch+json", patch.to_string()).await.unwrap()
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, "", "").await.unwrap()
    }

    pub async fn evict(&self, namespace: &str, pod: &str) -> Reply {
        self.try_evict(namespace, pod, json!({})).await.unwrap()
    }

    /// The verdict on an eviction, which changes nothing.
    pub async fn dry_evict(&self, namespace: &str, pod: &str) -> Reply {
        self.try_evict(namespace, pod, json!({"dryRun": ["All"]})).await.unwrap()
    }

    pub async fn try_evict(&self, namespace: &str, pod: &str, delete_options: Value) -> anyhow::Result<Reply> {
        let body = json!({
            "apiVersion": "policy/v1", "kind": "Eviction",
            "metadata": {"name": pod, "namespace": namespace}, "deleteOptions": delete_options,
        });
        self.send("POST", &format!("/api/v1/namespaces/{namespace}/pods/{pod}/eviction"), JSON, body.to_string()).await
    }

    /// Where the apiserver keeps this object. Waits for its kind to be served.
    pub async fn path_of(&self, object: &Value) -> String {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let version = text("/apiVersion").expect("an apiVersion");
        let root = format!("/{}/{version}", if version == "v1" { "api" } else { "apis" });
        let resource = eventually(&format!("{root} serves {}", object["kind"]), async || {
            let served = self.get(&root).await.json();
            let is_it = |it: &&Value| it["kind"] == object["kind"] && !it["name"].to_string().contains('/');
            served["resources"].as_array()?.iter().find(is_it).cloned()
        })
        .await;
        let scope = match resource["namespaced"] == true {
            true => format!("/namespaces/{}", text("/metadata/namespace").unwrap_or("default")),
            false => String::new(),
        };
        format!("{root}{scope}/{}/{}", resource["name"].as_str().unwrap(), text("/metadata/name").expect("a name"))
    }

    /// Server-side apply, whose reply may be a refusal.
    pub async fn try_apply(&self, object: &Value) -> Reply {
        let path = self.path_of(object).await + "?fieldManager=harness&force=true";
        self.send("PATCH", &path, "application/apply-patch+yaml", object.to_string()).await.unwrap()
    }

    /// Server-side apply. Returns the stored object; a CRD is served by then.
    pub async fn apply(&self, object: &Value) -> Value {
        let stored = self.try_apply(object).await.ok();
        if stored["kind"] == "CustomResourceDefinition" {
            let spec = &stored["spec"];
            let [group, version, plural] =
                [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]].map(|it| it.as_str().unwrap());
            let list = format!("/apis/{group}/{version}/{plural}");
            eventually(&format!("{list} is served"), async || self.get(&list).await.code == 200).await;
        }
        stored
    }

    pub async fn apply_yaml(&self, yaml: &str) {
        for object in crate::manifests::parse(yaml) {
            self.apply(&object).await;
        }
    }

    /// A kubeconfig file for this caller and server.
    pub fn kubeconfig(&self) -> &Path {
        self.cache.kubeconfig.get_or_init(|| {
            let mut user = json!({});
            if let Some(token) = &self.token {
                user["token"] = json!(token);
            }
            if let Some(Credential { cert, key }) = &self.certificate {
                (user["client-certificate"], user["client-key"]) = (json!(cert), json!(key));
            }
            let config = json!({
                "apiVersion": "v1", "kind": "Config", "current-context": "test",
                "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": self.authority.file}}],
                "users": [{"name": "test", "user": user}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            });
            let file = scratch_dir().join("kubeconfig");
            fs::write(&file, format!("{config:#}")).unwrap();
            file
        })
    }

    pub fn kubectl_command(&self, args: &[&str]) -> Command {
        let mut kubectl = command(program("kubectl"));
        kubectl.env("KUBECONFIG", self.kubeconfig()).args(args);
        kubectl
    }

    pub async fn kubectl(&self, args: &[&str]) -> Output {
        crate::run(self.kubectl_command(args)).await
    }

    pub fn spawn_kubectl(&self, args: &[&str]) -> Process {
        Process::spawn(self.kubectl_command(args))
    }

    /// A typed client for this caller, which belongs to the current runtime and does not retry.
    pub async fn kube(&self) -> kube::Client {
        let file = kube::config::Kubeconfig::read_from(self.kubeconfig()).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        (config.default_retry, config.proxy_url) = (false, None);
        config.try_into().unwrap()
    }
}

#[derive(Clone)]
pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!((200..300).contains(&self.code), "{self}");
        self.json()
    }

    /// The message of a `Status`.
    pub fn message(&self) -> String {
        self.json()["message"].as_str().unwrap_or_default().into()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.code, self.text())
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
