//! Live reads of nodes, and of the NodeHealthChecks that say which nodes are under repair.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, TryStreamExt, future::try_join, stream};
use prost::Message;

use super::{
    View,
    informer::Source,
    labels::Labels,
    live::READS_AT_ONCE,
    nodes::Node,
    objects::{HEALTH_CHECKS, NODES, NodeObject, Repairs},
    proto,
    wire::{Cause, Error, Format},
};

/// One GET costs the apiserver about as much as this many items of a list.
const LIST_ITEMS_PER_GET: usize = 10;

impl View {
    /// Each node in `names` as it is now. One without a Node object keeps the labels that the view last had.
    pub(super) async fn read_nodes(&self, names: &HashSet<Arc<str>>) -> Result<HashMap<Arc<str>, Arc<Node>>, Error> {
        let (mut labels, repairing) = try_join(self.read_node_labels(names), self.read_repairs()).await?;
        let build_node = |name: &Arc<str>| {
            let live = labels.remove(&**name);
            let gone = live.is_none();
            let labels = live.or_else(|| Some(self.node(name)?.labels())).unwrap_or_default();
            (name.clone(), Node::new(name.clone(), labels, repairing.contains(&**name), gone))
        };
        Ok(names.iter().map(build_node).collect())
    }

    /// Whether the node exists and has `spec.unschedulable` set.
    pub async fn read_is_cordoned(&self, name: &str) -> Result<bool, Error> {
        let node = NODES.get(&self.client, None, name, |object| proto::CordonedNode::decode(object).ok()).await;
        Ok(node.map_err(|cause| cause.during(format!("read node {name}")))?.is_some_and(|node| node.spec.unschedulable))
    }

    /// The labels of those of `names` that have a Node object.
    async fn read_node_labels(&self, names: &HashSet<Arc<str>>) -> Result<HashMap<CompactString, Labels>, Error> {
        let is_list_cheaper = names.len() > 1 && self.nodes.lock().count() <= names.len() * LIST_ITEMS_PER_GET;
        let mut labels = HashMap::default();
        let mut keep = |node: NodeObject| {
            if names.contains(node.name.as_str()) {
                labels.insert(node.name, node.labels);
            }
        };
        if is_list_cheaper {
            let source = Source { format: Format::MetadataList, ..NODES };
            let each = |object| NodeObject::decode(object).map(&mut keep).ok_or(Cause::Undecodable);
            source.list(&self.client, None, "", each).await.map_err(|cause| cause.during("list nodes"))?;
        } else {
            let read_node = |name: Arc<str>| async move {
                let node = NODES.get(&self.client, None, &name, NodeObject::decode).await;
                node.map_err(|cause| cause.during(format!("read node {name}")))
            };
            let reads = stream::iter(names.clone()).map(read_node).buffer_unordered(READS_AT_ONCE);
            reads.try_collect::<Vec<_>>().await?.into_iter().flatten().for_each(keep);
        }
        Ok(labels)
    }

    /// The names of the nodes that are under repair.
    async fn read_repairs(&self) -> Result<HashSet<String>, Error> {
        let mut names = HashSet::default();
        let each =
            |object| Repairs::decode(object).map(|repairs| names.extend(repairs.nodes)).ok_or(Cause::Undecodable);
        match HEALTH_CHECKS.list(&self.client, None, "", each).await {
            Err(cause) if !HEALTH_CHECKS.is_absent(&cause) => Err(cause.during("list nodehealthchecks")),
            _ => Ok(names),
        }
    }
}
