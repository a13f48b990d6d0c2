use std::fs;

use harness::{Cluster, Process, Value, command, eventually, free_port, json, manifests, program, scratch_dir};

use crate::{BIN, CHART, assert_gates_a_drain, repository};

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

fn alerts() -> Vec<Value> {
    manifests::parse(&read(&format!("{CHART}/files/alerts.yaml")))[0]["groups"][0]["rules"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_real_prometheus_answers_every_dashboard_query_after_a_drain() {
    let cluster = Cluster::shared().await;
    let gate = cluster.zonegate(BIN).start().await;
    let (folder, address) = (scratch_dir(), format!("127.0.0.1:{}", free_port()));
    let config = json!({
        "global": {"scrape_interval": "1s"},
        "rule_files": [repository(CHART).join("files/alerts.yaml")],
        "scrape_configs": [{"job_name": "zonegate", "static_configs": [{"targets": [format!("127.0.0.1:{}", gate.admin_port)]}]}],
    });
    fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    let mut server = command(program("prometheus"));
    server.current_dir(&folder).args(["--web.listen-address", &address]);
    let server = Process::spawn(server);
    let prometheus = cluster.anonymous().at(&format!("http://{address}"));
    let has_data = async |query: &str| {
        let encoded: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        eventually(&format!("there is data for {query}"), async || {
            server.assert_running();
            let reply = prometheus.try_get(&format!("/api/v1/query?query={encoded}")).await?;
            anyhow::ensure!(reply.code == 200, "{reply}");
            let sample = reply.json()["data"]["result"][0]["value"][1].clone();
            anyhow::ensure!(sample.is_string() && sample != "NaN", "{reply}");
            Ok(())
        })
        .await;
    };
    has_data("up == 1").await;

    let ns = assert_gates_a_drain(cluster, gate.admin()).await;
    has_data(&format!(
        r#"zonegate_evictions_total{{decision="rejected",namespace="{}",budget="web",zone="b"}} >= 1"#,
        ns.name
    ))
    .await;
    let dashboard: Value = read(&format!("{CHART}/files/dashboard.json")).parse().unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        has_data(&target["expr"].as_str().unwrap().replace("$namespace", ".*").replace("$__rate_interval", "5m")).await;
    }

    let (scrape, page) = (gate.metrics().await.text, read("docs/metrics.md"));
    let served: Vec<_> = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    for name in &served {
        assert!(page.contains(&format!("`{name}`")), "docs/metrics.md lacks {name}");
    }
    for alert in alerts() {
        let words = alert["expr"].as_str().unwrap().split(|c: char| !c.is_ascii_lowercase() && c != '_');
        for name in words.filter(|word| word.starts_with("zonegate_") || word.starts_with("zdb_")) {
            assert!(served.contains(&name), "{} uses {name}, which is not served", alert["alert"]);
        }
    }

    ns.delete("zdb/web").await;
    eventually("its series go with the budget", async || !gate.metrics().await.text.contains("\"web\"")).await;
}

#[test]
fn every_alert_has_a_runbook_entry() {
    for alert in alerts() {
        let name = alert["alert"].as_str().unwrap();
        assert_eq!(alert["annotations"]["runbook"], format!("docs/runbook.md#{}", name.to_lowercase()));
        assert!(read("docs/runbook.md").contains(&format!("\n## {name}\n")), "{name}");
    }
}
