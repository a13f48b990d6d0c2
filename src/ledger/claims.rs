//! The lock-free heart of the ledger: claims on one budget's allowance that its counts do not hold yet.
//!
//! One word holds a zone and the number of claims ever made, so the compare-and-swap that opens one zone closes the
//! others. Nothing is ever subtracted: each published count says how many claims it has `settled`, and the difference
//! is what is pending. A claim is thus counted exactly once at every instant, as pending or in the counts.
//!
//! Read the published count **before** calling [`Claims::take`]. An old one only overstates what is pending.

use std::sync::atomic::{AtomicU64, Ordering};

/// Stands for a zone within one process.
pub type Tag = u32;

/// The two atomic operations that claims need, so that loom can supply them.
pub trait Word {
    fn get(&self) -> u64;
    fn replace(&self, old: u64, new: u64) -> Result<u64, u64>;
}

macro_rules! word {
    ($atomic:ty) => {
        impl Word for $atomic {
            fn get(&self) -> u64 {
                self.load(Ordering::Acquire)
            }
            fn replace(&self, old: u64, new: u64) -> Result<u64, u64> {
                self.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire)
            }
        }
    };
}
word!(AtomicU64);

#[derive(Default)]
pub struct Claims<W = AtomicU64>(W);

impl<W: Word> Claims<W> {
    /// The zone that has claims beyond the `settled` ones, and how many.
    pub fn pending(&self, settled: u32) -> Option<(Tag, u32)> {
        pending(self.0.get(), settled)
    }

    /// Shows `judge` what is pending and, if it answers `Ok(true)`, claims one for `zone` in the same atomic step.
    pub fn take<E>(
        &self,
        settled: u32,
        zone: Tag,
        judge: impl Fn(Option<(Tag, u32)>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let mut word = self.0.get();
        while judge(pending(word, settled))? {
            match self.0.replace(word, u64::from(zone) << 32 | u64::from((word as u32).wrapping_add(1))) {
                Ok(_) => return Ok(true),
                Err(newer) => word = newer,
            }
        }
        Ok(false)
    }
}

fn pending(word: u64, settled: u32) -> Option<(Tag, u32)> {
    let count = (word as u32).wrapping_sub(settled);
    (count > 0).then_some(((word >> 32) as Tag, count))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use loom::{sync::atomic::AtomicU64, thread};

    use super::*;

    word!(AtomicU64);

    /// A book in miniature. `page` is the published count: claims settled, and the zone and number of open grants.
    #[derive(Default)]
    struct Model {
        claims: Claims<AtomicU64>,
        page: AtomicU64,
    }

    impl Model {
        fn claim(&self, zone: Tag, max: u32) -> bool {
            let [settled, open, down, ..] = self.page.load(Ordering::Acquire).to_le_bytes().map(u32::from);
            let judge = |pending: Option<(Tag, u32)>| {
                let (claimed, count) = pending.unwrap_or((zone, 0));
                if claimed == zone && (down == 0 || open == zone) && down + count < max { Ok(true) } else { Err(()) }
            };
            self.claims.take(settled, zone, judge).is_ok()
        }

        fn publish(&self, settled: u8, zone: u8, down: u8) {
            self.page.store(u64::from_le_bytes([settled, zone, down, 0, 0, 0, 0, 0]), Ordering::Release);
        }

        /// Races a claim for each of `zones` against `keeper`, and returns the zones of those that won.
        fn race(self: Arc<Self>, zones: &[Tag], max: u32, keeper: impl FnOnce(&Self)) -> Vec<Tag> {
            let spawn = |&zone| {
                let model = self.clone();
                thread::spawn(move || model.claim(zone, max).then_some(zone))
            };
            let threads: Vec<_> = zones.iter().map(spawn).collect();
            keeper(&self);
            threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        }
    }

    #[test]
    fn racing_zones_never_both_win() {
        loom::model(|| {
            let won = Arc::new(Model::default()).race(&[1, 2], 2, |_| ());
            assert_eq!(won.len(), 1);
        });
    }

    #[test]
    fn a_claim_counts_exactly_once_while_it_is_being_published() {
        for rival in [1, 2] {
            loom::model(move || {
                let model = Arc::new(Model::default());
                assert!(model.claim(1, 2));
                assert_eq!(model.race(&[1, rival], 2, |model| model.publish(1, 1, 1)), [1]);
            });
        }
    }

    #[test]
    fn a_refused_claim_reopens_every_zone_for_one_winner() {
        loom::model(|| {
            let model = Arc::new(Model::default());
            assert!(model.claim(1, 1));
            let won = model.clone().race(&[2, 3], 1, |model| model.publish(1, 0, 0));
            assert_eq!(won.len() + usize::from(model.claim(4, 1)), 1);
        });
    }

    #[test]
    fn the_count_of_claims_may_wrap() {
        let claims = Claims(std::sync::atomic::AtomicU64::new(u32::MAX.into()));
        assert_eq!(claims.take(u32::MAX, 7, |_| Ok::<_, ()>(true)), Ok(true));
        assert_eq!((claims.pending(u32::MAX), claims.pending(0)), (Some((7, 1)), None));
    }
}
