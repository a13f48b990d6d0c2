//! `zonegate kubeconfig`: the user's own context and credentials, pointed at the proxy.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{Cluster, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{
    output::{print, warn},
    session::Common,
};
use crate::client::SelectedContext;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The proxy's URL
    #[arg(long, value_name = "URL", default_value = "https://127.0.0.1:8443", value_parser = https)]
    server: String,

    /// The CA of the proxy's certificate, in PEM. Without it: the cluster's own CA
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,

    /// The name in the proxy's certificate, if it is not the URL's
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,

    #[command(flatten)]
    common: Common,
}

fn https(text: &str) -> Result<String, &'static str> {
    let url = text.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    url.map(|_| text.into()).ok_or("expected a URL that starts with https://")
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let SelectedContext { name, mut context, cluster, user } = self.common.cluster.read_context()?;
        if user.iter().any(|user| user.client_certificate.is_some() || user.client_certificate_data.is_some()) {
            warn("this user has a client certificate, which the proxy accepts only if it runs with --client-ca");
        }
        let (certificate_authority, certificate_authority_data) = match &self.certificate_authority {
            Some(path) => {
                let pem = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
                let is_pem = CertificateDer::from_pem_slice(&pem).is_ok();
                ensure!(is_pem, "{} holds no certificate in PEM", path.display());
                (None, Some(BASE64_STANDARD.encode(pem)))
            }
            None => (cluster.certificate_authority, cluster.certificate_authority_data),
        };
        // How to reach and trust the apiserver says nothing of the proxy, so the rest is left behind.
        let cluster = Cluster {
            server: Some(self.server),
            tls_server_name: self.tls_server_name,
            certificate_authority,
            certificate_authority_data,
            extensions: cluster.extensions,
            ..<_>::default()
        };

        // New names, so that the result can be merged with the file that it came from.
        let name = format!("{name}-zonegate");
        context.cluster = name.clone();
        context.namespace = self.common.namespace.or(context.namespace);
        let user = context.user.clone().zip(user);
        let user = user.map(|(name, user)| NamedAuthInfo { name, auth_info: Some(user), ..<_>::default() });
        print(&self.common.output.serialize(&Kubeconfig {
            api_version: Some("v1".into()),
            kind: Some("Config".into()),
            clusters: vec![NamedCluster { name: name.clone(), cluster: Some(cluster), ..<_>::default() }],
            contexts: vec![NamedContext { name: name.clone(), context: Some(context), ..<_>::default() }],
            auth_infos: user.into_iter().collect(),
            current_context: Some(name),
            ..<_>::default()
        })?)?;
        Ok(ExitCode::SUCCESS)
    }
}
