//! A command finds the same cluster and namespace as kubectl.

use std::{ffi::OsStr, fs, path::PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use harness::{free_port, manifests::merge, scratch_dir};

use super::*;

/// The kubeconfig of `admin`, for the namespace `ns`.
pub fn build_kubeconfig(ns: &Namespace) -> Value {
    let mut kubeconfig: Value = fs::read_to_string(ns.admin.kubeconfig()).unwrap().parse().unwrap();
    kubeconfig["contexts"][0]["context"]["namespace"] = json!(ns.name);
    kubeconfig
}

pub fn write_file(content: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch_dir().join("file");
    fs::write(&path, content).unwrap();
    path
}

/// A namespace whose only object is `zdb/web`.
pub async fn create_namespace_with_zdb(name: &str) -> Namespace {
    let ns = shared().await.0.bare_namespace(name).await;
    ns.zdb("web", 1).await;
    ns
}

pub async fn run_with_variables(program: impl AsRef<OsStr>, line: &str, variables: &[(&str, &OsStr)]) -> Output {
    let mut process = command(program);
    process.args(line.split(' ')).envs(variables.iter().copied());
    harness::run(process).await
}

pub async fn run_status(kubeconfig: &Value) -> Output {
    run_with_variables(BIN, "status", &[("KUBECONFIG", write_file(kubeconfig.to_string()).as_ref())]).await
}

/// Asserts that kubectl and zonegate both find `zdb/web` in the default namespace.
pub async fn assert_both_find_zdb(variables: &[(&str, &OsStr)]) {
    run_with_variables(harness::program("kubectl"), "get zdb/web", variables).await.ok();
    assert_says(&run_with_variables(BIN, "status", variables).await, 0, &["zdb/web"]);
}

async fn assert_both_find_zdb_in_files(paths: &[PathBuf]) {
    assert_both_find_zdb(&[("KUBECONFIG", &std::env::join_paths(paths).unwrap())]).await;
}

#[tokio::test]
async fn absent_file_in_kubeconfig_variable_is_skipped() {
    let file = write_file(build_kubeconfig(&create_namespace_with_zdb("absent-file").await).to_string());
    let absent = scratch_dir().join("absent");
    assert_both_find_zdb_in_files(&[absent.clone(), PathBuf::new(), file]).await;
    let output = run_with_variables(BIN, "status", &[("KUBECONFIG", absent.as_ref())]).await;
    assert_says(&output, 1, &[&format!("{}, absent", absent.display())]);
}

#[tokio::test]
async fn first_nonempty_current_context_wins() {
    let file = write_file(build_kubeconfig(&create_namespace_with_zdb("first-context").await).to_string());
    let unset = write_file("apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: \"\"\n");
    assert_both_find_zdb_in_files(&[write_file(""), unset, file, write_file("current-context: other\n")]).await;
}

#[tokio::test]
async fn home_kubeconfig_precedes_the_service_account() {
    let (ns, home, port) = (create_namespace_with_zdb("in-pod").await, scratch_dir(), free_port().to_string());
    let variables: [(_, &OsStr); _] = [
        ("HOME", home.as_ref()),
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1".as_ref()),
        ("KUBERNETES_SERVICE_PORT", port.as_ref()),
    ];
    fs::create_dir(home.join(".kube")).unwrap();
    fs::write(home.join(".kube/config"), build_kubeconfig(&ns).to_string()).unwrap();
    assert_both_find_zdb(&variables).await;
}

#[tokio::test]
async fn file_is_read_in_each_encoding() {
    let ns = create_namespace_with_zdb("encodings").await;
    let yaml = format!("# edited\n{}", serde_saphyr::to_string(&build_kubeconfig(&ns)).unwrap()).replace('\n', "\r\n");
    let with_bom = format!("\u{feff}{yaml}");
    let utf16 = with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [yaml.into_bytes(), with_bom.into_bytes(), utf16] {
        assert_both_find_zdb_in_files(&[write_file("\u{feff}\r\n# no entries\r\n"), write_file(content)]).await;
    }
}

#[tokio::test]
async fn empty_fields_are_unset_and_a_token_file_is_trimmed() {
    let mut kubeconfig = build_kubeconfig(&create_namespace_with_zdb("empty-fields").await);
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    *cluster = merge(cluster.take(), json!({"certificate-authority-data": "", "tls-server-name": "", "proxy-url": ""}));
    let token_file = write_file(harness::token("admin") + "\r\n");
    kubeconfig["users"][0]["user"] =
        json!({"token": "", "tokenFile": token_file, "client-certificate": "", "client-key": "", "as": ""});
    assert_both_find_zdb_in_files(&[write_file(kubeconfig.to_string())]).await;
}

#[tokio::test]
async fn wrapped_base64_is_decoded_and_a_token_file_precedes_a_token() {
    let mut kubeconfig = build_kubeconfig(&create_namespace_with_zdb("wrapped").await);
    let encoded = BASE64_STANDARD.encode(shared().await.0.authority.pem());
    let lines = encoded.as_bytes().chunks(76).map(|line| format!("{}\n", str::from_utf8(line).unwrap()));
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    let wrapped = json!({"certificate-authority": null, "certificate-authority-data": lines.collect::<String>()});
    *cluster = merge(cluster.take(), wrapped);
    kubeconfig["users"][0]["user"] = json!({"token": "expired", "tokenFile": write_file(harness::token("admin"))});
    assert_both_find_zdb_in_files(&[write_file(kubeconfig.to_string())]).await;
}

#[tokio::test]
async fn token_with_a_line_break_is_an_error() {
    let mut kubeconfig = build_kubeconfig(&create_namespace_with_zdb("line-break").await);
    kubeconfig["users"][0]["user"]["token"] = json!("token\n");
    assert_says(&run_status(&kubeconfig).await, 1, &["the token is not a valid HTTP header"]);
}
