//! One ZDB's counts in a command's hands, and what the commands say of them in common.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{
    output::{PLAIN, Page, count, few},
    session::Session,
};
use crate::{
    api::{
        names::Zone,
        zdb::{Action, Protect},
    },
    budget::{Cost, Down, Member, Pdb, Pending, REFUSAL, Scope, Standing, Zdb},
    gate::Denied,
};

/// Text output names this many pods that are down, and counts the rest.
const LISTED: usize = 8;

pub struct Book {
    pub standing: Arc<Standing>,
    pub scope: Scope,
    /// Why the server can record no grant.
    pub trouble: Option<Arc<str>>,
}

impl Book {
    /// From the view.
    pub fn open(session: &Session, zdb: Arc<Zdb>, now: Timestamp) -> Self {
        let scope = session.view.scope(&zdb);
        Self::count(session, zdb, scope, now)
    }

    pub fn count(session: &Session, zdb: Arc<Zdb>, scope: Scope, now: Timestamp) -> Self {
        Self { trouble: session.trouble(&zdb, now), standing: Standing::count(zdb, &scope, now).into(), scope }
    }

    pub fn zdb(&self) -> &Arc<Zdb> {
        &self.standing.zdb
    }

    /// The server's verdict. `spec.dryRun` is for the caller to honour.
    pub fn judge(&self, member: &Member, action: Action, pending: Pending, now: Timestamp) -> Result<Cost, Denied> {
        match (self.standing.judge(member, action, pending, now), &self.trouble) {
            (Ok(Cost::Nothing), _) => Ok(Cost::Nothing),
            (_, Some(trouble)) => Err(Denied::Unrecorded(self.zdb().clone(), trouble.clone())),
            (verdict, _) => verdict.map_err(|obstacle| Denied::Zdb(self.standing.clone(), obstacle, member.clone())),
        }
    }

    /// The most pods that it ever lets go together.
    pub fn width(&self) -> u32 {
        self.standing.zones.iter().map(|count| count.expected()).max().unwrap_or(0).min(self.standing.max)
    }

    /// Says so if `pdb`, which covers some of the same pods, is the true limit.
    pub fn throttled_by(&self, pdb: &Pdb) -> Option<String> {
        let (narrow, wide, zdb) = (pdb_width(pdb), self.width(), self.zdb());
        (0 < narrow && narrow < wide && !zdb.dry_run).then(|| {
            format!(
                "pdb/{} is the true limit: it lets {} go at a time, where zdb/{} would let {wide}. \
                 Delete it, or widen it to {wide}.",
                pdb.name,
                count(narrow as usize, "pod"),
                zdb.name
            )
        })
    }
}

/// What is in the way, without the advice that [`Denied::remedy`] gives.
pub fn obstacle(denied: &Denied) -> String {
    if let Denied::SeveralPdbs(pdbs) = denied {
        let names = few(pdbs.iter().map(|pdb| format!("pdb/{}", pdb.name)));
        return format!("The apiserver evicts no pod that is under several PDBs ({names}).");
    }
    let refusal = denied.in_words("");
    let words = refusal.message.strip_prefix(REFUSAL).map_or(refusal.detail + ".", |words| words.trim_start().into());
    words.split(" Waiting will not help").next().unwrap_or_default().into()
}

/// How many pods `pdb` lets go together when all are healthy.
pub fn pdb_width(pdb: &Pdb) -> u32 {
    (pdb.expected.max(pdb.current_healthy) - pdb.desired_healthy).try_into().unwrap_or(0)
}

/// `deletes and in-place updates`.
pub fn protected(protect: &[Protect]) -> String {
    let words = [(Protect::Delete, "deletes"), (Protect::InPlaceUpdate, "in-place updates")];
    let words: Vec<_> = words.iter().filter(|(what, _)| protect.contains(what)).map(|(_, word)| *word).collect();
    words.join(" and ")
}

/// A pod that is down.
#[derive(Serialize)]
pub struct DownPod {
    pub name: String,
    pub zone: Option<Zone>,
    pub state: String,
    pub since: Option<Timestamp>,
    /// What was granted, and to whom.
    pub action: Option<Action>,
    pub by: Option<String>,
}

impl DownPod {
    pub fn new(down: &Down, zone: Option<&Zone>) -> Self {
        Self {
            name: down.name.to_string(),
            zone: zone.cloned(),
            state: down.state.to_string(),
            since: down.since,
            action: down.grant.as_ref().map(|grant| grant.action),
            by: down.grant.as_ref().map(|grant| grant.by.clone()),
        }
    }

    pub fn write_all(page: &mut Page, indent: usize, pods: &[Self]) {
        for pod in pods.iter().take(LISTED) {
            let zone = pod.zone.as_ref().map_or_default(|zone| format!("in {zone}: "));
            let age = pod.since.map_or_default(|since| format!(" for {}", page.age(since)));
            let cause = pod.action.zip(pod.by.as_ref()).map_or_default(|(action, by)| {
                let done = match action {
                    Action::Evict => "evicted",
                    Action::Rollout => "rolled out",
                    Action::Delete => "deleted",
                    Action::InPlaceUpdate => "updated",
                };
                format!(", {done} by {by}")
            });
            page.item(indent, PLAIN, &pod.name, format!("{zone}{}{age}{cause}", pod.state));
        }
        if pods.len() > LISTED {
            page.line(indent, format!("and {} more, which -o json lists", pods.len() - LISTED));
        }
    }
}
