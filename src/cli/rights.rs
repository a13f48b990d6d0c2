//! Names the rights that a command needs and the user lacks, all at once.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};

use super::{AT_ONCE, session::failure};
use crate::view::{
    objects::{NODES, PDBS, PODS, ZDBS},
    owners::KINDS,
};

#[derive(Clone, Copy)]
pub struct Right<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    /// Such as `pods` or `pods/eviction`.
    pub resource: &'a str,
    /// `None` is the whole cluster.
    pub namespace: Option<&'a str>,
}

/// These verbs on all that the view cannot do without.
pub fn to_view<'a>(verbs: &'a [&'a str], namespace: Option<&'a str>) -> Vec<Right<'a>> {
    let owners = KINDS.iter().map(|kind| kind.source).filter(|source| !source.optional);
    let sources = [PODS, PDBS, ZDBS].into_iter().chain(owners).map(|source| (source, namespace));
    let rights = sources.chain([(NODES, None)]).flat_map(|(source, namespace)| {
        verbs.iter().map(move |verb| Right { verb, group: source.group, resource: source.plural, namespace })
    });
    rights.collect()
}

impl Right<'_> {
    pub async fn is_held(self, client: &Client) -> Result<bool> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let attributes = ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: self.namespace.map(Into::into),
            ..<_>::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..<_>::default() };
        let review = SelfSubjectAccessReview { spec, ..<_>::default() };
        let review = Api::all(client.clone()).create(&PostParams::default(), &review).await.map_err(failure)?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}

/// Fails unless all of `rights` are held.
pub async fn require(client: &Client, rights: Vec<Right<'_>>) -> Result<()> {
    let ask = async |right: Right<'_>| right.is_held(client).await;
    let held: Vec<bool> = stream::iter(rights.iter().copied()).map(ask).buffered(AT_ONCE).try_collect().await?;
    let mut missing = BTreeMap::<_, Vec<_>>::new();
    for (right, _) in rights.iter().zip(held).filter(|(_, held)| !held) {
        missing.entry((right.namespace, right.resource, right.group)).or_default().push(right.verb);
    }
    if missing.is_empty() {
        return Ok(());
    }
    let lines = missing.iter().map(|((namespace, resource, group), verbs)| {
        let place = namespace.map_or("in the whole cluster".into(), |namespace| format!("in namespace {namespace}"));
        format!("\n  {} {} {place}", verbs.join(", "), [*resource, group].join(".").trim_end_matches('.'))
    });
    let hint = match missing.keys().all(|(_, resource, _)| *resource == NODES.plural) && rights.len() > 1 {
        true => "\nZones are read from nodes. `kubectl get zdb -o wide` shows what zonegate last counted.",
        false => "",
    };
    bail!("you lack rights that this command needs:{}{hint}", lines.collect::<String>())
}
