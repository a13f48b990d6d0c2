//! A real Kubernetes control plane on loopback, for zonegate's tests, benchmarks and demo.
//!
//! etcd, kube-apiserver, kube-controller-manager and kubectl are real. The scheduler and the kubelets are stand-ins.
//! Objects are [`serde_json::Value`]s, and a step that fails panics with its cause. No process outlives the program
//! that started it, even if that program is killed.
//!
//! ```no_run
//! use harness::{Stage, eventually, manifests};
//! # const BIN: &str = "";
//! # async fn test() {
//! // BIN is env!("CARGO_BIN_EXE_zonegate"). All tests of a binary share this cluster and this zonegate.
//! let (cluster, gate) = harness::shared(BIN).await;
//! let ns = cluster.namespace("turns").await; // with its own nodes: ns.node("a", 0) .. ns.node("c", 1)
//! ns.run(manifests::statefulset("web", 9)).await; // labelled app=web; web-0 in zone a, web-1 in b, web-2 in c, ..
//! ns.zdb("web", 2).await; // applies it and waits for its first status
//! let referee = ns.referee("app=web", 2).await;
//!
//! ns.hold(Stage::Readiness);
//! assert_eq!(gate.admin().evict(&ns.name, "web-0").await.code, 201);
//! let refusal = gate.admin().evict(&ns.name, "web-1").await;
//! assert!(refusal.message().contains("must wait"), "{refusal}");
//!
//! ns.release(Stage::Readiness);
//! eventually("zone b opens", async || gate.admin().evict(&ns.name, "web-1").await.code == 201).await;
//! gate.admin().kubectl(&["drain", &ns.node("c", 0), "--ignore-daemonsets"]).await.ok();
//! referee.finish().await;
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | run zonegate with other flags, or kill, pause or restart it | [`Cluster::zonegate`], [`Zonegate`] |
//! | have a control plane to yourself, with an audit log, or restart its apiserver | [`Cluster::start`], [`Options`] |
//! | call the apiserver or the proxy as some user, by HTTP or kubectl | [`Cluster::client`], [`Zonegate::client`], [`Client`] |
//! | give a user rights | [`Namespace::allow`], [`Cluster::allow`] |
//! | hold pods back, slow them, move them or make them ill | [`Namespace`], [`Behaviour`] |
//! | run the webhook as the chart does | [`Launch::webhook`], [`Namespace::await_webhook`], [`Cluster::install_webhook`] |
//! | run any other program | [`program`], [`Process`], [`free_port`], [`scratch_dir`] |
//!
//! Every zonegate on a cluster sees all of its namespaces and competes for its Lease. Tests that kill zonegate, or
//! that depend on which one runs the controllers, need a cluster on which no other zonegate runs.
//!
//! Programs come from the folder that `ZONEGATE_TOOLS` names. Without it, `fetch-tools.sh` fetches pinned ones into
//! `.tools`, in the version that `KUBERNETES_VERSION` names.

mod client;
mod cluster;
mod kubelets;
pub mod manifests;
mod namespace;
mod pki;
pub mod pod;
mod process;
mod referee;
mod wait;
mod watch;
mod webhook;
mod zonegate;

pub use client::{Client, Reply};
pub use cluster::{Cluster, Options, USERS, token};
pub use kubelets::{Behaviour, Placement, Stage};
pub use namespace::{Namespace, ZONE_LABEL, ZONES};
pub use pki::{Authority, Credential};
pub use process::{Output, Process, command, free_port, program, run, scratch_dir};
pub use referee::{Referee, Tally};
pub use serde_json::{Value, json};
pub use wait::{PATIENCE, Progress, background, eventually, eventually_within};
pub use watch::{Change, follow};
pub use webhook::WEBHOOK_CONFIGURATION;
pub use zonegate::{Launch, Metrics, Zonegate, shared};
