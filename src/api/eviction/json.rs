//! JSON by Go's rules, and YAML by way of JSON.
//!
//! Keys are case-sensitive. Of two equal keys the last wins, but two objects merge. `null` clears an option, a list
//! or a map, and leaves a string or `metadata` as it was.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy};

use super::{Decoded, DeleteOptions, Eviction, Malformed, Metadata, Preconditions, is_usual_type, unreadable};

const MAX_YAML_DEPTH: usize = 32;
/// Counts what aliases expand to as well.
const MAX_YAML_NODES: usize = 10_000;

pub(super) fn decode(body: &[u8]) -> Result<Decoded, Malformed> {
    // Go replaces bytes that are not UTF-8.
    let text = String::from_utf8_lossy(body);
    let mut json = serde_json::Deserializer::from_str(&text);
    let decoded = read(&mut json).map_err(unreadable)?;
    json.end().map_err(unreadable)?;
    Ok(decoded)
}

pub(super) fn decode_yaml(mut body: &[u8]) -> Result<Decoded, Malformed> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // Go lets a merge overwrite the keys before it, against the standard. Read otherwise, a dry run could evict.
        merge_keys: MergeKeyPolicy::Error,
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_YAML_DEPTH,
            max_nodes: MAX_YAML_NODES,
            max_total_scalar_bytes: super::MAX_BODY,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_YAML_NODES },
    };
    // The apiserver reads the first document and ignores the rest.
    let first = serde_saphyr::read_with_options::<_, serde_json::Value>(&mut body, options).next();
    read(first.transpose().map_err(unreadable)?.unwrap_or_default()).map_err(unreadable)
}

fn read<'de, D: Deserializer<'de>>(json: D) -> Result<Decoded, D::Error> {
    let (mut root, mut unusual) = (Root::default(), false);
    Merge(&mut root, &mut unusual).deserialize(json)?;
    Ok(Decoded { unusual: unusual || !is_usual_type(&root.api_version, &root.kind), eviction: root.eviction })
}

/// Something that a JSON object is merged into.
trait Object {
    /// Reads the value of `key`. Returns whether there is nothing unusual about the two.
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<bool, A::Error>;

    /// Takes `null` in place of the object.
    fn clear(&mut self) {}
}

#[derive(Default)]
struct Root {
    api_version: String,
    kind: String,
    eviction: Eviction,
}

impl Object for Root {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<bool, A::Error> {
        match key {
            "apiVersion" => string(&mut self.api_version, map),
            "kind" => string(&mut self.kind, map),
            "metadata" => object(&mut self.eviction.metadata, map),
            "deleteOptions" => object(&mut self.eviction.delete_options, map),
            _ => unknown(map),
        }
    }
}

impl Object for Metadata {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<bool, A::Error> {
        match key {
            "name" => string(&mut self.name, map),
            "namespace" => string(&mut self.namespace, map),
            "labels" => object(&mut self.labels, map),
            "annotations" => object(&mut self.annotations, map),
            "uid" => string(&mut String::new(), map),
            // Go clients send this one as null.
            "creationTimestamp" => Ok(map.next_value::<Option<IgnoredAny>>()?.is_none()),
            _ => unknown(map),
        }
    }
}

impl Object for DeleteOptions {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<bool, A::Error> {
        match key {
            "apiVersion" | "kind" => string(&mut String::new(), map),
            "gracePeriodSeconds" => option(&mut self.grace_period_seconds, map),
            "preconditions" => object(&mut self.preconditions, map),
            "orphanDependents" => option(&mut self.orphan_dependents, map),
            "propagationPolicy" => option(&mut self.propagation_policy, map),
            "ignoreStoreReadErrorWithClusterBreakingPotential" => option(&mut self.ignore_store_read_error, map),
            "dryRun" => {
                let values: Option<Vec<Option<String>>> = map.next_value()?;
                self.dry_run = values.into_iter().flatten().map(Option::unwrap_or_default).collect();
                Ok(true)
            }
            _ => unknown(map),
        }
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Object for Preconditions {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<bool, A::Error> {
        match key {
            "uid" => option(&mut self.uid, map),
            "resourceVersion" => option(&mut self.resource_version, map),
            _ => unknown(map),
        }
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Object for BTreeMap<String, String> {
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<bool, A::Error> {
        Ok(self.insert(key.into(), map.next_value::<Option<String>>()?.unwrap_or_default()).is_none())
    }

    fn clear(&mut self) {
        *self = Self::new();
    }
}

fn string<'de, A: MapAccess<'de>>(slot: &mut String, map: &mut A) -> Result<bool, A::Error> {
    if let Some(value) = map.next_value()? {
        *slot = value;
    }
    Ok(true)
}

fn option<'de, A: MapAccess<'de>, T: Deserialize<'de>>(slot: &mut Option<T>, map: &mut A) -> Result<bool, A::Error> {
    *slot = map.next_value()?;
    Ok(true)
}

fn object<'de, A: MapAccess<'de>>(slot: &mut impl Object, map: &mut A) -> Result<bool, A::Error> {
    let mut unusual = false;
    map.next_value_seed(Merge(slot, &mut unusual))?;
    Ok(!unusual)
}

fn unknown<'de, A: MapAccess<'de>>(map: &mut A) -> Result<bool, A::Error> {
    map.next_value().map(|IgnoredAny| false)
}

/// Merges into an object, and raises a flag at anything unusual.
struct Merge<'a, T>(&'a mut T, &'a mut bool);

impl<'de, T: Object> DeserializeSeed<'de> for Merge<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de, T: Object> Visitor<'de> for Merge<'_, T> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.0.clear();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        // No struct has more fields than this, and a map notices its own repeats.
        let mut seen: [Option<Cow<str>>; 8] = Default::default();
        while let Some(Key(key)) = map.next_key()? {
            *self.1 |= !self.0.field(&key, &mut map)?;
            if let Some(slot) = seen.iter_mut().find(|slot| slot.as_ref().is_none_or(|earlier| *earlier == key)) {
                *self.1 |= slot.replace(key).is_some();
            }
        }
        Ok(())
    }
}
