//! A query is a dry run exactly when a plain model of Go's parser says so, and a rebuilt one exactly when intended.
#![no_main]

use zonegate_fuzz::{api::eviction::Query, unescape};

fn is_dry_run(query: &str) -> bool {
    query.split('&').filter(|pair| !pair.contains(';')).any(|pair| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        unescape(key.as_bytes()).is_some_and(|key| key == b"dryRun") && unescape(value.as_bytes()).is_some()
    })
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let query = Query::parse(text);
    assert_eq!(query.is_dry_run(), is_dry_run(text));
    for (rebuilt, dry_run) in [(query.trial(None), true), (query.pinned(true), true), (query.pinned(false), false)] {
        assert_eq!(is_dry_run(&rebuilt), dry_run);
        assert!(rebuilt.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#'));
    }
});
