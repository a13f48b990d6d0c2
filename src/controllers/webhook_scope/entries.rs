//! The list of webhooks that the configuration should have, computed from the list that it has.
//!
//! The installer writes a *template* for each hook, such as `evictions.zonegate.io`, which says how to reach zonegate
//! and has no rules. zonegate adds an *entry* for each guarded namespace, such as `shop.evictions.zonegate.io`.
//!
//! zonegate owns all of an entry except the selector terms and match conditions that others add. Everything is built
//! in the form in which the apiserver stores it, with no empty lists, so an unchanged list compares equal.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::namespaces::GuardedNamespaces;
use crate::webhook::paths::{Namespaces, Paths, ROOT};
use crate::webhook::registration::Hook;

/// The most entries for one hook. The apiserver caches 200 webhook clients.
const MAX_ENTRIES: usize = 64;
/// The most bytes of one hook's copies of `caBundle`. etcd stores 1.5 MiB in one object by default.
const MAX_CA_BYTES: usize = 192 << 10;
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Keeps the order of `live`, which other writers may change, and appends new entries.
pub fn build_webhooks(live: &[Value], guarded: &GuardedNamespaces, paths: &Paths) -> Vec<Value> {
    let mut expected = BTreeMap::new();
    for hook in Hook::ALL {
        let template_name = get_template_name(hook);
        let Some(template) = find_webhook(live, &template_name) else { continue };
        let template = remove_scope(hook, template.clone());
        let names: Vec<&str> = guarded.iter().filter(|(it, _)| *it == hook).map(|(_, name)| &**name).collect();
        for (namespaces, members) in group_namespaces(names, get_entry_limit(&template), paths) {
            let name = format!("{namespaces}.{template_name}");
            let mut entry = template.clone();
            entry["name"] = json!(name);
            entry["rules"] = hook.build_rules();
            set_path(&mut entry["clientConfig"], &paths.sign(hook, &namespaces));
            // A new entry starts with the foreign terms and conditions of its template.
            let previous = find_webhook(live, &name);
            let base = previous.unwrap_or(&template);
            entry["namespaceSelector"] = merge_selector(&base["namespaceSelector"], &members, previous.is_some());
            set_list(&mut entry, "matchConditions", merge_conditions(hook, &base["matchConditions"]));
            expected.insert(name, entry);
        }
        expected.insert(template_name, template);
    }
    let update = |webhook: &Value| match get_hook(webhook) {
        Some(_) => expected.remove(get_name(webhook)),
        None => Some(webhook.clone()),
    };
    let mut webhooks: Vec<Value> = live.iter().filter_map(update).collect();
    webhooks.extend(expected.into_values());
    webhooks
}

/// The namespaces that the webhooks in `live` guard.
pub fn list_guarded_namespaces(live: &[Value]) -> GuardedNamespaces {
    let mut guarded = GuardedNamespaces::new();
    for webhook in live.iter().filter(|webhook| !as_slice(&webhook["rules"]).is_empty()) {
        let term = as_slice(&webhook["namespaceSelector"]["matchExpressions"]).iter().find(|term| is_name_term(term));
        if let Some((hook, term)) = get_hook(webhook).zip(term) {
            guarded.extend(as_slice(&term["values"]).iter().filter_map(Value::as_str).map(|name| (hook, name.into())));
        }
    }
    guarded
}

/// The items of a JSON array, or none.
pub fn as_slice(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn get_name(webhook: &Value) -> &str {
    webhook["name"].as_str().unwrap_or_default()
}

fn get_template_name(hook: Hook) -> String {
    format!("{}.zonegate.io", hook.name())
}

/// The hook of which `webhook` is the template or an entry.
fn get_hook(webhook: &Value) -> Option<Hook> {
    Hook::ALL.into_iter().find(|hook| {
        let prefix = get_name(webhook).strip_suffix(&get_template_name(*hook));
        prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
    })
}

fn find_webhook<'a>(webhooks: &'a [Value], name: &str) -> Option<&'a Value> {
    webhooks.iter().find(|webhook| get_name(webhook) == name)
}

/// Removes the rules, selector term and match conditions that zonegate 0.1.0 wrote into the template itself.
fn remove_scope(hook: Hook, mut template: Value) -> Value {
    if as_slice(&template["rules"]).is_empty() {
        return template;
    }
    set_list(&mut template, "rules", Vec::new());
    let own_conditions = hook.build_match_conditions();
    let mut conditions = as_slice(&template["matchConditions"]).to_vec();
    conditions.retain(|condition| own_conditions.iter().all(|own| own["name"] != condition["name"]));
    set_list(&mut template, "matchConditions", conditions);
    let mut terms = as_slice(&template["namespaceSelector"]["matchExpressions"]).to_vec();
    if let Some(index) = terms.iter().position(is_name_term) {
        terms.remove(index);
        set_list(&mut template["namespaceSelector"], "matchExpressions", terms);
    }
    template
}

fn get_entry_limit(template: &Value) -> usize {
    let ca_bytes = template["clientConfig"]["caBundle"].as_str().map_or(0, |base64| base64.len() / 4 * 3);
    (MAX_CA_BYTES / ca_bytes.max(1)).clamp(1, MAX_ENTRIES)
}

/// One group for each namespace, or `entry_limit` shards if there are more namespaces than that.
fn group_namespaces<'a>(names: Vec<&'a str>, entry_limit: usize, paths: &Paths) -> BTreeMap<Namespaces, Vec<&'a str>> {
    let is_sharded = names.len() > entry_limit;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for name in names {
        let key = if is_sharded { paths.get_shard(name, entry_limit as u32) } else { Namespaces::One(name.into()) };
        groups.entry(key).or_default().push(name);
    }
    groups
}

/// Replaces the template's path from `/admit` on. What precedes that is a reverse proxy's prefix, and stays.
fn set_path(client_config: &mut Value, path: &str) {
    let (field, origin_segments) = match client_config.get("url") {
        Some(_) => (&mut client_config["url"], ["https:", "", "HOST"].len()),
        None => (&mut client_config["service"]["path"], 1),
    };
    let segments = field.as_str().unwrap_or_default().trim_end_matches('/').split('/').enumerate();
    let prefix = segments.take_while(|(index, segment)| *index < origin_segments || *segment != &ROOT[1..]);
    *field = json!(prefix.map(|(_, segment)| segment).collect::<Vec<_>>().join("/") + path);
}

/// Whether a selector term has the form of zonegate's own.
fn is_name_term(term: &Value) -> bool {
    term["key"] == NAME_LABEL && term["operator"] == "In"
}

/// `selector` with a term for `members`. If `is_entry`, the first term of that form is zonegate's, and is replaced.
fn merge_selector(selector: &Value, members: &[&str], is_entry: bool) -> Value {
    let own_term = json!({"key": NAME_LABEL, "operator": "In", "values": members});
    let mut terms = as_slice(&selector["matchExpressions"]).to_vec();
    if !terms.contains(&own_term) {
        match terms.iter().position(is_name_term).filter(|_| is_entry) {
            Some(index) => terms[index] = own_term,
            None => terms.insert(0, own_term),
        }
    }
    let mut selector = selector.clone();
    selector["matchExpressions"] = terms.into();
    selector
}

/// `conditions` with zonegate's own, which are known by name, set or appended.
fn merge_conditions(hook: Hook, conditions: &Value) -> Vec<Value> {
    let mut conditions = as_slice(conditions).to_vec();
    for own in hook.build_match_conditions() {
        match conditions.iter_mut().find(|condition| condition["name"] == own["name"]) {
            Some(condition) => *condition = own,
            None => conditions.push(own),
        }
    }
    conditions
}

/// Sets a list field, or removes it if `items` is empty.
fn set_list(object: &mut Value, field: &str, items: Vec<Value>) {
    if !items.is_empty() {
        object[field] = items.into();
    } else if let Some(object) = object.as_object_mut() {
        object.remove(field);
    }
}
