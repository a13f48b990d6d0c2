//! Lists, then watches, one kind for ever, and says whether what it has told is current.
//!
//! A list is applied in place: each object carries the list's epoch, and a sweep then drops the rest. A watch that the
//! apiserver throttles is resumed from its last version, since a list would add to the overload. Any other fault leads
//! to a new list, since the apiserver may have lost history.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use kube::{Client, client::Body};
use tokio::time::{Instant, sleep};

use super::wire::{self, Cause, Error};
pub use super::wire::{Format, Key, json};

/// Short, because the end of a watch is the only proof that its connection lives.
const WATCH_SECONDS: &str = "20";
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LAST_BACKOFF: Duration = Duration::from_secs(2);
/// A watch that has been throttled for longer than this counts as broken, as one that is silent for as long does.
const THROTTLE_TOLERANCE: Duration = Duration::from_secs(20);
const ABSENT_RETRY: Duration = Duration::from_secs(3);
const FORBIDDEN_RETRY: Duration = Duration::from_secs(30);

/// A kind that can be listed and watched.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// Its name in logs and metrics.
    pub name: &'static str,
    pub group: &'static str,
    /// The first that is served is used.
    pub versions: &'static [&'static str],
    pub plural: &'static str,
    pub format: Format,
    /// Being unserved or forbidden is no fault: there are then no objects.
    pub optional: bool,
}

impl Source {
    pub const fn built_in(group: &'static str, plural: &'static str) -> Self {
        Self { name: plural, group, versions: &["v1"], plural, format: Format::Protobuf, optional: false }
    }

    /// Reads one object live.
    pub(super) async fn get<T>(
        &self,
        client: &Client,
        namespace: Option<&str>,
        name: &str,
        decode: impl Fn(Bytes) -> Option<T>,
    ) -> Result<Option<T>, Cause> {
        for version in self.versions {
            let collection = wire::collection(self.group, version, namespace, self.plural);
            let path = collection.and_then(|collection| Some(collection + &wire::path([name])?));
            if let Some(object) = wire::get(client, self.format, path, &decode).await? {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }

    /// Passes each object of a consistent list to `each`. Returns the path that is served, and the list's version.
    pub(super) async fn list(
        &self,
        client: &Client,
        namespace: Option<&str>,
        selector: &str,
        mut each: impl FnMut(Bytes) -> Result<(), Cause>,
    ) -> Result<(String, String), Cause> {
        let mut unserved = Cause::Transport("the namespace's name is not valid".into());
        for version in self.versions {
            let Some(path) = wire::collection(self.group, version, namespace, self.plural) else { break };
            match super::list::read(client, self.format, &path, selector, &mut each).await {
                Ok(version) => return Ok((path, version)),
                Err(cause) if cause.code() == Some(404) => unserved = cause,
                Err(cause) => return Err(cause),
            }
        }
        Err(unserved)
    }

    /// Whether `cause` means that there are no objects: the kind is optional, and unserved or forbidden.
    pub(super) fn is_absent(&self, cause: &Cause) -> bool {
        self.optional && matches!(cause.code(), Some(403 | 404))
    }
}

/// The number of a list, from 1.
pub type Epoch = u32;

#[derive(Debug)]
pub enum Event<T> {
    Apply(T, Epoch),
    /// The object is gone, or its latest version cannot be decoded.
    Delete(Key),
    /// Objects that were last applied in another epoch are gone.
    Sweep(Epoch),
    /// Sent when it changes.
    Health(Health),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Live,
    /// An optional kind is unserved or forbidden.
    Absent,
    Broken(Arc<str>),
}

/// Tells `sink` all that happens to `source` in `namespace`, or in all namespaces. It never returns.
pub async fn run<T>(
    client: Client,
    source: Source,
    namespace: Option<String>,
    decode: impl Fn(Bytes) -> Option<T>,
    sink: impl FnMut(Event<T>),
) {
    let mut informer = Informer { client, source, namespace, decode, sink, epoch: 0, health: None };
    let mut backoff = FIRST_BACKOFF;
    let mut warned = false;
    loop {
        let started = Instant::now();
        let Err(error) = informer.follow().await;
        let pause = match error.cause.code() {
            Some(code) if source.is_absent(&error.cause) => {
                if code == 403 && !std::mem::replace(&mut warned, true) {
                    tracing::warn!(%error, "going on without this watch");
                }
                if informer.health != Some(Health::Absent) {
                    informer.report(Health::Absent);
                    informer.epoch += 1;
                    (informer.sink)(Event::Sweep(informer.epoch));
                }
                if code == 403 { FORBIDDEN_RETRY } else { ABSENT_RETRY }
            }
            // A CRD that has just been installed answers so until the apiserver has filled its cache.
            Some(429) if informer.health == Some(Health::Absent) => LAST_BACKOFF / 4,
            _ => {
                let was_steady = informer.health == Some(Health::Live) && started.elapsed() > LAST_BACKOFF;
                backoff = if was_steady { FIRST_BACKOFF } else { LAST_BACKOFF.min(backoff * 2) };
                informer.report(Health::Broken(error.to_string().into()));
                error.cause.throttle_delay().unwrap_or_else(|| backoff.mul_f32(0.5 + fastrand::f32() / 2.0))
            }
        };
        sleep(pause).await;
    }
}

struct Informer<D, S> {
    client: Client,
    source: Source,
    namespace: Option<String>,
    decode: D,
    sink: S,
    epoch: Epoch,
    health: Option<Health>,
}

impl<T, D: Fn(Bytes) -> Option<T>, S: FnMut(Event<T>)> Informer<D, S> {
    async fn follow(&mut self) -> Result<!, Error> {
        let name = self.source.name;
        let (path, mut version) = self.list().await.map_err(|cause| cause.during(format!("list {name}")))?;
        let mut last_healthy = Instant::now();
        loop {
            let earliest = Instant::now() + FIRST_BACKOFF;
            let Err(cause) = self.watch(&path, &mut version).await else {
                last_healthy = Instant::now();
                tokio::time::sleep_until(earliest).await;
                continue;
            };
            let error = cause.during(format!("watch {name}"));
            let Some(delay) = error.cause.throttle_delay() else { return Err(error) };
            if last_healthy.elapsed() + delay > THROTTLE_TOLERANCE {
                self.report(Health::Broken(error.to_string().into()));
            }
            sleep(delay).await;
        }
    }

    /// Returns the path that is served, and the list's version.
    async fn list(&mut self) -> Result<(String, String), Cause> {
        let (source, client, namespace) = (self.source, self.client.clone(), self.namespace.clone());
        self.epoch += 1;
        let listed = source.list(&client, namespace.as_deref(), "", |object| self.apply(object)).await?;
        (self.sink)(Event::Sweep(self.epoch));
        Ok(listed)
    }

    /// Follows one watch to its clean end.
    async fn watch(&mut self, path: &str, version: &mut String) -> Result<(), Cause> {
        let format = self.source.format;
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", WATCH_SECONDS),
            ("resourceVersion", version),
        ];
        let uri = wire::with_query(path, &query);
        // The time in the apiserver's queue is not part of `timeoutSeconds`, so it has a deadline of its own.
        let body = wire::in_time(wire::open(&self.client, format, &uri)).await?;
        self.report(Health::Live);
        wire::in_time(self.apply_events(body, version)).await
    }

    async fn apply_events(&mut self, mut body: Body, version: &mut String) -> Result<(), Cause> {
        let format = self.source.format;
        let mut buffer = BytesMut::new();
        while wire::fill(&mut body, &mut buffer).await? {
            while let Some(frame) = format.frame(&mut buffer) {
                let (kind, object) = format.event(frame).ok_or(Cause::Undecodable)?;
                if kind == "ERROR" {
                    let (code, message) = format.status(&object).ok_or(Cause::Undecodable)?;
                    return Err(Cause::Status { code, message, retry_after_seconds: 0 });
                }
                let mut key = format.key(&object).ok_or(Cause::Undecodable)?;
                *version = std::mem::take(&mut key.version);
                match kind.as_str() {
                    "BOOKMARK" => {}
                    "DELETED" => (self.sink)(Event::Delete(key)),
                    _ => self.apply(object)?,
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, object: Bytes) -> Result<(), Cause> {
        let event = match (self.decode)(object.clone()) {
            Some(object) => Event::Apply(object, self.epoch),
            None => {
                let key = self.source.format.key(&object).ok_or(Cause::Undecodable)?;
                let Key { namespace, name, .. } = &key;
                tracing::warn!(resource = self.source.name, namespace, name, "an object cannot be decoded");
                Event::Delete(key)
            }
        };
        (self.sink)(event);
        Ok(())
    }

    fn report(&mut self, health: Health) {
        match (&self.health, &health) {
            (Some(old), new) if old == new => return,
            (_, Health::Broken(why)) => tracing::warn!(error = &**why, "a watch is broken"),
            (Some(_), Health::Live) => tracing::info!(resource = self.source.name, "watching"),
            _ => {}
        }
        self.health = Some(health.clone());
        (self.sink)(Event::Health(health));
    }
}
