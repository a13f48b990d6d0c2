//! The settings of `zonegate serve`.
//!
//! Each is declared once, here, and is a flag, a `ZONEGATE_*` variable and a key of the config file, which win in that
//! order.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Command, ValueEnum};
use tracing_subscriber::filter::LevelFilter;

use crate::api::eviction::is_object_name;
use crate::{client, listener};

pub mod file;

#[derive(Clone, Debug, clap::Args)]
pub struct Config {
    /// A YAML file whose keys are the names of these flags
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    #[command(flatten)]
    pub cluster: client::Source,

    /// The proxy's address. Without it: 127.0.0.1:8443, or [::]:8443 (IPv6 and IPv4) in a cluster
    #[arg(long, value_name = "ADDR", value_parser = address, help_heading = "Listeners")]
    pub listen: Option<SocketAddr>,

    /// The plain HTTP address of /metrics, /readyz and /livez. Without it: 127.0.0.1:8080, or [::]:8080 in a cluster
    #[arg(long, value_name = "ADDR", value_parser = address, help_heading = "Listeners")]
    pub admin_listen: Option<SocketAddr>,

    /// The serving certificate chain, in PEM. Without it a self-signed one is made, and shown at /tls.crt
    #[arg(long, value_name = "FILE", help_heading = "Listeners")]
    pub tls_cert: Option<PathBuf>,

    /// The serving certificate's private key, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Listeners")]
    pub tls_key: Option<PathBuf>,

    /// Accept client certificates from this CA and impersonate their subjects, which needs the right to impersonate
    #[arg(long, value_name = "FILE", help_heading = "Listeners")]
    pub client_ca: Option<PathBuf>,

    /// The most connections on each listener. Past it the longest idle one is closed, or requests get 429
    #[arg(long, value_name = "N", default_value_t = listener::MAX_CONNECTIONS, help_heading = "Listeners")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=1_000_000))]
    pub max_connections: usize,

    /// The most watches, tunnels and other requests but evictions in flight. One caller gets half. Further ones get 429
    #[arg(long, value_name = "N", default_value_t = 3_000, help_heading = "Listeners")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=1_000_000))]
    pub max_pass_through_requests: usize,

    /// Threads for the proxy, and as many for the webhook. One spends the least CPU; add more only if it is saturated
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Listeners")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=256))]
    pub request_threads: usize,

    /// The admission webhook's address. Without it there is no webhook
    #[arg(long, value_name = "ADDR", value_parser = address, help_heading = "Webhook")]
    pub webhook_listen: Option<SocketAddr>,

    /// Only holders of a certificate from this CA may call the webhook
    #[arg(long, value_name = "FILE", help_heading = "Webhook")]
    pub webhook_client_ca: Option<PathBuf>,

    /// A file holding the secret that signs the webhook's paths. /admit/SECRET takes any review
    #[arg(long, value_name = "FILE", help_heading = "Webhook")]
    pub webhook_secret_file: Option<PathBuf>,

    /// A ValidatingWebhookConfiguration in which to keep a webhook entry for each namespace that holds a budget
    #[arg(long, value_name = "NAME", value_parser = name, help_heading = "Webhook")]
    pub webhook_configuration: Option<String>,

    /// How long a refused eviction may wait in the proxy for its turn. 0s answers at once
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = duration, help_heading = "Waiting")]
    pub hold: Duration,

    /// The clients whose evictions are held, by the start of their User-Agent
    #[arg(long, value_name = "LIST", default_value = "kubectl", value_delimiter = ',', help_heading = "Waiting")]
    #[arg(value_parser = word)]
    pub hold_agents: Vec<String>,

    /// The most evictions held at once. Further ones are answered at once
    #[arg(long, value_name = "N", default_value_t = 10_000, help_heading = "Waiting")]
    pub max_held: usize,

    /// The controllers that the leading replica runs
    #[arg(long, value_name = "LIST", default_value = "zdb,zau", value_delimiter = ',', help_heading = "Controllers")]
    pub controllers: Vec<Controller>,

    /// The Prometheus that answers the queries which pause a rollout
    #[arg(long, value_name = "URL", value_parser = url, help_heading = "Controllers")]
    pub prometheus_url: Option<http::Uri>,

    /// The Lease that picks the leading replica
    #[arg(long, value_name = "NAME", value_parser = name, default_value = "zonegate", help_heading = "Controllers")]
    pub lease_name: String,

    /// The Lease's namespace. Without it: the pod's, or the kubeconfig context's
    #[arg(long, value_name = "NAME", value_parser = name, help_heading = "Controllers")]
    pub lease_namespace: Option<String>,

    /// How long after a leader's last sign of life another replica takes over
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration, help_heading = "Controllers")]
    pub lease_duration: Duration,

    /// Where node repair keeps its Lease for each node, which medik8s's operators also respect
    #[arg(long, value_name = "NAME", default_value = "medik8s-leases", help_heading = "Controllers")]
    #[arg(value_parser = name)]
    pub nhc_lease_namespace: String,

    /// How long to go on serving, unready, after SIGTERM, so that load balancers turn away first
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration, help_heading = "Process")]
    pub shutdown_delay: Duration,

    /// How long to wait, after that, for requests in flight
    #[arg(long, value_name = "DURATION", default_value = "40s", value_parser = duration, help_heading = "Process")]
    pub shutdown_timeout: Duration,

    /// The form of log lines, which go to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = "Process")]
    pub log_format: LogFormat,

    /// The least level that is logged: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info", help_heading = "Process")]
    pub log_level: LevelFilter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Controller {
    /// ZoneDisruptionBudget status
    Zdb,
    /// ZoneAwareUpdate rollouts
    Zau,
    /// NodeHealthCheck repairs
    Nhc,
    /// No controller, and no Lease
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Config {
    pub fn proxy_addr(&self) -> SocketAddr {
        self.listen.unwrap_or_else(|| self.default_addr(8443))
    }

    pub fn admin_addr(&self) -> SocketAddr {
        self.admin_listen.unwrap_or_else(|| self.default_addr(8080))
    }

    fn default_addr(&self, port: u16) -> SocketAddr {
        if self.cluster.in_cluster() {
            (Ipv6Addr::UNSPECIFIED, port).into()
        } else {
            (Ipv4Addr::LOCALHOST, port).into()
        }
    }

    pub fn runs(&self, controller: Controller) -> bool {
        self.controllers.contains(&controller)
    }

    /// Checks the rules that span settings. clap's own would miss those that come from the file.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "give --tls-cert and --tls-key together, or neither"
        );
        let guarded = self.webhook_client_ca.is_some() || self.webhook_secret_file.is_some();
        match self.webhook_listen {
            Some(addr) => ensure!(
                guarded || addr.ip().is_loopback(),
                "whoever can reach the webhook at {addr} could hold a zone closed: \
                 add --webhook-secret-file or --webhook-client-ca"
            ),
            None => ensure!(
                !guarded && self.webhook_configuration.is_none(),
                "the other --webhook-* settings need --webhook-listen"
            ),
        }
        ensure!(
            !self.runs(Controller::None) || self.controllers.len() == 1,
            "--controllers takes `none` alone, or a list without it"
        );
        ensure!(
            !self.runs(Controller::None) || self.webhook_configuration.is_none(),
            "--webhook-configuration is kept by the leading replica, so it cannot go with --controllers none"
        );
        ensure!(self.lease_duration >= Duration::from_secs(1), "--lease-duration must be at least 1s");
        Ok(())
    }
}

/// Gives every flag of `serve` its `ZONEGATE_*` variable.
pub fn with_variables(serve: Command) -> Command {
    serve.mut_args(|arg| match arg.get_long().map(variable) {
        Some(name) => arg.env(name).hide_env_values(true),
        None => arg,
    })
}

/// The environment variable that stands for a flag.
pub fn variable(flag: &str) -> String {
    format!("ZONEGATE_{}", flag.to_uppercase().replace('-', "_"))
}

/// Parses a duration as Go writes it, such as `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    /// Go's own limit. A time plus a longer duration can overflow.
    const MAX_DURATION: Duration = Duration::from_nanos(i64::MAX as u64);
    match text.parse::<kube::core::Duration>() {
        Ok(parsed) if Duration::from(parsed) > MAX_DURATION => Err("a duration may be 2562047h at most".into()),
        Ok(parsed) if !text.is_empty() && !parsed.is_negative() => Ok(parsed.into()),
        _ => Err("expected a duration with its unit, such as 500ms, 20s or 1h30m".into()),
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:8443, 0.0.0.0:8443 or [::]:8443")
}

fn name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.into()).ok_or("expected a Kubernetes name: lower-case letters, digits and `-`")
}

fn url(text: &str) -> Result<http::Uri, &'static str> {
    let parsed = text.parse::<http::Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    parsed.ok_or("expected a URL that starts with http:// or https://")
}

/// One item of a list, without the space that people type after a comma.
fn word(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|word| !word.is_empty()).ok_or("expected a name")
}

/// Reads a UTF-8 file without the byte order mark that some editors add. `what` names it in the error.
pub fn read_text(what: &str, path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read the {what} {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests;
