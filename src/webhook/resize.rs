//! Whether a change of a pod's resources makes the kubelet restart a container.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The `restartPolicy` of a `resizePolicy` entry under which a resize restarts the container.
pub const RESTART_CONTAINER: &str = "RestartContainer";

/// Quantities are compared as text, so the same amount in another unit counts as a change.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    requests: BTreeMap<String, String>,
    limits: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResizePolicy {
    resource_name: String,
    restart_policy: String,
}

/// One container's resources in one version of a pod.
pub struct ContainerResources<'a> {
    pub own: &'a Resources,
    /// The pod's `spec.resources`, whose limits apply where the container has none.
    pub pod_level: &'a Resources,
    pub policies: &'a [ResizePolicy],
}

impl ContainerResources<'_> {
    /// The resources whose change restarts the container.
    fn list_restarting_resources(&self) -> impl Iterator<Item = &str> {
        let restarting = self.policies.iter().filter(|policy| policy.restart_policy == RESTART_CONTAINER);
        restarting.map(|policy| policy.resource_name.as_str())
    }

    /// The request and the limit.
    fn get_amounts(&self, resource: &str) -> [Option<&String>; 2] {
        [self.own.requests.get(resource), self.own.limits.get(resource).or(self.pod_level.limits.get(resource))]
    }
}

/// Whether the update from `old` to `new` restarts the container. No update can change its policies.
pub fn restarts_container(old: &ContainerResources, new: &ContainerResources) -> bool {
    new.list_restarting_resources().any(|resource| old.get_amounts(resource) != new.get_amounts(resource))
}
