//! Wildcard addresses, in a network namespace whose only interface is `lo`. Needs `unshare` and `ip`.

use harness::{Authority, command, program, run};

use crate::BIN;

/// Starts zonegate as in a pod, after `setup`, and returns the loopback addresses that accept connections.
///
/// No apiserver is needed, since zonegate binds its listeners before it waits for one.
async fn list_reachable_addresses(setup: &str, serve_arguments: &[&str]) -> Vec<String> {
    let script = format!(
        r#"
        set -e
        "$IP" link set lo up
        {setup}
        mount -t tmpfs tmpfs /var/run
        account=/var/run/secrets/kubernetes.io/serviceaccount
        mkdir -p $account && cp "$CA" $account/ca.crt && echo token > $account/token && echo default > $account/namespace
        exec 3< <(exec "$@" 2>&1)
        trap 'kill $!' EXIT
        grep -q -m1 'cannot reach the apiserver' <&3
        for address in {{127.0.0.1,::1}}/{{8443,8080}}; do
            if (exec 4<> "/dev/tcp/$address") 2> /dev/null; then echo "$address"; fi
        done
        "#
    );
    let authority = Authority::new("cluster");
    let mut unshare = command(program("unshare"));
    unshare.args(["--map-root-user", "--net", "--mount", "bash", "-c", &script, "bash", BIN, "serve"]);
    unshare.args(serve_arguments).env("IP", program("ip")).env("CA", &authority.file);
    unshare.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", "6443");
    run(unshare).await.ok().lines().map(Into::into).collect()
}

const BOTH_VERSIONS: [&str; 4] = ["127.0.0.1/8443", "127.0.0.1/8080", "::1/8443", "::1/8080"];

#[tokio::test]
async fn in_cluster_default_accepts_ipv4_and_ipv6() {
    assert_eq!(list_reachable_addresses("", &[]).await, BOTH_VERSIONS);
}

#[tokio::test]
async fn ipv6_wildcard_accepts_ipv4_despite_bindv6only() {
    let arguments = ["--listen=[::]:8443", "--admin-listen=[::]:8080"];
    assert_eq!(list_reachable_addresses("echo 1 > /proc/sys/net/ipv6/bindv6only", &arguments).await, BOTH_VERSIONS);
}

#[tokio::test]
async fn in_cluster_default_accepts_ipv4_where_ipv6_is_disabled() {
    let setup = "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6";
    assert_eq!(list_reachable_addresses(setup, &[]).await, BOTH_VERSIONS[..2]);
}
