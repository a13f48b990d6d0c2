//! The webhook's URL paths, and which reviews each one authorizes.
//!
//! When the apiserver cannot reach a webhook, it quotes the URL to the user whose request failed. So a path that the
//! apiserver calls authorizes no more than requests like that user's: one operation, in one namespace.
//!
//! | Path | Authorizes |
//! |---|---|
//! | `/admit/HOOK/NAMESPACE/SIGNATURE` | the hook's operation on pods of that namespace |
//! | `/admit/HOOK/INDEX.of.COUNT/SIGNATURE` | the same, in the namespaces of that shard |
//! | `/admit/nodehealthchecks` | reviews of NodeHealthChecks, which read and change no state |
//! | `/admit/SECRET`, or `/admit` if there is no secret | every review |

use std::fmt;
use std::path::Path;

use anyhow::ensure;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;

use super::registration::Hook;
use super::review::Review;
use crate::config;

/// The first segment of every path.
pub const ROOT: &str = "/admit";
const HEALTH_CHECKS_PATH: &str = "/admit/nodehealthchecks";
const MIN_SECRET_LENGTH: usize = 16;

/// The namespaces of one webhook entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Namespaces {
    One(String),
    /// Those that [`Paths::get_shard`] maps to `index`.
    Shard {
        index: u32,
        count: u32,
    },
}

impl Namespaces {
    /// The inverse of `Display`. A namespace's name has no dots, so it cannot be taken for a shard.
    fn parse(segment: &str) -> Option<Self> {
        let Some((index, count)) = segment.split_once(".of.") else { return Some(Self::One(segment.into())) };
        Some(Self::Shard { index: index.parse().ok()?, count: count.parse().ok().filter(|count| *count > 0)? })
    }
}

/// A DNS subdomain, as a webhook's name and each segment of a Service path must be.
impl fmt::Display for Namespaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(namespace) => f.write_str(namespace),
            Self::Shard { index, count } => write!(f, "{index}.of.{count}"),
        }
    }
}

/// The reviews that a verified path authorizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Unrestricted,
    HealthChecks,
    Pods(Hook, Namespaces),
}

/// Signs and verifies paths with the webhook's secret.
pub struct Paths {
    unrestricted_path: String,
    key: hmac::Key,
}

impl Paths {
    /// Reads the secret from `secret_file`. Without one, anyone can compute every path.
    pub fn load(secret_file: Option<&Path>) -> anyhow::Result<Self> {
        let Some(file) = secret_file else { return Ok(Self::new(None)) };
        let text = config::read_text("webhook secret", file)?;
        let secret = text.trim();
        ensure!(
            secret.len() >= MIN_SECRET_LENGTH
                && secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)),
            "the webhook secret in {} must be {MIN_SECRET_LENGTH} or more letters, digits, `-` and `_`; \
             `openssl rand -hex 24` makes one",
            file.display()
        );
        Ok(Self::new(Some(secret)))
    }

    pub fn new(secret: Option<&str>) -> Self {
        Self {
            unrestricted_path: secret.map_or(ROOT.into(), |secret| format!("{ROOT}/{secret}")),
            key: hmac::Key::new(hmac::HMAC_SHA256, secret.unwrap_or_default().as_bytes()),
        }
    }

    /// The path that authorizes `hook`'s operation in `namespaces`.
    pub fn sign(&self, hook: Hook, namespaces: &Namespaces) -> String {
        let prefix = format!("{ROOT}/{}/{namespaces}", hook.name());
        format!("{prefix}/{:032x}", self.compute_mac(&prefix))
    }

    /// The scope of `path`, or `None` if it is not one of the webhook's. Secrets are compared in constant time.
    pub fn verify(&self, path: &str) -> Option<Scope> {
        let equals = |expected: &str| verify_slices_are_equal(path.as_bytes(), expected.as_bytes()).is_ok();
        if equals(&self.unrestricted_path) {
            return Some(Scope::Unrestricted);
        }
        if path == HEALTH_CHECKS_PATH {
            return Some(Scope::HealthChecks);
        }
        let mut segments = path.split('/').skip(2);
        let hook = segments.next().and_then(|name| Hook::ALL.into_iter().find(|hook| hook.name() == name))?;
        let namespaces = Namespaces::parse(segments.next()?)?;
        equals(&self.sign(hook, &namespaces)).then_some(Scope::Pods(hook, namespaces))
    }

    pub(super) fn authorizes(&self, scope: &Scope, review: &Review) -> bool {
        match scope {
            Scope::Unrestricted => true,
            Scope::HealthChecks => review.is_health_check_delete(),
            Scope::Pods(hook, namespaces) => {
                review.get_hook() == Some(*hook) && self.contains(namespaces, &review.namespace)
            }
        }
    }

    /// The one of `count` shards that holds `namespace`. The hash is keyed, so nobody can compute a colliding name.
    pub fn get_shard(&self, namespace: &str, count: u32) -> Namespaces {
        let index = self.compute_mac(&format!("shard of {namespace}")) % u128::from(count);
        Namespaces::Shard { index: index as u32, count }
    }

    fn contains(&self, namespaces: &Namespaces, namespace: &str) -> bool {
        match namespaces {
            Namespaces::One(name) => name == namespace,
            Namespaces::Shard { count, .. } => self.get_shard(namespace, *count) == *namespaces,
        }
    }

    /// The first 128 bits of the message's HMAC-SHA256.
    fn compute_mac(&self, message: &str) -> u128 {
        let tag = hmac::sign(&self.key, message.as_bytes());
        u128::from_be_bytes(*tag.as_ref().first_chunk().expect("an HMAC-SHA256 tag has 32 bytes"))
    }
}
