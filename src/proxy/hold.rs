//! How long a caller is willing to have its eviction held. The gate does the holding.

use std::time::Duration;

use http::{HeaderMap, HeaderName, header::USER_AGENT};

use super::{Options, headers};

const PREFER: HeaderName = HeaderName::from_static("prefer");
/// What is left of a caller's timeout for the eviction itself.
const MARGIN: Duration = Duration::from_secs(2);

/// `timeout` is the request's own, with zero for none.
pub fn limit(options: &Options, headers: &HeaderMap, timeout: Duration) -> Duration {
    let agent = headers.get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
    let patient = options.hold_user_agents.iter().any(|start| agent.starts_with(start.as_bytes()));
    let wanted = preferred(headers).unwrap_or(if patient { Duration::MAX } else { Duration::ZERO });
    let deadline = if timeout.is_zero() { Duration::MAX } else { timeout.saturating_sub(MARGIN) };
    wanted.min(options.max_hold).min(deadline)
}

/// `Prefer: wait=N`, from RFC 7240.
fn preferred(headers: &HeaderMap) -> Option<Duration> {
    headers::list(headers, PREFER).find_map(|preference| {
        let (name, value) = preference.split(';').next()?.split_once('=')?;
        let seconds = value.trim().trim_matches('"').parse().ok()?;
        name.trim().eq_ignore_ascii_case("wait").then(|| Duration::from_secs(seconds))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hold_is_the_shortest_of_wish_maximum_and_timeout() {
        let max_hold = Duration::from_secs(20);
        let options = Options { hold_user_agents: vec!["kubectl".into()], max_hold, client_certificates: false };
        for (agent, prefer, timeout, expected) in [
            ("kubectl/v1.34.3", "", 0, 20),
            ("cluster-autoscaler", "", 0, 0),
            ("cluster-autoscaler", "wait=5", 0, 5),
            ("cluster-autoscaler", "respond-async, Wait = \"90\"; x=1", 0, 20),
            ("cluster-autoscaler", "wait=-1, other=5", 0, 0),
            ("kubectl/v1.34.3", "wait=0", 0, 0),
            ("kubectl/v1.34.3", "", 10, 8),
            ("kubectl/v1.34.3", "", 1, 0),
        ] {
            let headers = headers::of(&[("user-agent", agent), ("prefer", prefer)]);
            let limit = limit(&options, &headers, Duration::from_secs(timeout));
            assert_eq!(limit, Duration::from_secs(expected), "{agent} {prefer} {timeout}");
        }
    }
}
