//! Where the configuration comes from. `serve` prefers the pod's service account, and the commands a kubeconfig.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kube::{
    Config,
    config::{ExecInteractiveMode, Kubeconfig},
};

use super::{SelectedContext, kubeconfig, proxy, redact_error};

/// Which cluster, and as whom.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Source {
    /// The kubeconfig to use. Without it: $KUBECONFIG, else the pod's service account, else ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use instead of the current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Source {
    /// Whether [`load`](Self::load) takes the credentials of the pod that this process runs in.
    pub fn in_cluster(&self) -> bool {
        self.may_use_service_account() && get_variable("KUBECONFIG").is_none()
    }

    /// The configuration of `serve`, which connects directly and never prompts.
    pub async fn load(&self) -> Result<Config> {
        if self.in_cluster() {
            return load_service_account();
        }
        let selected = self.read_context()?;
        ensure!(
            selected.cluster.proxy_url.is_none(),
            "{}: it has a proxy-url, but `zonegate serve` connects to the apiserver directly",
            self.describe_failure()
        );
        let mut config = selected.into_config().with_context(|| self.describe_failure())?;
        if let Some(plugin) = &mut config.auth_info.exec {
            // The standard error of an interactive plugin would be part of the log.
            plugin.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        Ok(config)
    }

    /// The configuration of a command: the cluster, the user and the proxy that kubectl would use.
    pub fn load_for_command(&self) -> Result<Config> {
        let file = self.read_files().with_context(|| self.describe_failure())?;
        let (mut config, proxy_url) = if file.current_context.is_none() && self.may_use_service_account() {
            let mut config = load_service_account()?;
            config.default_namespace = get_variable("POD_NAMESPACE").unwrap_or(config.default_namespace);
            (config, None)
        } else {
            let selected = self.select_context(file)?;
            let proxy_url = selected.cluster.proxy_url.clone();
            (selected.into_config().with_context(|| self.describe_failure())?, proxy_url)
        };
        config.proxy_url = proxy::select_proxy(proxy_url, &config.cluster_url, get_variable)?;
        Ok(config)
    }

    /// Reads the kubeconfig, and returns the context that `--context` names or else the current one.
    pub fn read_context(&self) -> Result<SelectedContext> {
        self.select_context(self.read_files().with_context(|| self.describe_failure())?)
    }

    fn select_context(&self, file: Kubeconfig) -> Result<SelectedContext> {
        SelectedContext::new(file, self.context.as_deref()).with_context(|| self.describe_failure())
    }

    fn may_use_service_account(&self) -> bool {
        self.kubeconfig.is_none() && self.context.is_none() && get_variable("KUBERNETES_SERVICE_HOST").is_some()
    }

    /// A file that `--kubeconfig` names must exist. The default files need not.
    fn read_files(&self) -> Result<Kubeconfig> {
        match &self.kubeconfig {
            Some(path) => kubeconfig::read_file(path),
            None => kubeconfig::merge_files(&list_default_paths()),
        }
    }

    fn describe_failure(&self) -> String {
        if let Some(path) = &self.kubeconfig {
            return format!("cannot use the kubeconfig {}", path.display());
        }
        let describe = |path: &PathBuf| format!("{}{}", path.display(), if path.exists() { "" } else { ", absent" });
        let paths: Vec<_> = list_default_paths().iter().map(describe).collect();
        format!("cannot use the default kubeconfig ({}; name another with --kubeconfig)", paths.join("; "))
    }
}

/// The files of `KUBECONFIG`, or else `~/.kube/config`.
fn list_default_paths() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

fn load_service_account() -> Result<Config> {
    let config = Config::incluster().map_err(|error| redact_error(&error));
    config.context("cannot use the pod's service account; mount it, or pass --kubeconfig")
}

/// An environment variable. `None` if it is unset or empty.
fn get_variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}
