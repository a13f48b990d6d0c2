//! No body makes a reader panic, and whatever is read is forwarded as plain JSON that says what was pinned.
#![no_main]

use zonegate_fuzz::api::eviction::{Eviction, Pins, Query, Target};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for content_type in ["application/json", "application/yaml", "application/vnd.kubernetes.protobuf"] {
        let Ok(decoded) = Eviction::decode(content_type.as_bytes(), body) else { continue };
        let read = decoded.eviction;
        assert!(Query::parse(&Query::default().trial(Some(&read))).is_dry_run());

        let pins = Pins { uid: Some("uid"), resource_version: None, grant: Some("grant"), dry_run: read.is_dry_run() };
        let forwarded = read.pinned(pins);
        let again = Eviction::decode(b"application/json", &forwarded).unwrap();
        assert!(!again.unusual);
        let sent = again.eviction;
        assert_eq!((sent.uid(), sent.grant(), sent.is_dry_run()), (pins.uid, pins.grant, pins.dry_run));
        assert_eq!(sent.resource_version(), read.resource_version());
        assert_eq!(sent.pinned(pins), forwarded);

        let (target, query) = (Target { namespace: "ns".into(), name: "p".into() }, Query::default());
        assert!(read.check(&target, &query).is_err() || sent.check(&target, &query).is_ok());
    }
});
