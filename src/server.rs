//! `zonegate serve`: the one place where the parts are put together, started and stopped.
//!
//! Whatever can be wrong with the settings is found before the first request is accepted.

use std::future::{pending, ready};
use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::thread;

use anyhow::{Result, bail};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Level, info, warn};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::capacity::Capacity;
use crate::admin::Admin;
use crate::client;
use crate::config::{Config, LogFormat};
use crate::controllers::Controllers;
use crate::events::Events;
use crate::gate::Gate;
use crate::ledger::Ledger;
use crate::limiter::{Class, Limiter};
use crate::listener::{Listener, Peer};
use crate::metrics::Metrics;
use crate::proxy::{self, PoolLimits, Proxy};
use crate::shutdown::Shutdown;
use crate::tls::{Clients, Identity, Tls};
use crate::view::View;
use crate::webhook::{Webhook, paths::Paths};

mod capacity;
mod panic;
mod preflight;

/// Admission reviews in flight. One apiserver gets half.
const MAX_REVIEWS: usize = 20_000;

/// Serves until SIGTERM or SIGINT.
pub async fn run(config: Config) -> Result<()> {
    config.validate()?;
    start_logging(&config);
    panic::install_exit_hook();
    let capacity = Capacity::allocate(&config)?;
    let config = Arc::new(config);
    let cluster = config.cluster.load().await?;
    let client = client::connect(cluster.clone())?;
    let webhook_paths = Arc::new(Paths::load(config.webhook_secret_file.as_deref())?);
    let listeners = Listeners::bind(&config, &capacity)?;
    let mut signals = Signals::install()?;
    info!(version = env!("CARGO_PKG_VERSION"), apiserver = %cluster.cluster_url, "starting");
    tokio::select! {
        checked = preflight::check(&client, &config) => checked?,
        () = signals.next() => return Ok(()),
    }

    let events = Events::start(client.clone());
    let view = View::start(client.clone(), None);
    let ledger = Ledger::start(client.clone(), view.clone(), events.clone());
    let metrics = Metrics::new(view.clone(), ledger.clone());
    let gate = Gate::new(view.clone(), ledger.clone(), metrics.clone(), events.clone(), config.max_held);

    let shutdown = Shutdown::new();
    let options = proxy::Options {
        hold_user_agents: config.hold_agents.clone(),
        max_hold: config.hold,
        client_certificates: config.client_ca.is_some(),
    };
    // One caller gets half of a limit: here, enough to fill both the wait queue and the connections to the apiserver.
    let max_evictions = config.max_held.saturating_add(PoolLimits::MAX.max_streams()).saturating_mul(2);
    let limits = proxy::Limits {
        evictions: Limiter::new(Class::Eviction, max_evictions, &metrics.registry)?,
        pass_through: Limiter::new(Class::PassThrough, capacity.pass_through_requests, &metrics.registry)?,
        pool: capacity.pool_limits,
    };
    let proxy = Proxy::new(&cluster, gate.clone(), options, limits, shutdown.clone())?;
    {
        let listener = listeners.proxy.handshake_runtime(start_runtime("handshakes", 1)?.handle().clone());
        let _entered = start_runtime("proxy", config.request_threads)?.enter();
        listener.serve(&shutdown, move |request, peer| proxy.clone().handle(request, peer));
    }
    if let Some(listener) = listeners.webhook {
        let webhook = Webhook::new(gate.clone(), webhook_paths.clone());
        let limiter = Limiter::new(Class::Webhook, MAX_REVIEWS, &metrics.registry)?;
        let _entered = start_runtime("webhook", config.request_threads)?.enter();
        listener.serve(&shutdown, move |request, peer: Arc<Peer>| {
            let (webhook, admitted) = (webhook.clone(), limiter.try_admit(&request, &peer));
            async move {
                match admitted {
                    Ok(_permit) => webhook.handle(request).await,
                    Err(refusal) => *refusal,
                }
            }
        });
    }
    // Probes and scrapes are answered to the very end, so the admin port has no part in the shutdown.
    let admin = Admin::new(metrics.clone(), listeners.self_signed);
    let answering = admin.clone();
    listeners
        .admin
        .serve(&Shutdown::new(), move |request: http::Request<_>, _| ready(answering.handle(request.uri().path())));

    let resign = CancellationToken::new();
    let controllers = Controllers {
        config: config.clone(),
        client,
        view: view.clone(),
        ledger: ledger.clone(),
        gate: gate.clone(),
        metrics,
        events,
        webhook_paths,
    };
    let mut controllers = tokio::spawn(controllers.run(resign.clone().cancelled_owned()));

    let become_ready = async {
        view.synced().await;
        admin.set_ready();
        info!("ready");
        pending().await
    };
    tokio::select! {
        () = become_ready => {}
        () = signals.next() => {}
        ended = &mut controllers => bail!("the controllers stopped: {ended:?}"),
    }

    info!("shutting down");
    admin.set_stopping();
    gate.stop_holding();
    resign.cancel();
    let finish = async {
        sleep(config.shutdown_delay).await;
        let drained = async {
            shutdown.finish().await;
            gate.idle().await;
            ledger.flushed().await;
        };
        if timeout(config.shutdown_timeout, drained).await.is_err() {
            warn!("cutting off what is still in flight after --shutdown-timeout");
        }
        let _ = controllers.await;
    };
    tokio::select! {
        () = finish => info!("stopped"),
        () = signals.next() => warn!("stopping at once, on a second signal"),
    }
    Ok(())
}

/// Starts threads that end with the process. The proxy and the webhook each have their own, so that neither waits behind
/// the other, nor behind a list, a count or a scrape.
fn start_runtime(name: &str, count: usize) -> Result<&'static Runtime> {
    if count > 1 {
        let runtime = Builder::new_multi_thread().worker_threads(count).thread_name(name).enable_all().build()?;
        return Ok(Box::leak(Box::new(runtime)));
    }
    // A scheduler that need not share work spends less on each request.
    let runtime = &*Box::leak(Box::new(Builder::new_current_thread().enable_all().build()?));
    thread::Builder::new().name(name.into()).spawn(|| runtime.block_on(pending::<()>()))?;
    Ok(runtime)
}

struct Listeners {
    proxy: Listener,
    webhook: Option<Listener>,
    admin: Listener,
    self_signed: Option<String>,
}

impl Listeners {
    fn bind(config: &Config, capacity: &Capacity) -> Result<Self> {
        let identity = match config.tls_cert.clone().zip(config.tls_key.clone()) {
            Some((cert, key)) => Identity::Files { cert, key },
            None => {
                Identity::self_signed(config.webhook_listen.iter().chain([&config.proxy_addr()]).map(|addr| addr.ip()))?
            }
        };
        let secure = |name, addr, clients, max_connections| {
            let tls = Tls::load(identity.clone(), clients)?;
            tokio::spawn(tls.clone().follow_files());
            anyhow::Ok(Listener::bind(name, addr, Some(tls))?.max_connections(max_connections))
        };
        let callers = config.client_ca.clone().map_or(Clients::Anyone, Clients::MayPresent);
        let apiservers = config.webhook_client_ca.clone().map_or(Clients::Anyone, Clients::MustPresent);
        Ok(Self {
            proxy: secure("proxy", config.proxy_addr(), callers, capacity.proxy_connections)?,
            webhook: match config.webhook_listen {
                Some(addr) => Some(secure("webhook", addr, apiservers, capacity.webhook_connections)?),
                None => None,
            },
            admin: Listener::bind("admin", config.admin_addr(), None)?.max_connections(capacity.admin_connections),
            self_signed: identity.made_here().map(Into::into),
        })
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn install() -> Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

fn start_logging(config: &Config) {
    // Libraries log headers at debug level, and kube logs a whole list of pods when it cannot decode one.
    let filter = Targets::new()
        .with_default(config.log_level.min(Level::WARN.into()))
        .with_target("kube_client", LevelFilter::OFF)
        .with_target("zonegate", config.log_level);
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    let lines = match config.log_format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}
