//! `cargo install`, both ways. Each compiles zonegate afresh, so they run under `make test-install` only.

use std::path::PathBuf;
use std::process::Command;

use harness::{Cluster, Options, scratch_dir};

use crate::{assert_gates_a_drain, repository};

fn cargo(args: &[&str]) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository("")).args(args).arg("--locked").arg("--target-dir").arg(repository("target"));
    assert!(cargo.status().unwrap().success(), "cargo {args:?} failed");
}

async fn assert_installs_a_gate(source: &[&str]) {
    let root: PathBuf = scratch_dir();
    cargo(&[&["install", "--debug", "--root", root.to_str().unwrap()], source].concat());
    let cluster = Cluster::start(Options::default()).await;
    let gate = cluster.zonegate(root.join("bin/zonegate")).start().await;
    assert_gates_a_drain(&cluster, gate.admin()).await;
}

#[tokio::test]
#[ignore = "run by `make test-install`"]
async fn it_installs_from_git() {
    let head = Command::new("git").current_dir(repository("")).args(["rev-parse", "HEAD"]).output().unwrap().stdout;
    let url = format!("file://{}", env!("CARGO_MANIFEST_DIR"));
    assert_installs_a_gate(&["--git", &url, "--rev", String::from_utf8(head).unwrap().trim(), "zonegate"]).await;
}

#[tokio::test]
#[ignore = "run by `make test-install`"]
async fn it_installs_from_its_package() {
    cargo(&["package", "--no-verify", "--allow-dirty", "--package", "zonegate"]);
    let (name, folder) = (concat!("zonegate-", env!("CARGO_PKG_VERSION")), scratch_dir());
    let package = repository(&format!("target/package/{name}.crate"));
    assert!(Command::new("tar").current_dir(&folder).arg("-xzf").arg(package).status().unwrap().success());
    assert_installs_a_gate(&["--path", folder.join(name).to_str().unwrap()]).await;
}
