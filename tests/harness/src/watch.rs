//! Follows a collection in order, across broken connections and apiserver restarts.

use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::Client;

pub enum Change {
    /// The whole collection: at the start, and whenever the watch could not resume.
    Listed(Vec<Value>),
    Applied(Value),
    Deleted(Value),
}

/// Reports every change under `path`, which may have a query. Never returns.
pub async fn follow(client: Client, path: String, mut report: impl FnMut(Change)) {
    let mut version = None;
    loop {
        if resume(&client, &path, &mut version, &mut report).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn resume(
    client: &Client,
    path: &str,
    version: &mut Option<String>,
    report: &mut impl FnMut(Change),
) -> anyhow::Result<()> {
    let version_of = |object: &Value| object["metadata"]["resourceVersion"].as_str().map(String::from);
    let Some(from) = version else {
        let reply = client.try_get(path).await?;
        ensure!(reply.code == 200, "{reply}");
        let mut list = reply.json();
        *version = version_of(&list);
        report(Change::Listed(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default()));
        return Ok(());
    };
    let joiner = if path.contains('?') { '&' } else { '?' };
    let request = http::Request::get(format!("{path}{joiner}watch=true&resourceVersion={from}")).body(Bytes::new())?;
    let (head, mut body) = client.open(request).await?.into_parts();
    ensure!(head.status.is_success(), "{}", head.status);
    let mut unread = Vec::new();
    while let Some(frame) = body.frame().await {
        unread.extend_from_slice(&frame?.into_data().unwrap_or_default());
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let mut event: Value = serde_json::from_slice(&unread[..end])?;
            unread.drain(..=end);
            let object = event["object"].take();
            // An error event has no version, which makes the next round list.
            *version = version_of(&object);
            ensure!(version.is_some(), "{object}");
            report(if event["type"] == "DELETED" { Change::Deleted(object) } else { Change::Applied(object) });
        }
    }
    Ok(())
}
