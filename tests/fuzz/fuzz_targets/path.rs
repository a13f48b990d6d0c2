//! A path is an eviction exactly when a plain model of the apiserver's router says so.
#![no_main]

use zonegate_fuzz::{api::eviction::Target, unescape};

libfuzzer_sys::fuzz_target!(|path: &str| {
    let target = Target::of(&http::Method::POST, path);
    // Go answers a bad escape with 400, so either reading of it is safe.
    let Some(decoded) = unescape(path.as_bytes()) else { return };
    let decoded = String::from_utf8_lossy(&decoded);
    let expected = match decoded.trim_end_matches('/').split('/').collect::<Vec<_>>()[..] {
        ["", "api", "v1", "namespaces", namespace, "pods", name, "eviction"] => {
            Some(Target { namespace: namespace.into(), name: name.into() })
        }
        _ => None,
    };
    assert_eq!(target, expected);
});
