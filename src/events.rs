//! Kubernetes Events, written in the background at a bounded rate. When there are too many, the newest are dropped.

use std::{
    hash::{BuildHasher, Hash},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Api, Resource, runtime::events::EventType};
use tokio::sync::mpsc;

use crate::{
    api::zdb::ZoneDisruptionBudget,
    budget::{Pod, Zdb},
};

const QUEUE: usize = 512;
const SPACING: Duration = Duration::from_millis(100);
/// What keeps happening is announced this often.
const REPEAT: Duration = Duration::from_secs(60);
/// The apiserver's limit, in bytes.
const NOTE_LENGTH: usize = 1024;

#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Event>,
    started: Instant,
    /// By the hash of a subject: the second until which it is not due. A collision only delays an Event.
    quiet: Arc<[AtomicU64]>,
}

impl Events {
    pub fn start(client: kube::Client) -> Self {
        let (queue, mut events) = mpsc::channel::<Event>(QUEUE);
        tokio::spawn(async move {
            while let Some(event) = events.recv().await {
                // Waiting first also keeps an Event from competing with the request that it tells of.
                tokio::time::sleep(SPACING).await;
                let api =
                    Api::<Event>::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
                if let Ok(Err(error)) = tokio::time::timeout(REPEAT / 6, api.create(&<_>::default(), &event)).await {
                    tracing::debug!(%error, "Event not written");
                }
            }
        });
        Self { queue, started: Instant::now(), quiet: (0..16_384).map(|_| AtomicU64::new(0)).collect() }
    }

    /// True at most once a minute for one `subject`. It takes no lock.
    pub fn is_due(&self, subject: impl Hash, now: Instant) -> bool {
        let slot = &self.quiet[foldhash::quality::FixedState::default().hash_one(subject) as usize % self.quiet.len()];
        let now = (now - self.started).as_secs();
        let next = |until| (until <= now).then_some(now + REPEAT.as_secs());
        slot.try_update(Ordering::Relaxed, Ordering::Relaxed, next).is_ok()
    }

    pub fn publish(&self, regarding: ObjectReference, kind: EventType, reason: &'static str, mut note: String) {
        note.truncate(note.floor_char_boundary(NOTE_LENGTH));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some("zonegate-".into()),
                namespace: Some(regarding.namespace.clone().unwrap_or_else(|| "default".into())),
                ..<_>::default()
            },
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(crate::api::FIELD_MANAGER.into()),
            reporting_instance: Some(crate::api::FIELD_MANAGER.into()),
            type_: Some(if kind == EventType::Warning { "Warning" } else { "Normal" }.into()),
            action: Some(reason.into()),
            reason: Some(reason.into()),
            note: Some(note),
            regarding: Some(regarding),
            ..<_>::default()
        };
        self.queue.try_send(event).ok();
    }
}

pub fn zdb(zdb: &Zdb) -> ObjectReference {
    reference::<ZoneDisruptionBudget>(&zdb.namespace, &zdb.name, &zdb.uid)
}

pub fn pod(namespace: &str, pod: &Pod) -> ObjectReference {
    reference::<k8s_openapi::api::core::v1::Pod>(namespace, &pod.name, &pod.uid)
}

fn reference<K: Resource<DynamicType = ()>>(namespace: &str, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(K::api_version(&()).into()),
        kind: Some(K::kind(&()).into()),
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..<_>::default()
    }
}
