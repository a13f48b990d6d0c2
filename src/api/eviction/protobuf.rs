//! Kubernetes' protobuf encoding: four magic bytes, then an envelope that names the type and holds the object.

use prost::Message;

use super::{Decoded, Eviction, Malformed, is_usual_type, unreadable};

pub(super) const MAGIC: &[u8] = b"k8s\0";

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    type_meta: TypeMeta,
    #[prost(bytes = "vec", tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "1")]
    api_version: String,
    #[prost(string, tag = "2")]
    kind: String,
}

pub(super) fn decode(body: &[u8]) -> Result<Decoded, Malformed> {
    let envelope = body.strip_prefix(MAGIC).ok_or_else(|| unreadable("it lacks the protobuf prefix"))?;
    let Envelope { type_meta, raw } = Envelope::decode(envelope).map_err(unreadable)?;
    Ok(Decoded {
        eviction: <Eviction as Message>::decode(raw.as_slice()).map_err(unreadable)?,
        unusual: !is_usual_type(&type_meta.api_version, &type_meta.kind),
    })
}
