//! Certificate authorities and the certificates that they issue, in memory and on disk.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::scratch_dir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The authority's certificate, as PEM.
    pub file: PathBuf,
}

/// The PEM files of a certificate and its key.
#[derive(Clone, Debug)]
pub struct Credential {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Authority {
    pub fn new(name: &str) -> Arc<Self> {
        let mut params = subject(name, None, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let file = scratch_dir().join("ca.crt");
        fs::write(&file, issuer.pem()).unwrap();
        Arc::new(Self { issuer, file })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A serving certificate for `localhost` and `127.0.0.1`.
    pub fn server(&self) -> Credential {
        self.issue(&subject("localhost", None, &["localhost", "127.0.0.1"]))
    }

    /// A client certificate. An empty `user` leaves out the common name.
    pub fn client(&self, user: &str, group: Option<&str>) -> Credential {
        self.issue(&subject(user, group, &[]))
    }

    pub fn issue(&self, params: &CertificateParams) -> Credential {
        let (key, dir) = (KeyPair::generate().unwrap(), scratch_dir());
        let files = Credential { cert: dir.join("tls.crt"), key: dir.join("tls.key") };
        fs::write(&files.cert, params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&files.key, key.serialize_pem()).unwrap();
        files
    }

    /// TLS settings that trust this authority alone, with no ALPN.
    pub fn client_config(&self, identity: Option<&Credential>) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        match identity.map(Credential::read) {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
            None => builder.with_no_client_auth(),
        }
    }
}

impl Credential {
    /// TLS settings that serve this certificate, with no ALPN.
    pub fn server_config(&self) -> ServerConfig {
        let (chain, key) = self.read();
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap()
    }

    fn read(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (vec![CertificateDer::from_pem_file(&self.cert).unwrap()], PrivateKeyDer::from_pem_file(&self.key).unwrap())
    }
}

fn subject(name: &str, group: Option<&str>, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    if !name.is_empty() {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    params
}
