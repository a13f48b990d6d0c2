//! How large each batch of a rollout is.

use crate::{api::zau::ZauSpec, budget::Amount};

/// A cap of at least one pod, and a factor that is 0 or at least 1: no batch is empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    cap: Amount,
    factor: f64,
}

impl TryFrom<&ZauSpec> for Pace {
    type Error = String;

    fn try_from(spec: &ZauSpec) -> Result<Self, String> {
        let cap = match spec.max_unavailable.as_ref().map(Amount::try_from) {
            None => Err("is not set".into()),
            Some(Ok(Amount::Pods(0) | Amount::Percent(0))) => Err("is 0, so no pod could ever be replaced".into()),
            Some(cap) => cap,
        }
        .map_err(|why| format!("spec.maxUnavailable {why}"))?;
        match spec.exponential_factor.trim().parse::<f64>() {
            Ok(factor) if factor == 0.0 || (factor >= 1.0 && factor.is_finite()) => Ok(Self { cap, factor }),
            _ => {
                let text: String = spec.exponential_factor.chars().take(40).collect();
                Err(format!("spec.exponentialFactor {text:?} is neither 0 nor a number of at least 1"))
            }
        }
    }
}

impl Pace {
    /// The most pods that the batch after `step` earlier ones may hold.
    pub fn size(self, step: i32, replicas: u32) -> usize {
        let cap = self.cap.of(replicas);
        let grown = if self.factor == 0.0 { cap } else { self.factor.powf(step.max(0).into()) as u32 };
        cap.min(grown) as usize
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub fn pace(cap: impl Into<Value>, factor: &str) -> Result<Pace, String> {
        let spec = json!({"maxUnavailable": cap.into(), "exponentialFactor": factor});
        Pace::try_from(&serde_json::from_value::<ZauSpec>(spec).unwrap())
    }

    #[test]
    fn batches_grow_by_the_factor_up_to_the_cap() {
        let size = |factor, step| pace(10, factor).unwrap().size(step, 100);
        assert_eq!([0, 1, 2, 4, 62, 63, i32::MAX].map(|step| size("2.0", step)), [1, 2, 4, 10, 10, 10, 10]);
        assert_eq!([0, 1, 2, 3, 4, 5, 6].map(|step| size("1.5", step)), [1, 1, 2, 3, 5, 7, 10]);
        assert_eq!([size("1.0", 2), size("0", 8), size("2", -3)], [1, 10, 1]);
    }

    #[test]
    fn a_percentage_is_of_all_replicas_rounded_up() {
        assert_eq!([9, 30, 300].map(|replicas| pace("33%", "0").unwrap().size(0, replicas)), [3, 10, 99]);
    }

    #[test]
    fn a_pace_that_would_never_finish_is_refused() {
        for factor in ["0.5", "-2", "two", "", "NaN", "inf", "1e999"] {
            assert!(pace(1, factor).unwrap_err().contains("spec.exponentialFactor"), "{factor}");
        }
        for cap in [json!(0), json!("0%"), json!(-1), json!("101%"), json!("many"), Value::Null] {
            assert!(pace(cap.clone(), "2").unwrap_err().contains("spec.maxUnavailable"), "{cap}");
        }
    }
}
