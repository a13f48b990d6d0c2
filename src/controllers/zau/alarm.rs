//! The alarms that pause a rollout. One that cannot be read pauses it too.
//!
//! Servers and credentials come from zonegate's own configuration. An object supplies only a name or a query.

mod cloudwatch;
mod host;
mod prometheus;

use std::time::Duration;

use anyhow::Context;
use http::Uri;

use self::{cloudwatch::CloudWatch, host::Host};
use crate::api::zau::ZauSpec;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Why a rollout is paused.
#[derive(Clone, Debug, PartialEq)]
pub enum Pause {
    Firing(String),
    Unreadable(String),
}

pub struct Alarms {
    host: Host,
    cloudwatch: CloudWatch,
    prometheus: Option<Uri>,
}

impl Alarms {
    /// Contacts nothing until an object names an alarm.
    pub fn new(prometheus: Option<Uri>) -> Self {
        let host = Host::default();
        Self { cloudwatch: CloudWatch::new(host.clone(), reqsign_core::OsEnv), host, prometheus }
    }

    pub async fn check(&self, spec: &ZauSpec) -> Result<(), Pause> {
        if spec.ignore_alarm == Some(true) {
            return Ok(());
        }
        if let Some(name) = spec.pause_rollout_alarm.as_deref().filter(|name| !name.is_empty()) {
            judge(format!("CloudWatch alarm {:?}", excerpt(name)), self.cloudwatch.is_firing(name)).await?;
        }
        if let Some(query) = spec.pause_rollout_query.as_deref().filter(|query| !query.is_empty()) {
            let firing = async {
                let server = self.prometheus.as_ref().context("zonegate was started without --prometheus-url")?;
                prometheus::returns_anything(&self.host, server, query).await
            };
            judge("spec.pauseRolloutQuery".into(), firing).await?;
        }
        Ok(())
    }
}

async fn judge(what: String, firing: impl Future<Output = anyhow::Result<bool>>) -> Result<(), Pause> {
    match tokio::time::timeout(TIMEOUT, firing).await {
        Ok(Ok(false)) => Ok(()),
        Ok(Ok(true)) => Err(Pause::Firing(format!("{what} is firing"))),
        Ok(Err(error)) => Err(Pause::Unreadable(format!("{what} cannot be read: {}", excerpt(&format!("{error:#}"))))),
        Err(_) => Err(Pause::Unreadable(format!("{what} cannot be read: no answer in {TIMEOUT:?}"))),
    }
}

/// Outside text as one line that fits in a condition and an Event.
fn excerpt(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(300).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_query_with_no_server_pauses_unless_alarms_are_ignored() {
        let spec = ZauSpec { pause_rollout_query: Some("up".into()), ..ZauSpec::default() };
        let why = "spec.pauseRolloutQuery cannot be read: zonegate was started without --prometheus-url";
        assert_eq!(Alarms::new(None).check(&spec).await, Err(Pause::Unreadable(why.into())));
        assert_eq!(Alarms::new(None).check(&ZauSpec { ignore_alarm: Some(true), ..spec }).await, Ok(()));
    }
}
