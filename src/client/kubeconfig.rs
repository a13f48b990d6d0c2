//! Reads and merges kubeconfig files by kubectl's rules, and turns one context into kube's `Config`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, AuthProviderConfig, Cluster, Context, ExecAuthCluster, Kubeconfig},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Serialize, de::DeserializeOwned};

use super::redact_error;

/// An unsigned JWT whose claims are `{"exp":0}`.
const EXPIRED_ID_TOKEN: &str = "e30.eyJleHAiOjB9.";

/// One context of a kubeconfig, with the entries that it names.
pub struct SelectedContext {
    pub name: String,
    pub context: Context,
    pub cluster: Cluster,
    /// `None` if the context names no user that the kubeconfig has.
    pub user: Option<AuthInfo>,
}

/// Reads one file. The paths in it become absolute, and fields that are `""` become unset, as they are for kubectl.
pub fn read_file(path: &Path) -> Result<Kubeconfig> {
    let path = std::path::absolute(path)?;
    let mut file = Kubeconfig::read_from(&path).map_err(|error| redact_error(&error))?;
    // kube has already joined an empty path to the file's directory.
    let empty_path = path.parent().unwrap_or(&path).join("");
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        normalize_fields(cluster, &empty_path)?;
    }
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        normalize_fields(user, &empty_path)?;
    }
    for context in file.contexts.iter_mut().filter_map(|named| named.context.as_mut()) {
        context.namespace.take_if(|namespace| namespace.is_empty());
    }
    for field in [&mut file.current_context, &mut file.kind, &mut file.api_version] {
        field.take_if(|value| value.is_empty());
    }
    Ok(file)
}

fn normalize_fields<T: Serialize + DeserializeOwned>(entry: &mut T, empty_path: &Path) -> Result<()> {
    let mut fields = serde_json::to_value(&*entry)?;
    if let Some(fields) = fields.as_object_mut() {
        // kubectl's base64 decoder skips line breaks, which the `base64` command inserts.
        for (_, value) in fields.iter_mut().filter(|(name, _)| name.ends_with("-data")) {
            *value = value.as_str().map(|text| text.replace(['\r', '\n'], "")).into();
        }
        fields.retain(|_, value| value.as_str().is_none_or(|text| !text.is_empty() && empty_path.as_os_str() != text));
    }
    // serde's message would quote the value.
    *entry = serde_json::from_value(fields).ok().context("not a valid kubeconfig")?;
    Ok(())
}

/// Merges the files of `paths` that exist. The first file that sets a value or names an entry wins.
pub fn merge_files(paths: &[PathBuf]) -> Result<Kubeconfig> {
    paths.iter().filter(|path| !matches!(path.try_exists(), Ok(false))).try_fold(
        Kubeconfig::default(),
        |merged, path| {
            let merged = read_file(path).and_then(|file| merged.merge(file).map_err(|error| redact_error(&error)));
            merged.with_context(|| path.display().to_string())
        },
    )
}

impl SelectedContext {
    /// Selects the context `name` of `file`, or else its current one.
    pub(super) fn new(file: Kubeconfig, name: Option<&str>) -> Result<Self> {
        let name = name.map(String::from).or(file.current_context);
        let name = name.context("it has no current-context; choose one with --context")?;
        let context = file.contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
        let context = context.with_context(|| format!("it has no context named {name:?}"))?;
        let cluster = file.clusters.into_iter().find(|named| named.name == context.cluster).and_then(|it| it.cluster);
        let cluster = cluster.with_context(|| format!("it has no cluster named {:?}", context.cluster))?;
        let user = file.auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
        Ok(Self { name, context, cluster, user: user.and_then(|named| named.auth_info) })
    }

    /// Returns a configuration with no proxy.
    ///
    /// kube's own loader is not used: whenever `HTTPS_PROXY` is set, it fails on values of `NO_PROXY` that kubectl
    /// accepts, such as one with a trailing comma.
    pub(super) fn into_config(self) -> Result<Config> {
        let Self { context, cluster, user, .. } = self;
        let loaded = ExecAuthCluster::try_from(&cluster).map_err(|error| redact_error(&error))?;
        let mut config = Config::new(parse_server_url(cluster.server.as_deref())?);
        config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
        config.tls_server_name = cluster.tls_server_name;
        config.root_cert = loaded.certificate_authority_data.as_deref().map(parse_certificates).transpose()?;
        // kube follows the changes of a CA file when it is told the name.
        if cluster.certificate_authority_data.is_none() {
            config.root_cert_file = cluster.certificate_authority.map(PathBuf::from);
        }
        config.auth_info = user.unwrap_or_default();
        if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
            plugin.cluster = Some(loaded);
        }
        if let Some(provider) = config.auth_info.auth_provider.as_mut().filter(|provider| provider.name == "oidc") {
            apply_oidc_defaults(provider);
        }
        Ok(config)
    }
}

/// Drops a user name and password from the URL: they are never sent, and the URL appears in messages.
fn parse_server_url(server: Option<&str>) -> Result<Uri> {
    const EXPECTED: &str = "its cluster's server must be a URL that starts with https:// or http://";
    let mut parts = server.and_then(|server| server.parse::<Uri>().ok()).context(EXPECTED)?.into_parts();
    ensure!(parts.scheme.as_ref().is_some_and(|scheme| matches!(scheme.as_str(), "https" | "http")), EXPECTED);
    parts.authority = parts.authority.and_then(|authority| authority.as_str().rsplit('@').next()?.parse().ok());
    Uri::from_parts(parts).context(EXPECTED)
}

fn parse_certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).map(|certificate| Some(certificate.ok()?.to_vec()));
    let certificates = certificates.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    certificates.context("its cluster's certificate authority holds no valid PEM certificate")
}

/// Fills in what kube requires and kubectl does not: a public client has no secret, and a first login no `id-token`.
fn apply_oidc_defaults(provider: &mut AuthProviderConfig) {
    provider.config.retain(|_, value| !value.is_empty());
    provider.config.entry("client-secret".into()).or_default();
    provider.config.entry("id-token".into()).or_insert_with(|| EXPIRED_ID_TOKEN.into());
    provider.config.entry("idp-issuer-url".into()).and_modify(|url| *url = url.trim_end_matches('/').into());
}
