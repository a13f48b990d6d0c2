//! zonegate's readers of eviction requests, built without the rest of it.

#[path = "../../../src/api"]
pub mod api {
    pub mod eviction;
    pub mod status;
}

/// Go's percent-decoding, written out: `None` at a bad escape.
pub fn unescape(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut decoded = Vec::new();
    while let [byte, rest @ ..] = text {
        text = rest;
        decoded.push(if *byte == b'%' {
            let ([high, low], rest) = text.split_first_chunk()?;
            text = rest;
            (char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?) as u8
        } else {
            *byte
        });
    }
    Some(decoded)
}
