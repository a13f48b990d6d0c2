//! What all commands share: names, rights, kubeconfigs and kubectl.

use std::{fs, os::unix::fs::symlink};

use harness::{free_port, scratch_dir};

use super::*;

#[tokio::test]
async fn a_mistake_gets_a_plain_message() {
    let ns = web("typos").await;
    let node = ns.node("a", 0);
    for (line, code, message) in [
        ("explain wbe-0 -n typos", 1, "error: there is no pod \"wbe-0\" in namespace typos"),
        ("status wbe -n typos", 1, "error: there is no zdb/wbe in namespace typos"),
        ("check -n tpyos", 1, "error: there is no namespace \"tpyos\""),
        (&format!("drain {node} nowhere"), 1, "error: there is no node named nowhere"),
        ("plan -l no=such", 1, "error: no node has the labels no=such"),
        ("plan -l a=(", 1, "error: cannot select nodes:"),
        ("drain --selector=", 2, "an empty selector would drain every node"),
        ("explain ../x", 2, "expected a name"),
        ("status --context other", 1, "it has no context named \"other\""),
    ] {
        assert_says(&run(&ns.admin, line).await, code, &[message]);
    }
    assert!(!is_cordoned(&ns, &node).await);
    assert_says(&run(&ns.admin.with_token("wrong"), "status").await, 1, &["does not accept your credentials"]);
    let closed = format!("https://127.0.0.1:{}", free_port());
    assert_says(&run(&ns.admin.at(&closed), "status").await, 1, &[&format!("cannot use {closed}"), "refused"]);
}

#[tokio::test]
async fn a_user_of_one_namespace_is_told_each_right_that_is_missing() {
    let (cluster, ns) = (shared().await.0, web("tenant").await);
    let alice = cluster.client("alice");
    let lacking = ["list, watch nodes in the whole cluster", "list, watch statefulsets.apps in namespace tenant"];
    assert_says(&run(&alice, "status -n tenant").await, 1, &lacking);

    ns.allow("alice", &["list", "watch"], &["*"]).await;
    let output = run(&alice, "explain web-0 -n tenant").await;
    assert_says(&output, 1, &[lacking[0], "kubectl get zdb"]);
    assert!(!output.stderr.contains("in namespace"));

    cluster.allow("alice", &["list", "watch"], &["nodes"]).await;
    assert_says(&run(&alice, "explain web-0 -n tenant").await, 0, &["can be evicted"]);
    assert_says(&run(&alice, "plan tenant-a0 -n tenant").await, 0, &["Only the pods of namespace tenant"]);
    assert_says(&run(&alice, "check -n tenant").await, 0, &["Not checked: the webhook's scope"]);
    assert_says(&run(&alice, "plan tenant-a0").await, 1, &["list, watch pods in the whole cluster"]);
}

#[tokio::test]
async fn kubeconfig_points_kubectl_at_the_proxy() {
    let (ns, gate) = (web("pointed").await, shared().await.1);
    let (folder, server) = (scratch_dir(), format!("https://127.0.0.1:{}", gate.port));
    let (file, ca) = (folder.join("kubeconfig"), folder.join("ca.pem"));
    fs::write(&ca, "not a certificate").unwrap();
    let line = format!("kubeconfig --server {server} --certificate-authority {}", ca.display());
    assert_says(&run_in(&ns, &line).await, 1, &["holds no certificate"]);
    assert_says(&run_in(&ns, "kubeconfig --server http://127.0.0.1:1").await, 2, &["https://"]);

    fs::write(&ca, shared().await.0.authority.pem()).unwrap();
    for line in [line, format!("kubeconfig --server {server}")] {
        fs::write(&file, run_in(&ns, &line).await.ok()).unwrap();
        let mut kubectl = command(harness::program("kubectl"));
        kubectl.args(["get", "pod/web-0", "-v=6", "--cache-dir"]).arg(&folder).arg("--kubeconfig").arg(&file);
        assert_says(&harness::run(kubectl).await, 0, &[&format!("{server}/api/v1/namespaces/pointed/pods/web-0")]);
    }
}

#[tokio::test]
async fn it_works_as_a_kubectl_plugin_with_completion() {
    let (ns, folder) = (web("plugin").await, scratch_dir());
    for name in ["kubectl-zonegate", "kubectl_complete-zonegate"] {
        symlink(BIN, folder.join(name)).unwrap();
    }
    let kubectl = async |line: &str| {
        let mut kubectl = command(harness::program("kubectl"));
        kubectl.args(line.split(' ')).env("PATH", &folder).env("KUBECONFIG", ns.admin.kubeconfig());
        harness::run(kubectl).await
    };
    assert_says(&kubectl("zonegate status -n plugin").await, 0, &["zdb/web: no pod is down"]);
    assert_says(&kubectl("zonegate explain").await, 2, &["Usage: kubectl zonegate explain"]);
    assert_says(&kubectl("__complete zonegate drain --ign").await, 0, &["--ignore-daemonsets"]);

    let mut bash = command("bash");
    let script = r#"source <("$0" completion bash); COMP_WORDS=(zonegate expl); COMP_CWORD=1
                    _zonegate zonegate expl zonegate; echo "${COMPREPLY[@]}""#;
    bash.args(["-c", script, BIN]);
    assert_eq!(harness::run(bash).await.ok(), "explain\n");
}
