//! The credentials that zonegate fetches itself, because kube does not treat them as kubectl does.
//!
//! kube runs a credential plugin three times for each client, never renews its certificate, and lets its standard error
//! into the log. It also rejects a token file that ends in a newline. No error here quotes a plugin's arguments,
//! environment or output.

use std::fs;
use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use kube::{
    client::AuthError,
    config::{AuthInfo, ExecConfig, ExecInteractiveMode},
};
use serde::Deserialize;
use serde_json::json;

use super::redact_error;

const TOKEN_FILE_LIFETIME: Duration = Duration::from_secs(60);

pub enum CredentialSource {
    Plugin(Box<ExecConfig>),
    TokenFile(String),
}

/// The `status` of an `ExecCredential`. It has no `Debug`, so that it cannot be logged.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl CredentialSource {
    /// Removes the source from `user` and returns it. `None` if kube can handle the credentials of `user`.
    pub fn take_from(user: &mut AuthInfo) -> Option<Self> {
        // kubectl uses `token` only while `tokenFile` cannot be read.
        let file_content = user.token_file.as_ref().and_then(|path| fs::read_to_string(path).ok());
        user.token.take_if(|_| file_content.is_some());
        if user.auth_provider.is_some() || user.token.is_some() || (user.username.is_some() && user.password.is_some())
        {
            return None;
        }
        if user.token_file.is_none() {
            return user.exec.take().map(|plugin| Self::Plugin(plugin.into()));
        }
        let needs_trimming = file_content.is_some_and(|token| token.trim() != token);
        user.token_file.take_if(|_| needs_trimming).map(Self::TokenFile)
    }

    /// Blocks until the plugin has exited, or the file is read.
    pub fn fetch_credential(&self) -> Result<Credential> {
        match self {
            Self::Plugin(plugin) => run_plugin(plugin),
            Self::TokenFile(path) => {
                let token = fs::read_to_string(path);
                let token = token.map_err(|cause| redact_error(&AuthError::ReadTokenFile(cause, path.into())))?;
                let expiration_timestamp = Some(Timestamp::now() + TOKEN_FILE_LIFETIME);
                Ok(Credential { token: Some(token), expiration_timestamp, ..<_>::default() })
            }
        }
    }
}

impl Credential {
    /// Makes this the token and the client certificate of `user`.
    pub fn apply_to(self, user: &mut AuthInfo) -> Result<()> {
        let token = self.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let identity = self.client_certificate_data.zip(self.client_key_data).filter(|(pem, _)| !pem.is_empty());
        ensure!(token.is_some() || identity.is_some(), "the credential has neither a token nor a certificate and key");
        user.token = token.map(Into::into);
        if let Some((certificate, key)) = identity {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        Ok(())
    }
}

fn run_plugin(plugin: &ExecConfig) -> Result<Credential> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Credential,
    }

    let program = plugin.command.as_deref().context("the user's exec has no command")?;
    let may_prompt = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    // Only a terminal gets the plugin's prompts and errors. Anything else may be a log.
    let (has_stdin, has_stderr) = (may_prompt && io::stdin().is_terminal(), may_prompt && io::stderr().is_terminal());
    let mut spec = json!({"interactive": has_stdin});
    if let Some(cluster) = &plugin.cluster {
        spec["cluster"] = json!(cluster);
    }
    let input = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let inherit_if = |is_inherited| if is_inherited { Stdio::inherit() } else { Stdio::null() };

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", input.to_string());
    let output = command.stdin(inherit_if(has_stdin)).stderr(inherit_if(has_stderr)).output().map_err(|cause| {
        let hint = plugin.install_hint.as_ref().map_or_default(|hint| format!("\n{}", hint.trim()));
        anyhow!("cannot start the credential plugin {program}: {cause}{hint}")
    })?;
    if !output.status.success() {
        let hint = if has_stderr { "" } else { "; run kubectl with the same kubeconfig to see its output" };
        let error = redact_error(&AuthError::AuthExecRun { cmd: program.into(), out: output.into() });
        return Err(anyhow!("{error}{hint}"));
    }
    // The parser's message would quote the output.
    let reply = serde_saphyr::from_slice::<ExecCredential>(&output.stdout).ok();
    Ok(reply.with_context(|| format!("the credential plugin {program} printed no valid ExecCredential"))?.status)
}
