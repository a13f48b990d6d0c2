//! A ZDB's refusal in words: what is in the way, and whether waiting will help.

use std::fmt::{self, Write};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{Availability, Down, Member, Obstacle, Standing};

/// The apiserver's sentence, with which every budget's refusal starts.
pub const REFUSAL: &str = "Cannot evict pod as it would violate the pod's disruption budget.";

/// A refusal names this many pods and counts the rest.
const NAMED: usize = 3;

/// A pod that has been down this long is taken to need a person.
pub const LONG_DOWN: SignedDuration = SignedDuration::from_mins(15);

/// A duration as kubectl shows one: `45s`, `3m20s`, `14m`, `5h`, `3d`.
#[derive(Clone, Copy, Debug)]
pub struct Age(pub SignedDuration);

impl fmt::Display for Age {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs().max(0) {
            s @ ..120 => write!(f, "{s}s"),
            s @ ..600 if s % 60 != 0 => write!(f, "{}m{}s", s / 60, s % 60),
            s @ ..10_800 => write!(f, "{}m", s / 60),
            s @ ..172_800 => write!(f, "{}h", s / 3600),
            s => write!(f, "{}d", s / 86_400),
        }
    }
}

/// A few of some pods that are down, in brackets.
struct Few<'a>(&'a [Down], Timestamp);

impl fmt::Display for Few<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(down, now) = self;
        if down.is_empty() {
            return f.write_str("(a grant is being recorded)");
        }
        for (index, down) in down.iter().take(NAMED).enumerate() {
            write!(f, "{}{} {}", if index == 0 { "(" } else { ", " }, down.name, down.state)?;
            if let Some(since) = down.since {
                write!(f, " for {}", Age(now.duration_since(since)))?;
            }
        }
        if down.len() > NAMED {
            write!(f, ", and {} more", down.len() - NAMED)?;
        }
        f.write_char(')')
    }
}

impl Standing {
    /// The pods that are in `member`'s way.
    pub fn blockers(&self, obstacle: &Obstacle, member: &Member) -> &[Down] {
        let zone = match obstacle {
            Obstacle::Missing => return &self.unplaced,
            Obstacle::OtherZone(zone) => Some(zone),
            Obstacle::ZoneFull => member.zone.as_ref(),
            _ => None,
        };
        zone.and_then(|zone| self.zone(zone)).map_or(&[], |count| &count.down)
    }

    /// What a person must do, if waiting is not expected to help.
    pub fn remedy(&self, obstacle: &Obstacle, member: &Member, now: Timestamp) -> Option<&'static str> {
        let blockers = self.blockers(obstacle, member);
        // A full zone opens as soon as any of its pods is back. Another zone must be back entirely.
        let decisive = match obstacle {
            Obstacle::Fault => return Some("correct that"),
            Obstacle::NoZone => return Some("label the node"),
            Obstacle::Shut => return Some("raise spec.maxUnavailable"),
            Obstacle::ZoneFull => blockers.get(self.max.saturating_sub(1) as usize),
            _ => blockers.first(),
        };
        let since = decisive?.since?;
        (now.duration_since(since) >= LONG_DOWN).then_some("repair what is down, or waive it in spec.waivers")
    }

    /// What is in `member`'s way, in a sentence that starts with the budget's name.
    pub fn describe(&self, obstacle: &Obstacle, member: &Member, now: Timestamp) -> String {
        let Self { zdb, max, .. } = self;
        let own = member.zone.as_deref().unwrap_or("this pod");
        let few = Few(self.blockers(obstacle, member), now);
        let mut text = String::with_capacity(192);
        text.extend(["zdb/", &zdb.name, ": "]);
        let written = match obstacle {
            Obstacle::Fault => write!(text, "it cannot be evaluated: {}.", self.fault.as_deref().unwrap_or_default()),
            Obstacle::NoZone => {
                let node = member.pod.node.as_deref().unwrap_or_default();
                write!(text, "node {node} has no {} label.", zdb.topology_key)
            }
            Obstacle::Shut => write!(text, "maxUnavailable is {}, which allows no disruption.", zdb.max_unavailable),
            Obstacle::Missing => {
                let pods = if self.missing == 1 { "pod is" } else { "pods are" };
                write!(text, "{} {pods} down in no known zone {few}; every zone must wait.", self.missing)
            }
            Obstacle::OtherZone(zone) => write!(text, "zone {zone} is disrupted {few}; {own} must wait."),
            Obstacle::ZoneFull => write!(text, "zone {own} is at its limit of {max} down {few}."),
            Obstacle::Settling(zone, until) => {
                let left = Age(until.duration_since(now) + SignedDuration::from_millis(999));
                write!(text, "zone {zone} is settling for another {left}; {own} must wait.")
            }
            Obstacle::Turn(zone, since) => {
                let waited = Age(now.duration_since(*since));
                write!(text, "zone {zone} has waited {waited} and goes next; {own} must wait.")
            }
        };
        written.expect("a String takes any text");
        if matches!(obstacle, Obstacle::OtherZone(_))
            && member.availability() == Availability::Marked
            && few.0.iter().any(Down::is_only_marked)
        {
            text.push_str(
                " Ready pods in both zones are marked as updating, and wait for each other: \
                 if the marks stay, remove them in one zone, or name those pods in spec.waivers.",
            );
        }
        if let Some(remedy) = self.remedy(obstacle, member, now) {
            text.extend([" Waiting will not help: ", remedy, "."]);
        }
        text
    }
}
