//! A command uses the same proxy as kubectl.

use std::ffi::OsStr;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{kubeconfigs::*, *};

/// An HTTP proxy on loopback. It connects each tunnel to the apiserver, whichever host was requested.
struct TunnelProxy {
    address: String,
    request_heads: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl TunnelProxy {
    async fn start(ns: &Namespace) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, request_heads) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<Vec<_>>>::default());
        let (apiserver, heads) = (ns.admin.url.replace("https://", ""), request_heads.clone());
        let accept = async move {
            loop {
                let mut client = BufReader::new(listener.accept().await.unwrap().0);
                let (apiserver, heads) = (apiserver.clone(), heads.clone());
                tokio::spawn(async move {
                    let mut head = String::new();
                    while client.read_line(&mut head).await? > "\r\n".len() {}
                    heads.lock().unwrap().push(head);
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    copy_bidirectional(&mut client, &mut TcpStream::connect(apiserver).await?).await
                });
            }
        };
        Self { address, request_heads, _task: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }

    /// Runs kubectl and then zonegate, and returns the head of each one's first request to the proxy.
    async fn run_both(&self, kubeconfig: &Value, variables: &[(&str, &str)]) -> [Option<String>; 2] {
        let file = write_file(kubeconfig.to_string());
        let variables = variables.iter().map(|(name, value)| (*name, OsStr::new(value)));
        let variables: Vec<_> = variables.chain([("KUBECONFIG", file.as_os_str())]).collect();
        let take_first_head = || std::mem::take(&mut *self.request_heads.lock().unwrap()).into_iter().next();
        take_first_head();
        run_with_variables(harness::program("kubectl"), "get zdb/web", &variables).await.ok();
        let kubectl_head = take_first_head();
        assert_says(&run_with_variables(BIN, "status", &variables).await, 0, &["zdb/web"]);
        [kubectl_head, take_first_head()]
    }
}

/// Addresses the apiserver as 0.0.0.0: that needs no lookup and reaches only this host, yet is not exempt as loopback.
fn build_non_loopback_kubeconfig(ns: &Namespace) -> Value {
    let mut kubeconfig = build_kubeconfig(ns);
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(ns.admin.url.replace("127.0.0.1", "0.0.0.0"));
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    kubeconfig
}

#[tokio::test]
async fn proxy_url_is_used_with_its_password_despite_no_proxy() {
    let ns = create_namespace_with_zdb("proxy-url").await;
    let (proxy, mut kubeconfig) = (TunnelProxy::start(&ns).await, build_kubeconfig(&ns));
    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!(format!("http://me:p%40ss@{}", proxy.address));
    for head in proxy.run_both(&kubeconfig, &[("NO_PROXY", "*")]).await {
        assert!(head.as_ref().is_some_and(|head| head.contains(&BASE64_STANDARD.encode("me:p@ss"))), "{head:?}");
    }
}

#[tokio::test]
async fn https_proxy_is_used_unless_no_proxy_matches() {
    let ns = create_namespace_with_zdb("https-proxy").await;
    let (proxy, kubeconfig) = (TunnelProxy::start(&ns).await, build_non_loopback_kubeconfig(&ns));
    let (url, server) = (format!("http://{}", proxy.address), ns.admin.url.replace("https://127.0.0.1", "0.0.0.0"));
    for (variables, is_proxied) in [
        ([("HTTPS_PROXY", &*url), ("NO_PROXY", "")], true),
        ([("https_proxy", &proxy.address), ("NO_PROXY", "example.com, ,0.0.0.0:1,")], true),
        ([("HTTP_PROXY", &url), ("NO_PROXY", "")], false),
        ([("HTTPS_PROXY", &url), ("no_proxy", "0.0.0.0/8,")], false),
        ([("HTTPS_PROXY", &url), ("NO_PROXY", &server)], false),
    ] {
        let heads = proxy.run_both(&kubeconfig, &variables).await;
        assert_eq!(heads.map(|head| head.is_some()), [is_proxied; 2], "{variables:?}");
    }
}

#[tokio::test]
async fn loopback_is_exempt_from_https_proxy() {
    let ns = create_namespace_with_zdb("loopback").await;
    let proxy = TunnelProxy::start(&ns).await;
    assert_eq!(proxy.run_both(&build_kubeconfig(&ns), &[("HTTPS_PROXY", &proxy.address)]).await, [None, None]);
}

#[tokio::test]
async fn serve_ignores_https_proxy_and_refuses_proxy_url() {
    let (cluster, ns) = (shared().await.0, create_namespace_with_zdb("direct").await);
    let (proxy, mut kubeconfig) = (TunnelProxy::start(&ns).await, build_non_loopback_kubeconfig(&ns));
    let launch = |kubeconfig: &Value| {
        cluster.zonegate(BIN).args(["--controllers=none"]).kubeconfig(&write_file(kubeconfig.to_string()))
    };
    launch(&kubeconfig).env("HTTPS_PROXY", &proxy.address).env("NO_PROXY", "example.com,").start().await;
    assert_eq!(*proxy.request_heads.lock().unwrap(), [""; 0]);

    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!(format!("http://{}", proxy.address));
    let gate = launch(&kubeconfig).spawn();
    assert!(!gate.wait().await.success() && gate.log().contains("it has a proxy-url"), "{}", gate.log());
}
