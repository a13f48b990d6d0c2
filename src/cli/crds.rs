//! `zonegate crds`

use anyhow::Result;
use kube::CustomResourceExt;

use crate::api::{nhc::NodeHealthCheck, zau::ZoneAwareUpdate, zdb::ZoneDisruptionBudget};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Add NodeHealthCheck, for clusters where the medik8s operator is not installed
    #[arg(long)]
    nhc: bool,
}

impl Args {
    pub fn render(&self) -> Result<String> {
        let crds =
            [Some(ZoneDisruptionBudget::crd()), Some(ZoneAwareUpdate::crd()), self.nhc.then(NodeHealthCheck::crd)];
        crds.iter().flatten().map(|crd| Ok(format!("---\n{}", serde_saphyr::to_string(crd)?))).collect()
    }
}
