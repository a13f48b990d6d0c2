//! Follows pods straight from the apiserver, and objects if two zones are down or too many pods in one.
//!
//! A *loss* is an available pod that was deleted, by whatever means. It lasts until its replacement is available: the
//! pod of the same name in a StatefulSet, and otherwise any pod that brings the owner back towards the most it has had
//! available. A pod that falls ill is no loss, since nobody approved it. Do not scale down under a referee, and
//! call [`Referee::set_replicas`] before a surge.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{Change, Client, Namespace, background, eventually, follow, pod};

/// Panics when dropped if it has seen a foul.
pub struct Referee {
    book: Arc<Mutex<Book>>,
    admin: Client,
    path: String,
    _following: AbortOnDropHandle<()>,
}

/// What the referee has seen.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Available pods that were deleted.
    pub losses: usize,
    /// The most that were down at once.
    pub most_down: usize,
    /// The zones in the order in which they were down.
    pub turns: Vec<String>,
    pub fouls: Vec<String>,
}

#[derive(Default)]
struct Book {
    max_unavailable: usize,
    replicas: Option<usize>,
    /// By UID.
    available: HashMap<String, Member>,
    /// By [`Member::group`].
    most_available: HashMap<String, usize>,
    /// Oldest first.
    down: Vec<Member>,
    version: Option<u64>,
    tally: Tally,
}

struct Member {
    name: String,
    zone: String,
    /// Pods of one group replace each other.
    group: String,
}

impl Referee {
    pub(crate) async fn start(namespace: &Namespace, selector: &str, max_unavailable: usize) -> Self {
        let book = Arc::new(Mutex::new(Book { max_unavailable, ..Book::default() }));
        let (admin, kubelets) = (namespace.admin.clone(), namespace.kubelets.clone());
        let path = namespace.path(&format!("pods?labelSelector={}", selector.replace(' ', "+")));
        let shared = book.clone();
        let record = move |change| shared.lock().unwrap().record(change, &|node| kubelets.zone_of(node));
        let referee = Self { _following: background(follow(admin.clone(), path.clone(), record)), book, admin, path };
        eventually("the referee has listed", async || referee.book.lock().unwrap().version.is_some()).await;
        referee
    }

    pub fn set_max_unavailable(&self, max_unavailable: usize) {
        self.book.lock().unwrap().max_unavailable = max_unavailable;
    }

    /// Says how many pods the one owner should have, so that a pod beyond those can go without being a loss.
    pub fn set_replicas(&self, replicas: usize) {
        let mut book = self.book.lock().unwrap();
        book.replicas = Some(replicas);
        book.available.values_mut().filter(|it| it.group != it.name).for_each(|it| it.group.clear());
        book.recover("");
    }

    pub fn tally(&self) -> Tally {
        self.book.lock().unwrap().tally.clone()
    }

    /// How many pods are down now, by zone.
    pub fn down(&self) -> BTreeMap<String, usize> {
        let mut down = BTreeMap::new();
        self.book.lock().unwrap().down.iter().for_each(|it| *down.entry(it.zone.clone()).or_default() += 1);
        down
    }

    /// Waits until it has seen every pod that exists now.
    pub async fn catch_up(&self) {
        let list = async || self.admin.try_get(&self.path).await.ok().filter(|reply| reply.code == 200);
        let latest = pod::items(&eventually("pods are listed", list).await.json()["items"]).map(version).max();
        eventually("the referee catches up", async || self.book.lock().unwrap().version >= latest).await;
    }

    /// Catches up, and panics if there was a foul.
    pub async fn finish(self) -> Tally {
        self.catch_up().await;
        self.tally()
    }

    /// Catches up, and returns the fouls in place of panicking.
    pub async fn take_fouls(&self) -> Vec<String> {
        self.catch_up().await;
        std::mem::take(&mut self.book.lock().unwrap().tally.fouls)
    }
}

impl Drop for Referee {
    fn drop(&mut self) {
        let fouls = self.tally().fouls;
        assert!(
            fouls.is_empty() || std::thread::panicking(),
            "the referee of {} saw:\n{}",
            self.path,
            fouls.join("\n")
        );
    }
}

fn version(pod: &Value) -> u64 {
    pod["metadata"]["resourceVersion"].as_str().and_then(|it| it.parse().ok()).unwrap_or(0)
}

type Zones<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Book {
    fn record(&mut self, change: Change, zones: Zones) {
        let losses_before = self.tally.losses;
        match change {
            Change::Applied(pod) => self.see(&pod, false, zones),
            Change::Deleted(pod) => self.see(&pod, true, zones),
            Change::Listed(pods) => {
                let listed = |uid: &String| pods.iter().any(|pod| pod::uid(pod) == uid);
                let gone: Vec<_> = self.available.keys().filter(|uid| !listed(uid)).cloned().collect();
                gone.iter().for_each(|uid| self.lose(uid));
                // Leavers first, or their replacements would look like growth.
                let (leaving, staying): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod::is_terminating(pod));
                leaving.into_iter().chain(staying).for_each(|pod| self.see(pod, false, zones));
                self.version.get_or_insert(0);
            }
        }
        if self.tally.losses > losses_before {
            self.judge();
        }
    }

    fn see(&mut self, pod: &Value, gone: bool, zones: Zones) {
        self.version = self.version.max(Some(version(pod)));
        if gone || pod::is_terminating(pod) {
            self.lose(pod::uid(pod));
        } else if pod::is_available(pod) {
            let (name, owner) = (pod::name(pod), pod::owner(pod));
            // With one owner, the pods of all its ReplicaSets replace each other.
            let uid = owner["uid"].as_str().map(|uid| if self.replicas.is_some() { "" } else { uid });
            let group = uid.filter(|_| owner["kind"] != "StatefulSet").unwrap_or(name).to_owned();
            let zone = pod::node(pod).and_then(zones).unwrap_or_default();
            self.available.insert(pod::uid(pod).into(), Member { name: name.into(), zone, group: group.clone() });
            self.recover(&group);
        } else {
            self.available.remove(pod::uid(pod));
        }
    }

    fn lose(&mut self, uid: &str) {
        let spare = self.replicas.is_some_and(|replicas| self.available.len() > replicas);
        if let Some(member) = self.available.remove(uid).filter(|_| !spare) {
            self.tally.losses += 1;
            if self.tally.turns.last() != Some(&member.zone) {
                self.tally.turns.push(member.zone.clone());
            }
            self.down.push(member);
        }
    }

    fn recover(&mut self, group: &str) {
        let available = self.available.values().filter(|it| it.group == group).count();
        let available = available.min(self.replicas.unwrap_or(usize::MAX));
        let most = self.most_available.entry(group.into()).or_default();
        *most = available.max(*most);
        let mut replaced = self.down.iter().filter(|it| it.group == group).count().saturating_sub(*most - available);
        self.down.retain(|it| {
            let closes = it.group == group && replaced > 0;
            replaced -= usize::from(closes);
            !closes
        });
    }

    fn judge(&mut self) {
        self.tally.most_down = self.tally.most_down.max(self.down.len());
        let foul = if self.down.iter().any(|it| it.zone != self.down[0].zone) {
            "two zones down".into()
        } else if self.down.len() > self.max_unavailable {
            format!("more than {} down", self.max_unavailable)
        } else {
            return;
        };
        let pods: Vec<_> = self.down.iter().map(|it| format!("{} in {}", it.name, it.zone)).collect();
        self.tally.fouls.push(format!("{foul} at {}: {}", k8s_openapi::jiff::Timestamp::now(), pods.join(", ")));
    }
}
