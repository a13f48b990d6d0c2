//! The few headers that belong to one hop and not to the request.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{
        CONNECTION, CONTENT_LENGTH, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING,
        UPGRADE,
    },
};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        *name,
        CONNECTION | EXPECT | HOST | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION | TE | TRANSFER_ENCODING | UPGRADE
    ) || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// Removes the hop-by-hop headers, and returns the protocols that the message asked to upgrade to.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) -> Vec<HeaderValue> {
    let mut upgrade = Vec::new();
    if headers.contains_key(CONNECTION) {
        let named = list(headers, CONNECTION).filter_map(|name| name.parse().ok());
        for name in named.collect::<Vec<HeaderName>>() {
            if name == UPGRADE {
                upgrade.extend(headers.get_all(UPGRADE).iter().cloned());
            }
            headers.remove(name);
        }
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        // The body was framed by its chunks, so a length would frame it differently on the next hop.
        headers.remove(CONTENT_LENGTH);
    }
    remove_where(headers, is_hop_by_hop);
    upgrade
}

/// Asks the next hop for the upgrade that [`strip_hop_by_hop`] found.
pub fn set_upgrade(headers: &mut HeaderMap, protocols: Vec<HeaderValue>) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.extend(protocols.into_iter().map(|protocol| (UPGRADE, protocol)));
}

/// Tells the audit log where the request came from, in place of whatever the caller claimed.
pub fn set_source(headers: &mut HeaderMap, address: IpAddr) {
    headers.remove(REAL_IP);
    let address = HeaderValue::try_from(address.to_canonical().to_string()).expect("an address is ASCII");
    headers.insert(FORWARDED_FOR, address);
}

pub fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    for name in headers.keys().filter(|name| unwanted(name)).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// The items of a comma-separated header, over all its lines.
pub fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

/// A `Warning` as client-go prints it.
pub fn warning(text: &str) -> HeaderValue {
    let text = text.replace(char::is_control, " ").replace('\\', "\\\\").replace('"', "\\\"");
    HeaderValue::from_bytes(format!("299 - \"{text}\"").as_bytes()).expect("control characters were replaced")
}

#[cfg(test)]
pub fn of(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_connection_names_is_removed_and_an_upgrade_is_remembered() {
        let mut headers = of(&[
            ("connection", "Upgrade, X-Secret"),
            ("upgrade", "SPDY/3.1"),
            ("x-secret", "1"),
            ("transfer-encoding", "chunked"),
            ("content-length", "4"),
            ("x-kept", "1"),
            ("x-kept", "2"),
        ]);
        assert_eq!(strip_hop_by_hop(&mut headers), ["SPDY/3.1"]);
        assert_eq!(headers, of(&[("x-kept", "1"), ("x-kept", "2")]));
        assert!(strip_hop_by_hop(&mut of(&[("upgrade", "websocket")])).is_empty());
    }

    #[test]
    fn ipv4_mapped_source_is_forwarded_as_ipv4() {
        let mut headers = HeaderMap::new();
        set_source(&mut headers, "::ffff:192.0.2.1".parse().unwrap());
        assert_eq!(headers, of(&[("x-forwarded-for", "192.0.2.1")]));
    }

    #[test]
    fn a_warning_stays_one_quoted_string() {
        assert_eq!(warning("a \"b\"\r\n\\"), r#"299 - "a \"b\"  \\""#);
        assert_eq!(warning("µs").as_bytes(), "299 - \"µs\"".as_bytes());
    }
}
