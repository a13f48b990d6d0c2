//! A small world for tests: one owner, its pods and one budget.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::*;
use crate::api::{names::OwnerRef, zdb::Action};

pub const ZONES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Debug)]
pub struct World {
    pub zdb: Zdb,
    pub expects: Expects,
    pub pods: Vec<Member>,
    pub now: Timestamp,
    made: u32,
}

pub fn zdb(spec: Value) -> Zdb {
    let object = json!({ "metadata": { "name": "db", "namespace": "ns", "uid": "z" }, "spec": spec });
    serde_json::from_str::<StoredZdb>(&object.to_string()).unwrap().into()
}

pub fn ordinals(replicas: u32) -> Expects {
    Expects::Ordinals(std::iter::once(0..replicas).collect())
}

impl World {
    /// Nine pods, `db-0` to `db-8`, dealt out to zones a, b and c, all Ready for an hour.
    pub fn new(expects: Expects, spec: Value) -> Self {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let mut world = Self { zdb: zdb(spec), expects, pods: Vec::new(), now, made: 0 };
        for ordinal in 0..9 {
            world.add(&format!("db-{ordinal}"), Some(ZONES[ordinal % 3]), true);
        }
        world.pass(3600);
        world
    }

    /// The world with a StatefulSet and with a Deployment.
    pub fn both(spec: Value) -> [Self; 2] {
        [Self::new(ordinals(9), spec.clone()), Self::new(Expects::Count(9), spec)]
    }

    pub fn pass(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    pub fn add(&mut self, name: &str, zone: Option<&str>, ready: bool) {
        self.made += 1;
        let pod = Pod {
            name: name.into(),
            uid: format!("uid-{}", self.made).into(),
            version: 1,
            node: zone.map(|zone| format!("node-{zone}").into()),
            owner: None,
            revision: None,
            phase: if ready { Phase::Running } else { Phase::Pending },
            ready,
            terminating: false,
            updating: false,
            restarts: 0,
            created: self.now,
            since: self.now,
        };
        self.pods.push(Member {
            pod: pod.into(),
            zone: zone.map(Into::into),
            covered: true,
            repairing: false,
            node_gone: false,
        });
    }

    pub fn member(&mut self, name: &str) -> &mut Member {
        self.pods.iter_mut().find(|member| member.pod.name == name).unwrap()
    }

    pub fn pod(&mut self, name: &str) -> &mut Pod {
        Arc::make_mut(&mut self.member(name).pod)
    }

    pub fn set_ready(&mut self, name: &str, ready: bool) {
        let since = self.now;
        let pod = self.pod(name);
        (pod.phase, pod.ready, pod.since) = (Phase::Running, ready, since);
    }

    pub fn remove(&mut self, name: &str) {
        self.pods.retain(|member| member.pod.name != name);
    }

    pub fn owner() -> OwnerRef {
        OwnerRef { api_version: "apps/v1".into(), kind: "Set".into(), name: "db".into(), uid: "owner".into() }
    }

    pub fn scope(&self) -> Scope {
        let owner = Owner { id: Self::owner(), expects: self.expects.clone(), polled: false };
        Scope { workloads: vec![Workload { owner: Some(owner.into()), pods: self.pods.clone() }] }
    }

    pub fn standing(&self) -> Standing {
        Standing::count(self.zdb.clone().into(), &self.scope(), self.now)
    }

    pub fn allowed(&self) -> [u32; 3] {
        let standing = self.standing();
        ZONES.map(|zone| standing.zone(&zone.into()).map_or(0, |count| standing.allowed(count, self.now)))
    }

    pub fn judge(&mut self, name: &str) -> Result<Cost, Obstacle> {
        let member = self.member(name).clone();
        self.standing().judge(&member, Action::Evict, Pending::default(), self.now)
    }

    pub fn why(&mut self, name: &str) -> String {
        let (obstacle, member) = (self.judge(name).unwrap_err(), self.member(name).clone());
        self.standing().describe(&obstacle, &member, self.now)
    }

    pub fn grant(&mut self, name: &str, action: Action) -> Result<Cost, Obstacle> {
        let (member, standing) = (self.member(name).clone(), self.standing());
        let cost = standing.judge(&member, action, Pending::default(), self.now)?;
        self.made += 1;
        let attempt = Attempt { id: &self.made.to_string(), by: "alice", action };
        self.zdb.status.grants.extend(standing.grant(&member, Some(&Self::owner()), attempt, cost, self.now));
        if let (Cost::Allowance, Some(zone)) = (cost, &member.zone) {
            start_turn(&mut self.zdb.status, zone, self.now);
        }
        Ok(cost)
    }

    /// Grants the pod's eviction and lets it vanish.
    pub fn evict(&mut self, name: &str) {
        self.grant(name, Action::Evict).unwrap();
        self.remove(name);
    }

    /// Closes what can be closed, and returns the pods of the grants that stay open.
    pub fn close(&mut self) -> Vec<String> {
        let age = |grant: &crate::api::zdb::Grant| Duration::try_from(self.now.duration_since(grant.at.0)).unwrap();
        let closed = closable(&self.zdb, &self.scope(), age, self.now);
        self.zdb.status.grants.retain(|grant| !closed.contains(&grant.id));
        self.zdb.status.grants.iter().map(|grant| grant.pod.clone()).collect()
    }
}
