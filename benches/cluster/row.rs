//! One figure, with its baseline and its target.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    Bytes,
    Count,
    /// The only unit of which more is better.
    PerSecond,
}

/// Amounts are in the row's unit.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// At least this many times better than the baseline.
    Better(f64),
    /// At most this many times the baseline.
    Within(f64),
    AtMost(f64),
    /// At most this much above the baseline.
    AddsAtMost(f64),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Row {
    pub work: String,
    pub unit: Unit,
    pub value: f64,
    pub baseline: Option<Baseline>,
    pub target: Option<Target>,
    pub note: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Baseline {
    pub name: String,
    pub value: f64,
}

/// A figure that can stand in a row.
pub trait Figure {
    fn amount(self) -> f64;
}

impl Figure for f64 {
    fn amount(self) -> f64 {
        self
    }
}

impl Figure for Duration {
    fn amount(self) -> f64 {
        self.as_secs_f64()
    }
}

impl Row {
    pub fn new(work: impl Into<String>, unit: Unit, value: impl Figure) -> Self {
        Self { work: work.into(), unit, value: value.amount(), baseline: None, target: None, note: None }
    }

    pub fn time(work: impl Into<String>, value: impl Figure) -> Self {
        Self::new(work, Unit::Seconds, value)
    }

    pub fn against(self, name: &str, value: impl Figure) -> Self {
        Self { baseline: Some(Baseline { name: name.into(), value: value.amount() }), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// How many times better than its baseline it is. Below 1, it is worse.
    pub fn advantage(&self) -> Option<f64> {
        let ratio = self.baseline.as_ref()?.value / self.value;
        Some(if self.unit == Unit::PerSecond { ratio.recip() } else { ratio }).filter(|it| it.is_normal())
    }

    /// The [`advantage`](Self::advantage) that would just meet its target.
    pub fn wanted_advantage(&self) -> Option<f64> {
        let baseline = self.baseline.as_ref()?.value;
        Some(match self.target? {
            Target::Better(times) => times,
            Target::Within(times) => times.recip(),
            Target::AtMost(most) => baseline / most,
            Target::AddsAtMost(most) => baseline / (baseline + most),
        })
    }

    pub fn is_met(&self) -> Option<bool> {
        match self.target? {
            Target::AtMost(most) => Some(self.value <= most),
            _ => Some(self.advantage()? >= self.wanted_advantage()?),
        }
    }

    /// Such as `31× better` or `1.2× worse`.
    pub fn comparison(&self) -> String {
        match self.advantage() {
            Some(times) if times >= 1.0 => format!("{}× better", rounded(times)),
            Some(times) => format!("{}× worse", rounded(times.recip())),
            None => String::new(),
        }
    }

    fn goal(&self) -> String {
        match self.target {
            Some(Target::Better(times)) => format!("{times}× better"),
            Some(Target::Within(1.0)) => "no worse".into(),
            Some(Target::Within(times)) => format!("within {times}×"),
            Some(Target::AtMost(most)) => format!("at most {}", self.unit.show(most)),
            Some(Target::AddsAtMost(most)) => format!("at most {} more", self.unit.show(most)),
            None => String::new(),
        }
    }

    pub const HEADING: &str = "| Work | zonegate | Baseline | Ratio | Target | Met |\n|---|---|---|---|---|---|";
}

/// A line of a Markdown table, under [`Row::HEADING`].
impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = self.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        let baseline = self.baseline.as_ref().map(|it| format!("{}: {}", it.name, self.unit.show(it.value)));
        let met = self.is_met().map_or("", |met| if met { "yes" } else { "**no**" });
        let (value, baseline) = (self.unit.show(self.value), baseline.unwrap_or_default());
        write!(f, "| {}{note} | {value} | {baseline} | {} | {} | {met} |", self.work, self.comparison(), self.goal())
    }
}

impl Unit {
    pub fn show(self, amount: f64) -> String {
        match self {
            Self::Seconds => {
                let scales = [(1.0, "s"), (1e3, "ms"), (1e6, "µs")];
                let (scale, name) = scales.into_iter().find(|(scale, _)| amount * scale >= 1.0).unwrap_or((1e9, "ns"));
                format!("{} {name}", rounded(amount * scale))
            }
            Self::Bytes => format!("{} MiB", rounded(amount / MIB)),
            Self::Count => format!("{amount:.0}"),
            Self::PerSecond => format!("{amount:.0}/s"),
        }
    }
}

/// To three figures or so.
fn rounded(amount: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|limit| amount < *limit).count();
    format!("{amount:.decimals$}")
}
