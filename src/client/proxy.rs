//! Which proxy a command uses, by kubectl's rules. kube makes the connection through it.
//!
//! A proxy's URL may hold a password, so no error here quotes it.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// Returns the proxy for `server`: the kubeconfig's `proxy_url`, which nothing overrides, or else the environment's.
pub fn select_proxy(
    proxy_url: Option<String>,
    server: &Uri,
    get_variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    if let Some(url) = proxy_url {
        return parse_proxy_url(&url).context("the kubeconfig's proxy-url is not a valid URL").map(Some);
    }
    let get_either_case = |name: &str| get_variable(name).or_else(|| get_variable(&name.to_lowercase()));
    let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let is_direct = is_loopback(server) || is_excluded(server, &get_either_case("NO_PROXY").unwrap_or_default());
    let url = get_either_case(name).filter(|_| !is_direct);
    url.map(|url| parse_proxy_url(&url).with_context(|| format!("{name} is not a valid URL"))).transpose()
}

/// A URL without a scheme is that of an HTTP proxy.
fn parse_proxy_url(url: &str) -> Option<Uri> {
    if url.contains("://") { url.parse().ok() } else { format!("http://{url}").parse().ok() }
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

/// Whether an entry of `no_proxy` matches `server`.
///
/// hyper's matcher knows domains, addresses and networks. kubectl also takes `HOST:PORT`, and reads `.DOMAIN` and
/// `*.DOMAIN` as the subdomains only.
fn is_excluded(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default();
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let port_suffix = format!(":{port}");
    let entries = no_proxy.split(',').map(str::trim).filter_map(|entry| {
        let is_address = entry.parse::<IpAddr>().is_ok();
        let entry = entry.strip_suffix(&port_suffix).filter(|_| !is_address).unwrap_or(entry).trim_matches(['[', ']']);
        let entry = entry.strip_prefix('*').filter(|domain| domain.starts_with('.')).unwrap_or(entry);
        entry.strip_prefix('.').is_none_or(|domain| !domain.eq_ignore_ascii_case(host)).then_some(entry)
    });
    let matcher = Matcher::builder().all("http://proxy.invalid").no(entries.collect::<Vec<_>>().join(","));
    matcher.build_lossy().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select_from(variables: &[(&str, &str)], server: &str) -> Option<String> {
        let get_variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        select_proxy(None, &server.parse().unwrap(), get_variable).unwrap().map(|url| url.to_string())
    }

    #[test]
    fn no_proxy_matches_as_in_kubectl() {
        for (server, no_proxy, is_direct) in [
            ("https://api.example.com", "", false),
            ("https://api.example.com", "*", true),
            ("https://api.example.com", "example.com", true),
            ("https://api.example.com", "ample.com", false),
            ("https://api.example.com", "other, ,.EXAMPLE.com,", true),
            ("https://api.example.com", "*.example.com", true),
            ("https://example.com", ".example.com,*.example.com", false),
            ("https://api.example.com", "example.com:443", true),
            ("https://api.example.com:6443", "example.com:443", false),
            ("https://192.0.2.1:6443", "192.0.2.0/24", true),
            ("https://192.0.2.1:6443", "192.0.2.1:6443", true),
            ("https://192.0.2.1:6443", "192.0.2.2,192.0.2.1:443", false),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("https://[2001:db8::443]", "2001:db8::443", true),
            ("https://localhost:6443", "", true),
            ("https://127.0.0.2:6443", "", true),
            ("https://[::1]:6443", "", true),
        ] {
            let proxy = select_from(&[("HTTPS_PROXY", "http://proxy:1"), ("no_proxy", no_proxy)], server);
            assert_eq!(proxy.is_none(), is_direct, "{server} with no_proxy={no_proxy}");
        }
    }

    #[test]
    fn server_scheme_selects_the_variable() {
        let variables = [("HTTPS_PROXY", "upper:1"), ("https_proxy", "lower:1"), ("http_proxy", "socks5://plain:1")];
        assert_eq!(select_from(&variables, "https://example.com").unwrap(), "http://upper:1/");
        assert_eq!(select_from(&variables, "http://example.com").unwrap(), "socks5://plain:1/");
        assert_eq!(select_from(&variables[..2], "http://example.com"), None);
    }
}
