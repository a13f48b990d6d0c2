//! Walks over all that the view holds. The commands need these; a decision never does.

use std::sync::Arc;

use super::{Cache, Subject, labels::Labels};
use crate::budget::Pod;

impl Cache {
    /// The pods that are wanted, each with its namespace, in no order.
    pub fn subjects(&self, is_wanted: impl Fn(&Pod) -> bool) -> Vec<(Arc<str>, Subject)> {
        let mut subjects = Vec::new();
        for namespace in self.names() {
            let namespace = Arc::<str>::from(namespace.as_str());
            self.read(&namespace, |index| {
                subjects.extend(index.pods.iter().filter(|entry| is_wanted(&entry.pod)).map(|entry| {
                    (namespace.clone(), index.subject(entry.pod.clone(), entry.labels(), entry.node.as_deref()))
                }));
            });
        }
        subjects
    }

    /// Each Node object's name and labels, in no order.
    pub fn nodes(&self) -> Vec<(Arc<str>, Labels)> {
        self.nodes.lock().all()
    }
}
