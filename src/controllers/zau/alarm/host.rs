//! The network, files and programs that reading an alarm and finding AWS credentials need.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use reqsign_core::{CommandExecute, CommandOutput, FileRead, HttpSend, Sleep};

const MAX_REPLY: usize = 4 << 20;

type Https = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// The client is built at first use: most installations have no alarm, and need no CA certificates.
#[derive(Clone, Debug, Default)]
pub struct Host(Arc<OnceLock<std::io::Result<Https>>>);

impl Host {
    pub async fn fetch(&self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        let client = self.0.get_or_init(|| {
            let connector = HttpsConnectorBuilder::new()
                .with_provider_and_native_roots(rustls::crypto::aws_lc_rs::default_provider())?
                .https_or_http()
                .enable_http1()
                .build();
            // Reads are far apart, and a POST on a connection that the server has just closed is not retried.
            Ok(Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector))
        });
        let client = client.as_ref().map_err(|error| anyhow!("loading CA certificates: {error}"))?;
        let (head, body) = client.request(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY).collect().await.map_err(anyhow::Error::from_boxed);
        Ok(Response::from_parts(head, body.context("reading the reply")?.to_bytes()))
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        Ok(self.fetch(request).await?)
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(tokio::fs::read(path).await?)
    }
}

impl CommandExecute for Host {
    async fn command_execute(&self, program: &str, args: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let output = tokio::process::Command::new(program).args(args).kill_on_drop(true).output().await?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl Sleep for Host {
    async fn sleep(&self, duration: Duration) -> reqsign_core::Result<()> {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}
