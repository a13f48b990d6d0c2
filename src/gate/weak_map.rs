//! Values that are shared by key for as long as some request uses them.

use std::{
    hash::Hash,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Eq + Hash, V: Default> WeakMap<K, V> {
    pub fn get_or_default(&self, key: K) -> Arc<V> {
        let mut values = self.0.lock();
        values.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let value = Arc::default();
            values.retain(|_, value| value.strong_count() > 0);
            values.insert(key, Arc::downgrade(&value));
            value
        })
    }
}
