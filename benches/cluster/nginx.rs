//! nginx before the apiserver at its cheapest: one process, no log, and connections that are kept.

use std::fs;

use harness::{Process, command, eventually, free_port, program, scratch_dir};

use crate::stages::Stage;

/// The process, and its URL.
pub async fn start(stage: &Stage) -> (Process, String) {
    let (dir, port, serving) = (scratch_dir(), free_port(), &stage.gate.serving);
    let (cert, key) = (serving.cert.display(), serving.key.display());
    let apiserver = stage.cluster.admin().url.trim_start_matches("https://");
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; keepalive_requests 1000000;
            client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            upstream apiserver {{ server {apiserver}; keepalive 64; keepalive_requests 1000000; }}
            server {{
                listen 127.0.0.1:{port} ssl http2;
                ssl_certificate {cert}; ssl_certificate_key {key}; ssl_protocols TLSv1.3;
                location / {{
                    proxy_pass https://apiserver; proxy_ssl_protocols TLSv1.3;
                    proxy_http_version 1.1; proxy_set_header Connection '';
                }}
            }}
        }}"
    );
    fs::write(dir.join("nginx.conf"), settings).unwrap();
    let mut nginx = command(program("nginx"));
    nginx.arg("-p").arg(&dir).args(["-c", "nginx.conf", "-e", "stderr"]);
    let (nginx, url) = (Process::spawn(nginx), format!("https://127.0.0.1:{port}"));
    let caller = stage.cluster.admin().at(&url);
    eventually("nginx listens", async || {
        nginx.assert_running();
        caller.try_get("/version").await
    })
    .await;
    (nginx, url)
}
