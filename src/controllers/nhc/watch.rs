//! The nodes, and word of any change that calls for a round. Dropping [`Watches`] ends its watches.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};
use bytes::Bytes;
use internment::Intern;
use k8s_openapi::jiff::Timestamp;
use kube::{Client, api::ApiResource};
use prost::Message;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::records::{CONFIRMED_HEALTHY_ANNOTATION, Node, NodeCondition, Nodes};
use crate::view::{
    informer::{self, Epoch, Event, Format, Health, Source},
    objects::{HEALTH_CHECKS, NODES},
    proto::{self, text},
};

pub struct Watches {
    client: Client,
    sender: watch::Sender<State>,
    receiver: watch::Receiver<State>,
    node_watch: AbortOnDropHandle<()>,
    _check_watch: AbortOnDropHandle<()>,
    /// By API version and kind.
    remediations: BTreeMap<(String, String), AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct State {
    /// Counts the watches of nodes, so that a replaced one cannot deliver a last event.
    generation: u64,
    live: bool,
    nodes: BTreeMap<String, (Arc<Node>, Epoch)>,
}

impl Watches {
    pub fn start(client: &Client) -> Self {
        let (sender, receiver) = watch::channel(State::default());
        let (node_watch, _check_watch) = (watch_nodes(client, &sender), trigger(client, HEALTH_CHECKS, &sender));
        Self { client: client.clone(), sender, receiver, node_watch, _check_watch, remediations: BTreeMap::new() }
    }

    /// Lists the nodes again and watches from that list, so that no later pass sees an older state.
    pub async fn relist_nodes(&mut self) {
        self.node_watch = watch_nodes(&self.client, &self.sender);
        self.current().await;
    }

    /// Waits until the nodes are current, and forgets the changes so far.
    pub async fn current(&mut self) {
        _ = self.receiver.wait_for(|state| state.live).await;
    }

    pub async fn changed(&mut self) {
        _ = self.receiver.changed().await;
    }

    pub fn nodes(&self) -> Result<Nodes> {
        let state = self.receiver.borrow();
        ensure!(state.live, "the watch of nodes is broken");
        Ok(state.nodes.iter().map(|(name, (node, _))| (name.clone(), node.clone())).collect())
    }

    /// Watches these remediation kinds, and no others.
    pub fn follow(&mut self, kinds: Vec<ApiResource>) {
        let mut running = std::mem::take(&mut self.remediations);
        for ApiResource { group, version, api_version, kind, plural } in kinds {
            self.remediations.entry((api_version, kind)).or_insert_with_key(|key| {
                running.remove(key).unwrap_or_else(|| {
                    let [group, version, plural] = [group, version, plural].map(|it| Intern::new(it).as_ref().as_str());
                    let versions = Intern::new([version]).as_ref();
                    let source = Source { name: plural, group, versions, plural, format: Format::Json, optional: true };
                    trigger(&self.client, source, &self.sender)
                })
            });
        }
    }
}

/// Discards the nodes that are known, and starts with a consistent list.
fn watch_nodes(client: &Client, sender: &watch::Sender<State>) -> AbortOnDropHandle<()> {
    let (sender, generation) = (sender.clone(), sender.borrow().generation + 1);
    sender.send_replace(State { generation, ..State::default() });
    let sink = move |event| _ = sender.send_if_modified(|state| state.generation == generation && state.apply(event));
    AbortOnDropHandle::new(tokio::spawn(informer::run(client.clone(), NODES, None, decode, sink)))
}

fn trigger(client: &Client, source: Source, sender: &watch::Sender<State>) -> AbortOnDropHandle<()> {
    let sender = sender.clone();
    let sink = move |_| sender.send_modify(|_| {});
    AbortOnDropHandle::new(tokio::spawn(informer::run(client.clone(), source, None, |_| Some(()), sink)))
}

impl State {
    /// False if the event changes nothing that a pass reads, as with a heartbeat.
    fn apply(&mut self, event: Event<(String, Node)>) -> bool {
        match event {
            Event::Apply((name, node), epoch) => match self.nodes.get_mut(&name) {
                Some((known, seen)) if **known == node => {
                    *seen = epoch;
                    return false;
                }
                _ => _ = self.nodes.insert(name, (Arc::new(node), epoch)),
            },
            Event::Delete(key) => _ = self.nodes.remove(&key.name),
            Event::Sweep(epoch) => self.nodes.retain(|_, (_, seen)| *seen == epoch),
            Event::Health(health) => self.live = health == Health::Live,
        }
        true
    }
}

fn decode(object: Bytes) -> Option<(String, Node)> {
    let proto::Node { meta, status } = proto::Node::decode(object).ok()?;
    let condition = |held: &proto::Condition| NodeCondition {
        kind: text(&held.kind).into(),
        status: text(&held.status).into(),
        // Protobuf encodes an absent time as 0.
        since: Timestamp::from_second(held.changed.seconds).ok().filter(|_| held.changed.seconds != 0),
    };
    let node = Node {
        uid: text(&meta.uid).into(),
        labels: meta.labels.iter().map(|label| (text(&label.key), text(&label.value))).collect(),
        conditions: status.conditions.iter().map(condition).collect(),
        is_confirmed_healthy: proto::lookup(&meta.annotations, CONFIRMED_HEALTHY_ANNOTATION).is_some(),
    };
    Some((text(&meta.name).into(), node))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_change_calls_for_a_round_and_a_new_list_drops_what_is_gone() {
        let apply = |name: &str, zone: &str, epoch| {
            let node = Node {
                uid: name.into(),
                labels: [("zone", zone)].into_iter().collect(),
                conditions: Vec::new(),
                is_confirmed_healthy: false,
            };
            Event::Apply((name.into(), node), epoch)
        };
        let mut state = State::default();
        let events = [apply("one", "a", 1), apply("two", "a", 1), apply("one", "b", 1), apply("one", "b", 2)];
        assert_eq!(events.map(|event| state.apply(event)), [true, true, true, false]);
        state.apply(Event::Sweep(2));
        assert_eq!(state.nodes.keys().collect::<Vec<_>>(), ["one"]);
    }
}
