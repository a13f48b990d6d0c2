//! All ZoneAwareUpdates and StatefulSets, as the watches have them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use kube::Client;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::records::{Set, StoredSet, StoredZau, Zau};
use crate::{
    api::{names::Uid, zau::SetGroup},
    view::{
        informer::{self, Epoch, Event, Format, Source},
        kruise,
    },
};

pub const ZAUS: Source = Source { format: Format::Json, ..Source::built_in("zonecontrol.k8s.aws", "zoneawareupdates") };

pub const fn sets(group: SetGroup) -> Source {
    match group {
        SetGroup::Apps => Source { format: Format::Json, ..Source::built_in("apps", "statefulsets") },
        SetGroup::Kruise => kruise::STATEFUL_SET.source,
    }
}

/// What one rollout needs to know of them.
#[derive(Clone, PartialEq)]
pub struct Input {
    pub zau: Arc<Zau>,
    pub set: Option<Arc<Set>>,
    /// Another ZoneAwareUpdate that names the same set.
    pub rival: Option<String>,
}

#[derive(Default)]
pub struct World {
    zaus: Store<Zau>,
    apps: Store<Set>,
    kruise: Store<Set>,
}

impl World {
    pub fn zaus(&self) -> impl Iterator<Item = &Arc<Zau>> {
        self.zaus.objects.values().map(|(zau, _)| zau)
    }

    /// `None` until all is listed, when a set or a rival could still be unseen.
    pub fn inputs(&self) -> Option<HashMap<Uid, Input>> {
        if !(self.zaus.listed && self.apps.listed && self.kruise.listed) {
            return None;
        }
        let mut by_target = HashMap::<_, Vec<_>>::new();
        self.zaus().for_each(|zau| by_target.entry(zau.target()).or_default().push(zau));
        let input = |zau: &Arc<Zau>| {
            let target = zau.target();
            let rival = by_target[&target].iter().find(|other| other.uid != zau.uid).map(|other| other.name.clone());
            let set = target.and_then(|(group, namespace, name)| {
                let store = if group == SetGroup::Apps { &self.apps } else { &self.kruise };
                store.objects.get(&(namespace, name)).map(|(set, _)| set.clone())
            });
            (zau.uid.clone(), Input { zau: zau.clone(), set, rival })
        };
        Some(self.zaus().map(input).collect())
    }
}

/// Keeps `world` current. Never returns.
pub async fn follow(client: Client, world: &watch::Sender<World>) {
    let zau_key = |zau: &Zau| (zau.namespace.clone(), zau.name.clone());
    let set_key = |set: &Set| (set.namespace.clone(), set.name.clone());
    tokio::join!(
        fill::<StoredZau, _>(&client, ZAUS, world, |world| &mut world.zaus, zau_key),
        fill::<StoredSet, _>(&client, sets(SetGroup::Apps), world, |world| &mut world.apps, set_key),
        fill::<StoredSet, _>(&client, sets(SetGroup::Kruise), world, |world| &mut world.kruise, set_key),
    );
}

/// A namespace and a name.
type Key = (String, String);

async fn fill<Stored: DeserializeOwned, T: From<Stored> + PartialEq>(
    client: &Client,
    source: Source,
    world: &watch::Sender<World>,
    store: fn(&mut World) -> &mut Store<T>,
    key: fn(&T) -> Key,
) {
    let decode = |object| informer::json::<Stored>(object).map(T::from);
    let sink = |event| _ = world.send_if_modified(|world| store(world).apply(event, key));
    informer::run(client.clone(), source, None, decode, sink).await;
}

struct Store<T> {
    objects: BTreeMap<Key, (Arc<T>, Epoch)>,
    listed: bool,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), listed: false }
    }
}

impl<T: PartialEq> Store<T> {
    /// Whether anything changed.
    fn apply(&mut self, event: Event<T>, key: fn(&T) -> Key) -> bool {
        match event {
            Event::Apply(object, epoch) => {
                let object = Arc::new(object);
                self.objects.insert(key(&object), (object.clone(), epoch)).is_none_or(|(old, _)| old != object)
            }
            Event::Delete(key) => self.objects.remove(&(key.namespace, key.name)).is_some(),
            Event::Sweep(current) => {
                self.objects.retain(|_, (_, epoch)| *epoch == current);
                self.listed = true;
                true
            }
            // Each batch is checked against the apiserver, so a broken watch only delays.
            Event::Health(_) => false,
        }
    }
}
