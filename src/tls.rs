//! The listeners' certificates and client CAs.
//!
//! Files are read again when they change. A change that does not load, such as a new key beside the old certificate,
//! leaves the last good configuration in use. Open connections keep what they negotiated.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::config::read_text;

/// How often files are looked at. Polling also sees the symlink swap by which a kubelet updates a Secret.
pub const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

/// Where the serving certificate comes from.
#[derive(Clone)]
pub enum Identity {
    Files { cert: PathBuf, key: PathBuf },
    SelfSigned { cert: String, key: String },
}

impl Identity {
    /// Makes a certificate for `localhost`, the loopback addresses and `addresses`.
    pub fn self_signed(addresses: impl IntoIterator<Item = IpAddr>) -> Result<Self> {
        let mut names = Vec::from(["localhost", "127.0.0.1", "::1"].map(String::from));
        names.extend(addresses.into_iter().filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string()));
        let made = rcgen::generate_simple_self_signed(names).context("cannot make a certificate")?;
        Ok(Self::SelfSigned { cert: made.cert.pem(), key: made.signing_key.serialize_pem() })
    }

    /// The certificate, if it was made here and so is in no file that clients could be given.
    pub fn made_here(&self) -> Option<&str> {
        match self {
            Self::Files { .. } => None,
            Self::SelfSigned { cert, .. } => Some(cert),
        }
    }
}

/// What a listener asks of its clients.
#[derive(Clone)]
pub enum Clients {
    /// No certificate is asked for.
    Anyone,
    /// A certificate is asked for, and one that is sent must be from this CA.
    MayPresent(PathBuf),
    /// Only holders of a certificate from this CA can connect.
    MustPresent(PathBuf),
}

/// One listener's TLS configuration.
pub struct Tls {
    identity: Identity,
    clients: Clients,
    loaded: Pem,
    current: ArcSwap<ServerConfig>,
}

#[derive(Clone, PartialEq)]
struct Pem {
    cert: String,
    key: String,
    client_ca: String,
}

impl Tls {
    pub fn load(identity: Identity, clients: Clients) -> Result<Arc<Self>> {
        let loaded = Pem::read(&identity, &clients)?;
        let current = ArcSwap::from_pointee(loaded.configure(&identity, &clients)?);
        Ok(Arc::new(Self { identity, clients, loaded, current }))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.load_full().into()
    }

    /// Keeps the configuration in step with its files. Never returns.
    pub async fn follow_files(self: Arc<Self>) {
        let mut loaded = self.loaded.clone();
        let mut complaint = None;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let problem = self.reload(&mut loaded).err().map(|error| format!("{error:#}"));
            if let Some(error) = problem.as_ref().filter(|_| problem != complaint) {
                warn!(error, "keeping the certificates in use");
            }
            complaint = problem;
        }
    }

    fn reload(&self, loaded: &mut Pem) -> Result<()> {
        let pem = Pem::read(&self.identity, &self.clients)?;
        if pem != *loaded {
            self.current.store(Arc::new(pem.configure(&self.identity, &self.clients)?));
            *loaded = pem;
            info!("reloaded certificates");
        }
        Ok(())
    }
}

impl Pem {
    fn read(identity: &Identity, clients: &Clients) -> Result<Self> {
        let (cert, key) = match identity {
            Identity::Files { cert, key } => (read_text("certificate", cert)?, read_text("private key", key)?),
            Identity::SelfSigned { cert, key } => (cert.clone(), key.clone()),
        };
        let client_ca = match clients {
            Clients::Anyone => String::new(),
            Clients::MayPresent(ca) | Clients::MustPresent(ca) => read_text("client CA", ca)?,
        };
        Ok(Self { cert, key, client_ca })
    }

    fn configure(&self, identity: &Identity, clients: &Clients) -> Result<ServerConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let trusting = |ca| anyhow::Ok(WebPkiClientVerifier::builder_with_provider(self.roots(ca)?, provider.clone()));
        let verifier = match clients {
            Clients::Anyone => WebPkiClientVerifier::no_client_auth(),
            Clients::MayPresent(ca) => trusting(ca)?.allow_unauthenticated().build()?,
            Clients::MustPresent(ca) => trusting(ca)?.build()?,
        };
        let (cert_name, key_name) = match identity {
            Identity::Files { cert, key } => (cert.display().to_string(), key.display().to_string()),
            Identity::SelfSigned { .. } => ("the self-signed certificate".into(), "its key".into()),
        };
        let chain = certificates(&self.cert).with_context(|| format!("--tls-cert {cert_name}"))?;
        // The parser's own error can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .ok()
            .with_context(|| format!("--tls-key {key_name} holds no unencrypted PEM private key"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .with_context(|| format!("--tls-cert {cert_name} and --tls-key {key_name} are not a usable pair"))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }

    fn roots(&self, path: &Path) -> Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        certificates(&self.client_ca)
            .and_then(|all| all.into_iter().try_for_each(|ca| Ok(roots.add(ca)?)))
            .with_context(|| format!("client CA {}", path.display()))?;
        Ok(Arc::new(roots))
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().context("bad PEM")?;
    ensure!(!all.is_empty(), "no certificate in it: expected PEM text with `-----BEGIN CERTIFICATE-----`");
    Ok(all)
}
