//! Which pods a drain is about: the nodes that were named, and kubectl's rules for what is on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use dashmap::DashMap;
use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use kube::{Api, api::ListParams};
use prost::Message;
use serde::Serialize;

use super::{
    neighbours::Neighbours,
    output::{BAD, Page, WAITING, count, few},
    session::{self, Common, Reach, Session, failure},
};
use crate::{
    api::{
        names::{Uid, Zone},
        zdb::ZONE_LABEL,
    },
    budget::Pod,
    view::{Subject, objects::Traits, proto},
};

/// The arguments that `plan` and `drain` share.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Selection {
    /// The nodes to drain
    #[arg(value_name = "NODE", required_unless_present = "selector")]
    #[arg(value_parser = |text: &str| session::name(text.trim_start_matches("node/").trim_start_matches("nodes/")))]
    nodes: Vec<String>,

    /// Drain the nodes that have these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "nodes", value_parser = some_labels)]
    selector: Option<String>,

    /// Leave the pods of DaemonSets where they are
    #[arg(long)]
    pub ignore_daemonsets: bool,

    /// Evict pods that use emptyDir, whose data is then lost
    #[arg(long)]
    delete_emptydir_data: bool,

    /// Evict pods that no controller will recreate. It overrides no budget
    #[arg(long)]
    force: bool,

    /// Leave out terminating pods whose grace period ended longer ago than this
    #[arg(long, value_name = "SECONDS")]
    skip_wait_for_delete_timeout: Option<u32>,

    #[command(flatten)]
    pub common: Common,
}

/// An unset shell variable must not select every node.
fn some_labels(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("an empty selector would drain every node") } else { Ok(text.into()) }
}

/// The nodes to drain, in a cluster that is being watched.
pub struct Site {
    pub session: Session,
    /// Each with its zone.
    pub nodes: BTreeMap<Arc<str>, Option<Zone>>,
    /// Each pod's traits and `metadata.deletionTimestamp`.
    traits: Arc<DashMap<Uid, (Traits, Option<Timestamp>)>>,
}

/// A pod on one of the nodes.
#[derive(Clone)]
pub struct Target {
    pub namespace: Arc<str>,
    pub node: Arc<str>,
    /// Its node's, under the standard label.
    pub zone: Option<Zone>,
    pub subject: Subject,
    pub traits: Traits,
    /// The end of its grace period, if it is terminating.
    pub deletion_timestamp: Option<Timestamp>,
}

/// How reports name a [`Target`].
#[derive(Clone, Serialize)]
pub struct Named {
    pub namespace: Arc<str>,
    pub pod: String,
    pub node: Arc<str>,
    pub zone: Option<Zone>,
}

/// Pods that stay where they are, and why.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stuck {
    pub reason: String,
    pub waiting_helps: bool,
    pub pods: Vec<Named>,
}

/// What is on the nodes.
#[derive(Default)]
pub struct Census {
    /// In order of node, namespace and name.
    pub targets: Vec<Target>,
    /// Mirror pods, and those that a flag leaves alone.
    pub ignored: Vec<Named>,
    /// Pods that need a flag that was not given.
    pub objections: Vec<Stuck>,
}

impl Selection {
    pub async fn open(&self) -> Result<Site> {
        let traits = Arc::new(DashMap::new());
        let seen = traits.clone();
        let tap = move |pod: &Bytes| {
            if let Some((uid, traits)) = Traits::decode(pod.clone()) {
                seen.insert(uid, (traits, decode_deletion_timestamp(pod.clone())));
            }
        };
        let session = Session::open_tapped(&self.common, Reach::Cluster, tap).await?;
        Neighbours::read_aloud(&session).await?;

        let mut names = self.nodes.clone();
        if let Some(selector) = &self.selector {
            let (api, chosen) = (Api::<Node>::all(session.client.clone()), ListParams::default().labels(selector));
            let list = api.list_metadata(&chosen).await.map_err(failure).context("cannot select nodes")?;
            names.extend(list.into_iter().filter_map(|node| node.metadata.name));
            ensure!(!names.is_empty(), "no node has the labels {selector}");
        }
        let zones = zones(&session);
        let unknown: Vec<_> = names.iter().filter(|name| !zones.contains_key(name.as_str())).collect();
        if !unknown.is_empty() {
            bail!("there is no node named {}", few(unknown));
        }
        let nodes = names.iter().filter_map(|name| zones.get_key_value(name.as_str()));
        Ok(Site { nodes: nodes.map(|(name, zone)| (name.clone(), zone.clone())).collect(), session, traits })
    }

    /// Whether `--skip-wait-for-delete-timeout` leaves out a pod with this `deletion_timestamp`. As in kubectl, it counts
    /// from the end of the grace period, and 0 turns it off.
    pub fn skips_termination(&self, deletion_timestamp: Timestamp, now: Timestamp) -> bool {
        let overdue_seconds = now.duration_since(deletion_timestamp).as_secs();
        self.skip_wait_for_delete_timeout.is_some_and(|seconds| seconds > 0 && overdue_seconds > i64::from(seconds))
    }

    /// Sorts the wanted pods of the site's nodes by kubectl's rules.
    pub fn census(&self, site: &Site, is_wanted: impl Fn(&Pod) -> bool, now: Timestamp) -> Census {
        let is_here = |pod: &Pod| pod.node.as_ref().is_some_and(|node| site.nodes.contains_key(node));
        let subjects = site.session.view.subjects(|pod| is_wanted(pod) && is_here(pod));
        let target = |(namespace, subject): (Arc<str>, Subject)| {
            let (node, zone) = site.nodes.get_key_value(subject.pod.node.as_ref()?)?;
            let (traits, deletion_timestamp) = *site.traits.get(&subject.pod.uid)?;
            Some(Target { namespace, node: node.clone(), zone: zone.clone(), subject, traits, deletion_timestamp })
        };
        let mut all: Vec<_> = subjects.into_iter().filter_map(target).collect();
        all.sort_unstable_by(|a, b| {
            (&a.node, &a.namespace, &a.pod().name).cmp(&(&b.node, &b.namespace, &b.pod().name))
        });

        let (mut census, mut objections) = (Census::default(), BTreeMap::<_, Vec<_>>::new());
        for target in all {
            let pod = target.pod();
            let is_daemon = pod.owner.as_ref().is_some_and(|owner| owner.kind == "DaemonSet") && !pod.is_finished();
            let is_given_up = target.deletion_timestamp.is_some_and(|deadline| self.skips_termination(deadline, now));
            if target.traits.is_mirror || is_given_up || (is_daemon && self.ignore_daemonsets) {
                census.ignored.push(target.named());
                continue;
            }
            let loses_data = target.traits.has_empty_dir && !self.delete_emptydir_data;
            let rules = [
                (is_daemon, "A DaemonSet would put them back. --ignore-daemonsets leaves them alone."),
                (loses_data && !is_daemon, "They use emptyDir. --delete-emptydir-data evicts them and loses its data."),
                (pod.owner.is_none() && !self.force, "Nothing will recreate them. --force evicts them anyway."),
            ];
            let broken: Vec<_> = rules.into_iter().filter(|(is_broken, _)| *is_broken && !pod.is_finished()).collect();
            broken.iter().for_each(|(_, reason)| objections.entry(*reason).or_default().push(target.named()));
            if broken.is_empty() {
                census.targets.push(target);
            }
        }
        let stuck = |(reason, pods): (&str, _)| Stuck { reason: reason.into(), waiting_helps: false, pods };
        Census { objections: objections.into_iter().map(stuck).collect(), ..census }
    }
}

fn decode_deletion_timestamp(pod: Bytes) -> Option<Timestamp> {
    Timestamp::from_second(proto::Object::decode(pod).ok()?.meta.deleted?.seconds).ok()
}

/// Every node's zone, under the standard label.
pub fn zones(session: &Session) -> BTreeMap<Arc<str>, Option<Zone>> {
    let nodes = session.view.nodes().into_iter();
    nodes.map(|(name, labels)| (name, labels.get(ZONE_LABEL).filter(|it| !it.is_empty()).map(Zone::from))).collect()
}

impl Target {
    pub fn pod(&self) -> &Arc<Pod> {
        &self.subject.pod
    }

    /// What its going and its replacement add to a PDB's healthy pods.
    pub fn gain(&self) -> i32 {
        let pod = self.pod();
        i32::from(pod.owner.is_some() && !pod.is_finished()) - i32::from(pod.ready && !pod.is_leaving())
    }

    pub fn named(&self) -> Named {
        let Self { namespace, node, zone, .. } = self;
        Named { namespace: namespace.clone(), pod: self.pod().name.to_string(), node: node.clone(), zone: zone.clone() }
    }
}

impl std::fmt::Display for Named {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.pod)
    }
}

impl Stuck {
    pub fn write_all(page: &mut Page, all: &[Self]) {
        for Self { reason, waiting_helps, pods } in all {
            let (style, lead) = if *waiting_helps { (WAITING, "must wait") } else { (BAD, "cannot move") };
            page.gap().item(0, style, format!("{} {lead}:", count(pods.len(), "pod")), few(pods)).line(2, reason);
        }
    }
}

/// `zone eu-1a`, or `no zone`.
pub fn zone_name(zone: Option<&Zone>) -> String {
    zone.map_or("no zone".into(), |zone| format!("zone {zone}"))
}
