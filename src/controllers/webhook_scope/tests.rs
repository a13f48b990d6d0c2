use super::entries::{build_webhooks, list_guarded_namespaces};
use super::*;
use crate::webhook::paths::Namespaces;
use crate::webhook::registration::Hook;

fn make_paths() -> Paths {
    Paths::new(Some("0123456789abcdef"))
}

fn make_template(client_config: Value) -> Value {
    json!({"name": "evictions.zonegate.io", "clientConfig": client_config, "namespaceSelector": {}})
}

/// Evictions in the namespaces `team-0`, `team-1` and so on.
fn make_namespaces(count: usize) -> GuardedNamespaces {
    (0..count).map(|index| (Hook::Evictions, format!("team-{index}").into())).collect()
}

#[test]
fn entry_path_replaces_the_template_path_from_admit_on() {
    let path = make_paths().sign(Hook::Evictions, &Namespaces::One("team-0".into()));
    for (client_config, pointer, expected_prefix) in [
        (json!({"url": "https://gate:9443/admit"}), "/url", "https://gate:9443"),
        (json!({"url": "https://admit/admit/0123456789abcdef"}), "/url", "https://admit"),
        (json!({"url": "https://gate/prefix/admit/"}), "/url", "https://gate/prefix"),
        (json!({"service": {"path": "/admit/0123456789abcdef"}}), "/service/path", ""),
        (json!({"service": {}}), "/service/path", ""),
    ] {
        let webhooks = build_webhooks(&[make_template(client_config)], &make_namespaces(1), &make_paths());
        assert_eq!(webhooks[1]["clientConfig"].pointer(pointer), Some(&json!(format!("{expected_prefix}{path}"))));
    }
}

#[test]
fn entry_count_is_bounded_and_every_namespace_is_guarded() {
    for (namespace_count, ca_length, expected_entry_count) in [(64, 1600, 64), (2000, 1600, 64), (64, 64 << 10, 4)] {
        let template = make_template(json!({"url": "https://gate/admit", "caBundle": "A".repeat(ca_length)}));
        let namespaces = make_namespaces(namespace_count);
        let webhooks = build_webhooks(&[template], &namespaces, &make_paths());
        assert_eq!(webhooks.len() - 1, expected_entry_count);
        assert_eq!(list_guarded_namespaces(&webhooks), namespaces);
    }
}

#[test]
fn new_namespace_changes_only_its_own_shard() {
    let template = make_template(json!({"url": "https://gate/admit"}));
    let before = build_webhooks(&[template], &make_namespaces(2000), &make_paths());
    let after = build_webhooks(&before, &make_namespaces(2001), &make_paths());
    assert_eq!(after.iter().filter(|webhook| !before.contains(webhook)).count(), 1);
}

#[test]
fn reordered_and_foreign_webhooks_need_no_write() {
    let live = [make_template(json!({"url": "https://gate/admit"})), json!({"name": "my-evictions.zonegate.io"})];
    let mut webhooks = build_webhooks(&live, &make_namespaces(3), &make_paths());
    assert_eq!(webhooks[..2], live);
    webhooks.reverse();
    assert_eq!(build_webhooks(&webhooks, &make_namespaces(3), &make_paths()), webhooks);
}

#[test]
fn entries_are_removed_with_their_template() {
    let template = make_template(json!({"url": "https://gate/admit"}));
    let webhooks = build_webhooks(&[template], &make_namespaces(3), &make_paths());
    assert!(build_webhooks(&webhooks[1..], &make_namespaces(3), &make_paths()).is_empty());
}

#[test]
fn repeated_repairs_back_off_but_scope_changes_do_not() {
    let (mut backoff, start) = (RepairBackoff::default(), Instant::now());
    let mut write_times = Vec::new();
    for second in 0..200 {
        let now = start + Duration::from_secs(second);
        if !backoff.is_delayed(&make_namespaces(1), now) {
            backoff.record_write(&make_namespaces(1), now);
            write_times.push(second);
        }
        assert!(!backoff.is_delayed(&make_namespaces(2), now));
    }
    assert_eq!(write_times, [0, 1, 2, 4, 8, 16, 32, 64, 124, 184]);
}
