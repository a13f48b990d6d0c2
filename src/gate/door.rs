//! What the gate and the doors into it (proxy, webhook, rollouts) say to each other.

use std::time::Duration;

use http::StatusCode;

use super::SessionKey;
use crate::api::{names::Uid, status::Status, zdb::Action};

/// An authorized caller's request to disrupt one pod.
#[derive(Clone, Debug)]
pub struct Ask {
    pub namespace: String,
    pub pod: String,
    pub action: Action,
    /// The caller's own preconditions.
    pub uid: Option<String>,
    pub resource_version: Option<String>,
    pub dry_run: bool,
    /// How long the request may be held for a budget to free.
    pub hold: Duration,
    /// The token that the request carries, if it came through the gate before. See [`Order::Act`].
    pub token: Option<String>,
    /// Identifies the attempts of one `kubectl drain` on this pod's name.
    pub session: Option<Box<SessionKey>>,
}

impl Ask {
    pub fn new(namespace: impl Into<String>, pod: impl Into<String>, action: Action) -> Self {
        Self {
            namespace: namespace.into(),
            pod: pod.into(),
            action,
            uid: None,
            resource_version: None,
            dry_run: false,
            hold: Duration::ZERO,
            token: None,
            session: None,
        }
    }
}

/// What the gate tells a door to do.
#[derive(Clone, Debug)]
pub enum Order {
    /// Do what was asked (as a dry run if it was one), with these preconditions beside the caller's own.
    /// `token` goes along as the annotation `zonegate.io/grant`, so that the webhook does not charge for it again.
    Act { uid: Uid, resource_version: Option<u64>, token: Option<String> },
    /// The pod is absent or fails the caller's preconditions, which only the apiserver may say: send a dry run.
    /// If that succeeds after all, the outcome is [`Outcome::Stale`].
    Probe,
}

/// What came of an [`Order`]. `R` is the door's own reply.
#[derive(Debug)]
pub enum Outcome<R> {
    /// The apiserver did it.
    Done(R),
    /// It may have happened: a timeout, a 5xx, a dropped connection, or a webhook's "allowed".
    Unknown(R),
    /// It was never sent, or the apiserver definitely refused it.
    Refused(R),
    /// The apiserver refused it for a PDB that had room when it was judged. A request that may be held is tried again.
    OverBudget(R),
    /// A precondition on the pod failed, so nothing happened. The gate reads the pod and judges again.
    Stale,
}

/// One way into the gate. The gate moves it to a task of its own, so that a caller who leaves cannot cut an order short.
pub trait Door: Send + Sync + 'static {
    type Reply: Send + 'static;

    /// False for a door that cannot attach preconditions (the webhook). The gate then reads a covered pod live after
    /// its grant is written, and leaves pods that no ZDB covers to the apiserver.
    const PINS: bool;

    /// Who is asking. Called only when a grant is about to be written.
    fn caller(&self) -> impl Future<Output = String> + Send;

    fn send(&self, order: Order) -> impl Future<Output = Outcome<Self::Reply>> + Send;
}

/// Why the gate said no. All but [`Cause::SeveralPdbs`] and [`Cause::PodReplaced`] are 429s with no `Retry-After`.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub cause: Cause,
    /// The whole `Status.message`.
    pub message: String,
    /// The message of the Status's one cause.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    DisruptionBudget,
    /// The apiserver's own 500.
    SeveralPdbs,
    /// Before the first sync, or while a watch is broken.
    ViewNotCurrent,
    /// A live read or the write of a grant failed.
    LedgerUnavailable,
    /// The pod was replaced or kept changing while it was judged.
    PodChanged,
    /// A 404: the pod that a drain was refused is gone, and its successor is not on a cordoned node.
    PodReplaced,
}

impl Cause {
    /// The `reason` of the Status's cause.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::DisruptionBudget => "DisruptionBudget",
            Self::SeveralPdbs => "MultiplePodDisruptionBudgets",
            Self::ViewNotCurrent => "ViewNotCurrent",
            Self::LedgerUnavailable => "LedgerUnavailable",
            Self::PodChanged => "PodChanged",
            Self::PodReplaced => "PodReplaced",
        }
    }
}

/// The end of one [`Ask`].
#[derive(Debug)]
pub struct Answer<R> {
    pub result: Result<R, Refusal>,
    /// What budgets with `spec.dryRun` would have refused, for `Warning` headers.
    pub warnings: Vec<String>,
}

impl From<Refusal> for Status<'static> {
    fn from(Refusal { cause, message, detail }: Refusal) -> Self {
        let code = match cause {
            Cause::SeveralPdbs => StatusCode::INTERNAL_SERVER_ERROR,
            Cause::PodReplaced => StatusCode::NOT_FOUND,
            _ => StatusCode::TOO_MANY_REQUESTS,
        };
        Status::failure(code, message).with_cause(cause.as_str(), detail)
    }
}
