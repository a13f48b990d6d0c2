use http::Method;
use serde_json::{Value, json};

use super::*;

const POD: &str = "/api/v1/namespaces/ns/pods/p";

fn target() -> Target<'static> {
    Target { namespace: "ns".into(), name: "p".into() }
}

fn with_options(options: &str) -> Decoded {
    Eviction::decode(b"", format!(r#"{{"metadata":{{"name":"p"}},"deleteOptions":{options}}}"#).as_bytes()).unwrap()
}

fn forwarded(eviction: &Eviction, pins: Pins) -> Value {
    serde_json::from_slice(&eviction.pinned(pins)).unwrap()
}

#[test]
fn a_path_is_decoded_once_and_never_cleaned() {
    for end in ["/eviction", "/eviction///", "/eviction%2F", "/%65viction", "%2feviction"] {
        assert_eq!(Target::of(&Method::POST, &format!("{POD}{end}")), Some(target()), "{end}");
    }
    for end in ["", "/eviction/x", "//eviction", "/./eviction", "/%2565viction", "/Eviction", "/proxy/../eviction"] {
        assert_eq!(Target::of(&Method::POST, &format!("{POD}{end}")), None, "{end}");
    }
    assert_eq!(Target::of(&Method::PUT, &format!("{POD}/eviction")), None);
}

#[test]
fn a_query_drops_the_pairs_that_go_drops() {
    for dry in ["dryRun=All", "a=%zz&dry%52un=%41ll", "x;y&dryRun=All"] {
        assert_eq!(Query::parse(dry).dry_run, ["All"], "{dry}");
    }
    for real in ["", "dryRun=All;x", "dryrun=All", "dryRun=All%", "x=dryRun%3DAll"] {
        assert!(!Query::parse(real).is_dry_run(), "{real}");
    }
}

#[test]
fn a_forwarded_query_holds_only_what_was_understood() {
    let query = Query::parse("fieldManager=a%26dryRun%3DAll&fieldManager=b&timeout=5s&other=1&dryRun=All;x");
    assert_eq!(query.pinned(false), "fieldManager=a%26dryRun%3DAll");
    assert_eq!(query.trial(None), "dryRun=All&fieldManager=a%26dryRun%3DAll&timeout=5s");
}

#[test]
fn repeated_keys_and_nulls_follow_go() {
    for (options, dry_run, unusual) in [
        (r#"{"dryRun":["All"]}"#, true, false),
        (r#"{"dry\u0052un":["All"]}"#, true, false),
        (r#"{"DryRun":["All"]}"#, false, true),
        (r#"{"dryRun":["All"],"dryRun":[]}"#, false, true),
        (r#"{"dryRun":["All"],"dryRun":null}"#, false, true),
        (r#"{"dryRun":["All"]},"deleteOptions":{}"#, true, true),
        (r#"{"dryRun":["All"]},"deleteOptions":null"#, false, true),
        (r#"null,"metadata":null"#, false, true),
    ] {
        let decoded = with_options(options);
        assert_eq!((decoded.eviction.is_dry_run(), decoded.unusual), (dry_run, unusual), "{options}");
        assert_eq!(decoded.eviction.check(&target(), &Query::default()), Ok(()), "{options}");
    }
}

#[test]
fn what_kubectl_sends_is_usual() {
    let body = br#"{"kind":"Eviction","apiVersion":"policy/v1",
        "metadata":{"name":"p","namespace":"ns","creationTimestamp":null},"deleteOptions":{}}"#;
    assert!(!Eviction::decode(b"application/json", body).unwrap().unusual);
}

#[test]
fn options_that_the_apiserver_rejects_after_charging_are_caught_first() {
    for options in [
        r#"{"propagationPolicy":"Sideways"}"#,
        r#"{"propagationPolicy":"Orphan","orphanDependents":false}"#,
        r#"{"dryRun":["Some"]}"#,
    ] {
        let checked = with_options(options).eviction.check(&target(), &Query::default());
        std::assert_matches!(checked, Err(Malformed::Option(_)), "{options}");
    }
}

#[test]
fn pinning_keeps_the_callers_fields_but_not_its_claim_to_a_grant() {
    let yaml = "metadata: {name: p, labels: {a: b}, annotations: {reason: r, zonegate.io/grant: forged}}\r\n\
        deleteOptions: {gracePeriodSeconds: 0, propagationPolicy: Orphan, preconditions: {resourceVersion: '7'}}\r\n";
    let eviction = Eviction::decode(b"application/yaml", yaml.as_bytes()).unwrap().eviction;
    let expected = json!({
        "kind": "Eviction", "apiVersion": "policy/v1",
        "metadata": {"name": "p", "labels": {"a": "b"}, "annotations": {"reason": "r", "zonegate.io/grant": "g"}},
        "deleteOptions": {
            "gracePeriodSeconds": 0, "propagationPolicy": "Orphan", "dryRun": ["All"],
            "preconditions": {"uid": "u", "resourceVersion": "7"},
        },
    });
    let pins = Pins { uid: Some("u"), resource_version: None, grant: Some("g"), dry_run: true };
    assert_eq!(forwarded(&eviction, pins), expected);
    assert_eq!(forwarded(&eviction, Pins::default())["metadata"]["annotations"], json!({"reason": "r"}));
}

#[test]
fn protobuf_is_read() {
    let body = b"k8s\0\x0a\x15\x0a\x09policy/v1\x12\x08Eviction\x12\x13\x0a\x03\x0a\x01p\x12\x0c\x08\x1e\x12\x03\x0a\x01u\x2a\x03All";
    let decoded = Eviction::decode(b"application/vnd.kubernetes.protobuf", body).unwrap();
    assert_eq!(decoded, with_options(r#"{"gracePeriodSeconds":30,"preconditions":{"uid":"u"},"dryRun":["All"]}"#));
}

#[test]
fn yaml_that_nests_or_expands_past_the_limits_is_refused() {
    let deep = format!("x: {}{}", "[".repeat(40), "]".repeat(40));
    let levels = (1..9).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    let wide = format!("a0: &a0 x\n{}", levels.collect::<String>());
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(50));
    for yaml in [deep, wide, long] {
        std::assert_matches!(Eviction::decode(b"application/yaml", yaml.as_bytes()), Err(Malformed::Body(_)));
    }
}
