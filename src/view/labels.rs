//! Labels, selectors, and the index that finds the selectors which match some labels.
//!
//! Each distinct `key=value` is stored once, so labels compare and hash as pointers.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use internment::ArcIntern;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use smallvec::SmallVec;

/// Text that many records repeat.
pub(super) type Word = ArcIntern<CompactString>;

type Label = ArcIntern<(Word, CompactString)>;

/// A list that is mostly one or two pointers long, and then lies inside its record.
pub(super) type Few<T> = SmallVec<T, 2>;

/// The one label that differs for every StatefulSet pod. It repeats the pod's name, so it need not be stored.
const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";

fn label(key: &str, value: &str) -> Label {
    ArcIntern::new((Word::new(key.into()), value.into()))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Box<[Label]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|label| *label.0 == key).map(|label| &*label.1)
    }

    /// Takes out the label that repeats a pod's name, and says whether it was there.
    pub(super) fn take_pod_name(&mut self, name: &str) -> bool {
        let is_there = self.get(POD_NAME) == Some(name);
        if is_there {
            // With the exact size, since shrinking an allocation leaves a hole.
            let mut rest = Vec::with_capacity(self.0.len() - 1);
            rest.extend(self.0.iter().filter(|label| *label.0 != POD_NAME).cloned());
            self.0 = rest.into();
        }
        is_there
    }
}

/// All of an object's labels: those stored, and the one that was taken out.
#[derive(Clone, Copy, PartialEq)]
pub struct AllLabels<'a> {
    pub(super) stored: &'a Labels,
    pub(super) pod_name: Option<&'a str>,
}

impl<'a> From<&'a Labels> for AllLabels<'a> {
    fn from(stored: &'a Labels) -> Self {
        Self { stored, pod_name: None }
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| label(key.as_ref(), value.as_ref())).collect())
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Requirement {
    key: CompactString,
    /// Empty means any value.
    one_of: Few<Label>,
    negated: bool,
}

impl Requirement {
    fn new(key: &str, values: &[String], negated: bool) -> Self {
        let mut one_of: Few<_> = values.iter().map(|value| label(key, value)).collect();
        one_of.sort();
        one_of.dedup();
        Self { key: key.into(), one_of, negated }
    }

    fn matches(&self, AllLabels { stored, pod_name }: AllLabels) -> bool {
        let found = match (self.one_of.as_slice(), pod_name.filter(|_| self.key == POD_NAME)) {
            ([], name) => name.is_some() || stored.get(&self.key).is_some(),
            (one_of, Some(name)) => one_of.iter().any(|label| label.1 == name),
            (one_of, None) => stored.0.iter().any(|label| one_of.contains(label)),
        };
        found != self.negated
    }

    /// In the syntax of `labelSelector=`, if the apiserver would take it.
    fn query(&self) -> Option<String> {
        let word = |text: &str, inner: &[char]| {
            let edge = |c: char| c.is_ascii_alphanumeric();
            text.len() < 64
                && text.starts_with(edge)
                && text.ends_with(edge)
                && text.chars().all(|c| edge(c) || inner.contains(&c))
        };
        let name = |text| word(text, &['-', '_', '.']);
        let domain = |text: &str| {
            text.len() < 254 && !text.contains(char::is_uppercase) && text.split('.').all(|part| word(part, &['-']))
        };
        let key = self.key.as_str();
        let values: Vec<&str> = self.one_of.iter().map(|label| &*label.1).collect();
        let valid = key.split_once('/').map_or(name(key), |(prefix, rest)| domain(prefix) && name(rest));
        (valid && values.iter().all(|value| name(value))).then(|| match (values.is_empty(), self.negated) {
            (true, false) => key.to_owned(),
            (true, true) => format!("!{key}"),
            (false, false) => format!("{key} in ({})", values.join(",")),
            (false, true) => format!("{key} notin ({})", values.join(",")),
        })
    }
}

/// A label selector. As for a PDB, an absent or invalid one matches nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector(Option<SmallVec<Requirement, 1>>);

impl Selector {
    pub fn new(selector: Option<&LabelSelector>) -> Self {
        Self(selector.and_then(|selector| {
            let labels = selector.match_labels.iter().flatten();
            let labels = labels.map(|(key, value)| Some(Requirement::new(key, std::slice::from_ref(value), false)));
            let expressions = selector.match_expressions.iter().flatten().map(|expression| {
                let values = expression.values.as_deref().unwrap_or_default();
                let negated = match (expression.operator.as_str(), values.is_empty()) {
                    ("In", false) | ("Exists", true) => false,
                    ("NotIn", false) | ("DoesNotExist", true) => true,
                    _ => return None,
                };
                Some(Requirement::new(&expression.key, values, negated))
            });
            labels.chain(expressions).collect()
        }))
    }

    pub fn is_valid(&self) -> bool {
        self.0.is_some()
    }

    pub fn matches<'a>(&self, labels: impl Into<AllLabels<'a>>) -> bool {
        let labels = labels.into();
        self.0.as_ref().is_some_and(|all| all.iter().all(|requirement| requirement.matches(labels)))
    }

    /// A `labelSelector=` that selects at least what this does.
    pub(super) fn query(&self) -> String {
        self.0.iter().flatten().filter_map(Requirement::query).collect::<Vec<_>>().join(",")
    }
}

pub(super) struct Selecting<T> {
    pub selector: Selector,
    pub value: T,
    /// It matches only labels that hold one of these. Empty if it requires no particular label.
    anchors: Few<Label>,
}

/// Named values, each with a selector.
pub(super) struct Selectors<T> {
    by_name: HashMap<CompactString, Arc<Selecting<T>>>,
    by_label: HashMap<Label, Few<Arc<Selecting<T>>>>,
    /// The keys of `by_label` that name a pod.
    pod_names: HashMap<CompactString, Label>,
    unanchored: Vec<Arc<Selecting<T>>>,
}

impl<T> Default for Selectors<T> {
    fn default() -> Self {
        Self { by_name: <_>::default(), by_label: <_>::default(), pod_names: <_>::default(), unanchored: Vec::new() }
    }
}

impl<T> Selectors<T> {
    pub fn insert(&mut self, name: &str, selector: Selector, value: T) {
        self.remove(name);
        // The least used label, since many selectors share one such as `app` and differ in another.
        let crowd = |labels: &&Few<Label>| -> usize {
            labels.iter().map(|label| self.by_label.get(label).map_or(0, Few::len)).sum()
        };
        let required = selector.0.iter().flatten().filter(|r| !r.negated && !r.one_of.is_empty());
        let anchors = required.map(|requirement| &requirement.one_of).min_by_key(crowd).cloned().unwrap_or_default();
        let entry = Arc::new(Selecting { selector, value, anchors });
        for anchor in &entry.anchors {
            self.by_label.entry(anchor.clone()).or_default().push(entry.clone());
            if *anchor.0 == POD_NAME {
                self.pod_names.insert(anchor.1.clone(), anchor.clone());
            }
        }
        if entry.anchors.is_empty() {
            self.unanchored.push(entry.clone());
        }
        self.by_name.insert(name.into(), entry);
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<Selecting<T>>> {
        let entry = self.by_name.remove(name)?;
        let is_other = |other: &Arc<Selecting<T>>| !Arc::ptr_eq(other, &entry);
        for anchor in &entry.anchors {
            let bucket = self.by_label.get_mut(anchor)?;
            bucket.retain(|other| is_other(other));
            if bucket.is_empty() {
                self.by_label.remove(anchor);
                if *anchor.0 == POD_NAME {
                    self.pod_names.remove(&anchor.1);
                }
            }
        }
        if entry.anchors.is_empty() {
            self.unanchored.retain(is_other);
        }
        Some(entry)
    }

    pub fn get(&self, name: &str) -> Option<&Selecting<T>> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.by_name.values().map(|entry| &entry.value)
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn matching<'a>(&'a self, labels: impl Into<AllLabels<'a>>) -> impl Iterator<Item = &'a T> {
        let labels = labels.into();
        let pod_name = labels.pod_name.and_then(|name| self.pod_names.get(name));
        let anchored = labels.stored.0.iter().chain(pod_name).filter_map(|label| self.by_label.get(label)).flatten();
        anchored.chain(&self.unanchored).filter(move |entry| entry.selector.matches(labels)).map(|entry| &entry.value)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
    use kube::core::SelectorExt;
    use proptest::{collection, prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    const KEYS: &str = r"a|b|statefulset\.kubernetes\.io/pod-name";

    fn pairs(most: usize) -> impl Strategy<Value = BTreeMap<String, String>> {
        collection::btree_map(KEYS, "[xy]?", 0..=most)
    }

    fn selectors() -> impl Strategy<Value = LabelSelector> {
        let expression = (KEYS, 0..4usize, collection::vec("[xy]?", 1..4)).prop_map(|(key, operator, values)| {
            let values = (operator < 2).then_some(values);
            let operator = ["In", "NotIn", "Exists", "DoesNotExist"][operator].into();
            LabelSelectorRequirement { key, operator, values }
        });
        (pairs(2), collection::vec(expression, 0..3))
            .prop_map(|(labels, all)| LabelSelector { match_labels: Some(labels), match_expressions: Some(all) })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn the_index_matches_what_kube_matches(
            writes in collection::vec((0..6u8, proptest::option::of(selectors())), 0..12),
            labels in pairs(3),
        ) {
            let (mut index, mut model) = (Selectors::default(), BTreeMap::new());
            for (name, selector) in writes {
                if let Some(selector) = selector {
                    index.insert(&name.to_string(), Selector::new(Some(&selector)), name);
                    model.insert(name, kube::core::Selector::try_from(selector).unwrap());
                } else {
                    index.remove(&name.to_string());
                    model.remove(&name);
                }
            }
            let mut stored: Labels = labels.iter().collect();
            let pod_name = stored.take_pod_name("x").then_some("x");
            let mut found: Vec<_> = index.matching(AllLabels { stored: &stored, pod_name }).copied().collect();
            found.sort();
            model.retain(|_, selector| selector.matches(&labels));
            prop_assert_eq!(found, model.into_keys().collect::<Vec<_>>());
        }
    }

    fn selector(json: serde_json::Value) -> Selector {
        Selector::new(Some(&serde_json::from_value(json).unwrap()))
    }

    #[test]
    fn an_absent_or_invalid_selector_matches_nothing() {
        assert!(!Selector::new(None).matches(&Labels::default()));
        assert!(
            !selector(json!({"matchExpressions": [{"key": "a", "operator": "NotIn"}]})).matches(&Labels::default())
        );
        assert!(selector(json!({})).matches(&Labels::default()));
    }

    #[test]
    fn a_query_leaves_out_what_the_apiserver_would_refuse_or_misread() {
        let selector = selector(json!({
            "matchLabels": {"a.io/app": "web", "b": "x),c in (y", "Bad.io/c": "z"},
            "matchExpressions": [
                {"key": "d", "operator": "NotIn", "values": ["2", "1"]},
                {"key": "e", "operator": "DoesNotExist"},
            ],
        }));
        assert_eq!(selector.query(), "a.io/app in (web),d notin (1,2),!e");
    }
}
