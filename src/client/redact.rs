//! The one formatter for errors that may quote a credential.
//!
//! kube's errors quote a plugin's output, an OIDC issuer's reply, a proxy's URL and lines of a kubeconfig or a key.
//! Each such error is replaced by a text that names the step that failed, and its causes are dropped.

use std::error::Error;

use kube::{
    client::{
        AuthError, RustlsTlsError,
        oidc_errors::{self, RefreshError},
    },
    config::{KubeconfigError, LoadDataError},
};

/// Returns `error` and its causes as one message that holds no credential. The result has no source.
pub fn redact_error(error: &(dyn Error + 'static)) -> anyhow::Error {
    let causes = || std::iter::successors(Some(error), |&error| error.source());
    anyhow::Error::msg(causes().find_map(describe_sensitive_error).unwrap_or_else(|| {
        causes().map(ToString::to_string).fold(String::new(), |message, cause| match message.as_str() {
            "" => cause,
            // Many errors print their own cause.
            _ if message.contains(&cause) => message,
            _ => format!("{message}: {cause}"),
        })
    }))
}

/// `None` if the text of `error` is safe as long as that of its causes is.
fn describe_sensitive_error(error: &(dyn Error + 'static)) -> Option<String> {
    if let Some(error) = error.downcast_ref() {
        return Some(describe_auth_error(error));
    }
    if let Some(error) = error.downcast_ref() {
        return describe_kubeconfig_error(error);
    }
    if let Some(RustlsTlsError::InvalidIdentityPem(_)) = error.downcast_ref() {
        return Some("the client certificate or its key is not valid PEM".into());
    }
    match error.downcast_ref()? {
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => {
            Some("the proxy's URL must start with http://, https:// or socks5://".into())
        }
        _ => None,
    }
}

/// Only the variants that are known to quote nothing keep their own text.
fn describe_auth_error(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { cmd, out } => format!("the credential plugin {cmd} failed ({})", out.status),
        AuthError::AuthExecParse(_) | AuthError::ParseTokenKey(_) | AuthError::MalformedTokenExpirationDate(_) => {
            "the credential plugin printed no valid credential".into()
        }
        AuthError::ReadTokenFile(cause, _) => format!("cannot read the tokenFile: {cause}"),
        AuthError::Oidc(error) => describe_oidc_error(error),
        AuthError::InvalidBasicAuth(_)
        | AuthError::InvalidBearerToken(_)
        | AuthError::UnrefreshableTokenResponse
        | AuthError::ExecPluginFailed
        | AuthError::AuthExecStart(_)
        | AuthError::AuthExec(_)
        | AuthError::MissingCommand
        | AuthError::NoValidNativeRootCA(_) => error.to_string(),
        _ => "cannot obtain a credential for the kubeconfig's user".into(),
    }
}

fn describe_oidc_error(error: &oidc_errors::Error) -> String {
    let cause = match error {
        oidc_errors::Error::IdTokenMissing | oidc_errors::Error::IdToken(_) => {
            return "the OIDC id-token is not a valid JWT".into();
        }
        oidc_errors::Error::RefreshInit(cause) => cause.to_string(),
        oidc_errors::Error::Refresh(RefreshError::InvalidMetadata(_) | RefreshError::InvalidTokenResponse(_)) => {
            "the issuer's reply cannot be decoded".into()
        }
        oidc_errors::Error::Refresh(cause) => redact_error(cause).to_string(),
    };
    format!("cannot renew the expired OIDC id-token: {cause}")
}

fn describe_kubeconfig_error(error: &KubeconfigError) -> Option<String> {
    let (field, cause) = match error {
        KubeconfigError::Parse(error) => {
            let location =
                error.location().map_or_default(|at| format!(" at line {}, column {}", at.line(), at.column()));
            return Some(format!("not a valid kubeconfig{location}"));
        }
        KubeconfigError::LoadClientKey(cause) => ("client-key", cause),
        KubeconfigError::LoadClientCertificate(cause) => ("client-certificate", cause),
        _ => return None,
    };
    Some(match cause {
        LoadDataError::DecodeBase64(_) => format!("{field}-data is not valid base64"),
        // The path is left out because it may be the key itself, put in the wrong field.
        LoadDataError::ReadFile(cause, _) => format!("cannot read the {field} file: {cause}"),
        LoadDataError::NoBase64DataOrFile => format!("the user has neither {field} nor {field}-data"),
    })
}
