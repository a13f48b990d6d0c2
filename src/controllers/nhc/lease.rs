//! The node leases that keep two checks, or a check and another medik8s operator, off one node.
//!
//! A lease is written with the version that was read, and another holder's is never released.

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta, OwnerReference},
    jiff::{SignedDuration, Timestamp},
};

use super::records::{Node, after};

pub const PREFIX: &str = "node-";

/// How much longer than its period a lease lasts.
const SLACK: SignedDuration = SignedDuration::from_secs(60);
/// The longest period that a lease can express.
const LONGEST: SignedDuration = SignedDuration::from_secs(i32::MAX as i64 - SLACK.as_secs());

/// One node's lease, which may not exist, as one check sees it.
pub struct NodeLease<'a> {
    pub node: &'a str,
    pub holder: &'a str,
    pub stored: Option<&'a Lease>,
    pub now: Timestamp,
}

impl NodeLease<'_> {
    fn spec(&self) -> Option<&LeaseSpec> {
        self.stored?.spec.as_ref()
    }

    fn expiry(&self) -> Option<Timestamp> {
        let spec = self.spec()?;
        Some(after(spec.renew_time.as_ref()?.0, SignedDuration::from_secs(spec.lease_duration_seconds?.into())))
    }

    /// A lease that states no expiry never expires.
    fn is_live(&self) -> bool {
        self.expiry().is_none_or(|expiry| self.now <= expiry)
    }

    pub fn is_ours(&self) -> bool {
        self.spec().is_some_and(|spec| spec.holder_identity.as_deref() == Some(self.holder))
    }

    /// The other holder that has the node now.
    pub fn rival(&self) -> Option<&str> {
        let holder = self.spec()?.holder_identity.as_deref()?;
        (!holder.is_empty() && !self.is_ours() && self.is_live()).then_some(holder)
    }

    pub fn acquired(&self) -> Option<Timestamp> {
        Some(self.spec().filter(|_| self.is_ours())?.acquire_time.as_ref()?.0)
    }

    /// When to come back and renew it, or `None` if less than `period` remains already.
    pub fn good_until(&self, period: SignedDuration) -> Option<Timestamp> {
        let expiry =
            self.expiry().filter(|expiry| self.is_ours() && *expiry >= after(self.now, period.min(LONGEST)))?;
        expiry.checked_sub(SLACK.min(period)).ok()
    }

    /// The lease, taken or renewed for `period`. Its age counts from the start of the repair, which may be `anew`.
    pub fn held(&self, node: &Node, period: SignedDuration, anew: bool) -> Lease {
        let transitions = self.spec().map(|spec| spec.lease_transitions.unwrap_or(0));
        let owner = OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: self.node.into(),
            uid: node.uid.to_string(),
            ..OwnerReference::default()
        };
        Lease {
            metadata: ObjectMeta {
                name: Some(format!("{PREFIX}{}", self.node)),
                owner_references: Some(vec![owner]),
                ..self.stored.map(|lease| lease.metadata.clone()).unwrap_or_default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(self.holder.into()),
                lease_duration_seconds: Some((period.min(LONGEST) + SLACK).as_secs() as i32),
                acquire_time: Some(MicroTime(self.acquired().filter(|_| !anew).unwrap_or(self.now))),
                renew_time: Some(MicroTime(self.now)),
                lease_transitions: Some(transitions.map_or(0, |n| n.saturating_add((!self.is_ours()).into()))),
                ..LeaseSpec::default()
            }),
        }
    }
}
