//! Reads a consistent list, page by page.
//!
//! A protobuf page is never held whole: each object is passed on as it arrives. The token for the next page comes
//! first in it, so the apiserver prepares that page while this one is read.

use bytes::{Bytes, BytesMut};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{Client, client::Body};
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use super::{
    proto,
    wire::{self, Cause, Format},
};

const PAGE_SIZE: &str = "500";

/// Passes each object to `each`, and returns the list's version.
pub(super) async fn read(
    client: &Client,
    format: Format,
    path: &str,
    selector: &str,
    mut each: impl FnMut(Bytes) -> Result<(), Cause>,
) -> Result<String, Cause> {
    let request = |next: &str| {
        let uri = wire::with_query(path, &[("limit", PAGE_SIZE), ("labelSelector", selector), ("continue", next)]);
        let client = client.clone();
        AbortOnDropHandle::new(tokio::spawn(async move { wire::open(&client, format, &uri).await }))
    };
    let (mut pending, mut version) = (Some(request("")), None);
    while let Some(page) = pending.take() {
        let take = |part| match part {
            Part::Object(object) => each(object),
            Part::Meta(meta) => {
                pending = (!meta.next.is_empty()).then(|| request(&meta.next));
                version = Some(meta.version);
                Ok(())
            }
        };
        wire::in_time(async {
            let body = page.await.map_err(|error| Cause::Transport(error.to_string()))??;
            match format {
                Format::Json => json_page(body.collect_bytes().await?, take),
                Format::Protobuf | Format::MetadataList => Fields::new(body).page(take).await,
            }
        })
        .await?;
    }
    version.ok_or(Cause::Undecodable)
}

#[derive(Debug, PartialEq)]
enum Part {
    Meta(proto::ListMeta),
    Object(Bytes),
}

fn json_page(page: Bytes, mut take: impl FnMut(Part) -> Result<(), Cause>) -> Result<(), Cause> {
    #[derive(Deserialize)]
    struct List<'a> {
        metadata: ListMeta,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    let List { metadata, items } = serde_json::from_slice(&page).map_err(|_| Cause::Undecodable)?;
    let version = metadata.resource_version.ok_or(Cause::Undecodable)?;
    take(Part::Meta(proto::ListMeta { version, next: metadata.continue_.unwrap_or_default() }))?;
    items.into_iter().flatten().try_for_each(|item| take(Part::Object(page.slice_ref(item.get().as_bytes()))))
}

/// A stream of length-delimited protobuf fields, which is all that an envelope and a list consist of.
struct Fields {
    body: Body,
    buffer: BytesMut,
    position: usize,
}

/// The keys of the length-delimited fields 1 and 2.
const LIST_META: u8 = 1 << 3 | 2;
const LIST_ITEM: u8 = 2 << 3 | 2;
const ENVELOPE_RAW: u8 = 2 << 3 | 2;

impl Fields {
    fn new(body: Body) -> Self {
        Self { body, buffer: BytesMut::new(), position: 0 }
    }

    async fn page(mut self, mut take: impl FnMut(Part) -> Result<(), Cause>) -> Result<(), Cause> {
        if self.next(wire::MAGIC.len()).await? != wire::MAGIC {
            return Err(Cause::Undecodable);
        }
        let end = loop {
            match self.header().await? {
                (ENVELOPE_RAW, length) => break self.position.saturating_add(length),
                (_, length) => drop(self.next(length).await?),
            }
        };
        while self.position < end {
            let (key, length) = self.header().await?;
            let value = self.next(length).await?;
            match key {
                LIST_META => take(Part::Meta(Message::decode(value).map_err(|_| Cause::Undecodable)?))?,
                LIST_ITEM => take(Part::Object(value))?,
                _ => {}
            }
        }
        // A connection is used again only if its reply was read to the end.
        while wire::fill(&mut self.body, &mut self.buffer).await? {}
        Ok(())
    }

    /// The next field's key, and the length of its value.
    async fn header(&mut self) -> Result<(u8, usize), Cause> {
        loop {
            if let Some((&key, mut rest)) = self.buffer.split_first()
                && let Ok(length) = prost::decode_length_delimiter(&mut rest)
            {
                self.next(self.buffer.len() - rest.len()).await?;
                return Ok((key, length));
            }
            self.fill().await?;
        }
    }

    async fn next(&mut self, length: usize) -> Result<Bytes, Cause> {
        while self.buffer.len() < length {
            self.fill().await?;
        }
        self.position += length;
        Ok(self.buffer.split_to(length).freeze())
    }

    async fn fill(&mut self) -> Result<(), Cause> {
        wire::fill(&mut self.body, &mut self.buffer).await?.ok_or(Cause::Undecodable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A page of which `split` bytes are there at first, and the rest up to `end` come later.
    async fn parts(page: &[u8], split: usize, end: usize) -> Result<Vec<Part>, Cause> {
        let fields = Fields { buffer: page[..split].into(), ..Fields::new(page[split..end].to_vec().into()) };
        let mut parts = Vec::new();
        let take = |part| {
            parts.push(part);
            Ok(())
        };
        fields.page(take).await.map(|()| parts)
    }

    #[tokio::test]
    async fn a_page_is_read_wherever_it_is_split_and_refused_wherever_it_is_cut() {
        let field = |tag, value: &[u8]| {
            let mut field = Vec::new();
            prost::encoding::bytes::encode(tag, &value.to_vec(), &mut field);
            field
        };
        let (meta, big) = (proto::ListMeta { version: "7".into(), next: "more".into() }, vec![b'x'; 200]);
        let list = [field(1, &meta.encode_to_vec()), field(2, &big), field(2, b"small")].concat();
        let page = [wire::MAGIC.to_vec(), field(1, b"type"), field(2, &list)].concat();
        let expected = [Part::Meta(meta), Part::Object(big.into()), Part::Object("small".into())];
        for at in 0..page.len() {
            assert_eq!(parts(&page, at, page.len()).await.unwrap(), expected, "split at {at}");
            assert!(parts(&page, 0, at).await.is_err(), "cut at {at}");
        }
    }
}
