//! Sends one request many times with h2load, over HTTP/2 and TLS, as the user `alice`.

use std::{fs, process::Command, time::Duration};

use harness::{Client, Namespace, command, json, program, run, scratch_dir, token};

use crate::measure::median;

#[derive(Clone)]
pub struct Load {
    url: String,
    body: Option<String>,
    /// The first digit of every reply's status.
    class: u16,
}

impl Load {
    pub fn get(server: &str, path: &str) -> Self {
        Self { url: format!("{server}{path}"), body: None, class: 2 }
    }

    /// The eviction of a pod that `budget` refuses, as a first try confirms.
    pub async fn refusal(caller: &Client, ns: &Namespace, pod: &str, budget: &str) -> Self {
        harness::eventually(&format!("{budget} refuses {pod}"), async || {
            let reply = caller.dry_evict(&ns.name, pod).await;
            if reply.code == 429 && reply.text().contains(budget) { Ok(()) } else { Err(reply) }
        })
        .await;
        let url = caller.url.clone() + &ns.path(&format!("pods/{pod}/eviction"));
        Self { url, body: Some(eviction(ns, pod)), class: 4 }
    }

    /// Replies a second, with 8 requests in flight on each of 4 connections.
    pub async fn rate(&self, requests: u32) -> f64 {
        let mut h2load = self.h2load(requests);
        h2load.args(["-c4", "-m8"]);
        let output = self.run(h2load, requests).await;
        let rate = output.split_once(" req/s,").and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
        rate.unwrap_or_else(|| panic!("no rate in: {output}"))
    }

    /// The median time to a reply, with one request in flight.
    pub async fn latency(&self, requests: u32) -> Duration {
        let (mut h2load, log) = (self.h2load(requests), scratch_dir().join("requests.tsv"));
        h2load.args(["-c1", "-m1", "--log-file"]).arg(&log);
        self.run(h2load, requests).await;
        let micros =
            |line: &str| line.split('\t').nth(2).and_then(|it| it.parse().ok()).expect("a time in h2load's log");
        Duration::from_micros(median(fs::read_to_string(log).unwrap().lines().map(micros).collect()))
    }

    fn h2load(&self, requests: u32) -> Command {
        let mut h2load = command(program("h2load"));
        h2load.args([&self.url, &format!("-n{requests}"), "-H", &format!("authorization: Bearer {}", token("alice"))]);
        if let Some(body) = &self.body {
            let file = scratch_dir().join("body.json");
            fs::write(&file, body).unwrap();
            h2load.args(["-H", "content-type: application/json", "-d"]).arg(file);
        }
        h2load
    }

    async fn run(&self, h2load: Command, requests: u32) -> String {
        let output = run(h2load).await.ok();
        assert!(output.contains(&format!(" {requests} {}xx", self.class)), "some replies were wrong: {output}");
        output
    }
}

/// The body of an eviction.
pub fn eviction(ns: &Namespace, pod: &str) -> String {
    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod, "namespace": ns.name}}).to_string()
}
