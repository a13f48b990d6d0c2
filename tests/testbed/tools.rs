//! Fetching the makers' releases, from a local server that is laid out as theirs are.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use harness::{Output, command, run, scratch_dir};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Files by the last part of their address.
type Site = HashMap<String, Vec<u8>>;

fn sum(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn releases() -> Site {
    let mut site = Site::new();
    for name in ["kube-apiserver", "kube-controller-manager", "kubectl"] {
        site.insert(name.into(), script(name).into());
        site.insert(format!("{name}.sha256"), sum(script(name).as_bytes()).into());
    }
    let helm = format!("helm-v4.2.0-linux-{ARCH}.tar.gz");
    for (archive, sums, programs) in [
        (format!("etcd-v3.4.16-linux-{ARCH}.tar.gz"), "SHA256SUMS".into(), ["etcd", "etcdctl"]),
        (format!("prometheus-2.34.0.linux-{ARCH}.tar.gz"), "sha256sums.txt".into(), ["prometheus", "promtool"]),
        (helm.clone(), format!("{helm}.sha256sum"), ["helm", "LICENSE"]),
    ] {
        let dir = scratch_dir();
        fs::create_dir(dir.join("top")).unwrap();
        programs.iter().for_each(|name| fs::write(dir.join("top").join(name), script(name)).unwrap());
        let mut tar = command("sh");
        tar.args(["-c", "chmod +x top/* && tar -czf archive top"]).current_dir(&dir);
        run(tar).await.ok();
        let bytes = fs::read(dir.join("archive")).unwrap();
        site.insert(sums, format!("{}  another.zip\n{}  {archive}\n", sum(b""), sum(&bytes)).into());
        site.insert(archive, bytes);
    }
    site
}

fn script(name: &str) -> String {
    format!("#!/bin/sh\necho {name}\n")
}

async fn fetch(site: Site, cache: &Path) -> Output {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut script = command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/harness/fetch-tools.sh"));
    script.env("TOOLS_MIRROR", format!("http://{}", listener.local_addr().unwrap()));
    script.env("TOOLS_SOURCE", "releases").env("TOOLS_CACHE", cache).env("KUBERNETES_VERSION", "1.30.3");
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let file = head[0].split(' ').nth(1).and_then(|path| site.get(path.rsplit('/').next()?));
            let (code, body) = file.map_or((404, &[][..]), |body| (200, body));
            write!(stream, "HTTP/1.0 {code} -\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(body).unwrap();
        }
    });
    run(script).await
}

#[tokio::test]
async fn releases_are_fetched_once() {
    let cache = scratch_dir();
    let folder = fetch(releases().await, &cache).await.ok();
    assert_eq!(Path::new(folder.trim()), cache.join("1.30.3/bin"));
    for name in ["kube-apiserver", "kube-controller-manager", "kubectl", "etcd", "prometheus", "promtool", "helm"] {
        assert_eq!(run(command(Path::new(folder.trim()).join(name))).await.ok().trim(), name);
    }
    assert_eq!(fetch(Site::new(), &cache).await.ok(), folder);
}

#[tokio::test]
async fn a_file_that_fails_its_checksum_is_never_used() {
    let cache = scratch_dir();
    for damaged in ["kubectl", "SHA256SUMS"] {
        let mut site = releases().await;
        site.insert(damaged.into(), b"not what was released".into());
        let output = fetch(site, &cache).await;
        assert!(!output.status.success() && output.stdout.is_empty(), "{output}");
        assert!(output.stderr.contains("the checksum of") && output.stderr.contains(damaged), "{output}");
    }
    let folder = fetch(releases().await, &cache).await.ok();
    assert_eq!(run(command(Path::new(folder.trim()).join("kubectl"))).await.ok(), "kubectl\n");
}
