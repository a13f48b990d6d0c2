//! The fields of Kubernetes' protobuf messages that the view reads.
//!
//! Text is `Bytes`: it borrows from the reply, and the apiserver stores strings that are not UTF-8.

use std::borrow::Cow;

use bytes::Bytes;

pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// The value of `key` in a protobuf map.
pub fn lookup<'a>(map: &'a [Pair], key: &str) -> Option<&'a [u8]> {
    map.iter().find(|pair| pair.key == key).map(|pair| &*pair.value)
}

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = [$($wire:tt)*],)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($wire)*)] pub $field: $type,)*
        }
    )*};
}

messages! {
    /// `runtime.Unknown`, which follows the prefix `k8s\0`.
    Envelope {
        raw: Bytes = [bytes = "bytes", tag = "2"],
    }
    ListMeta {
        version: String = [string, tag = "2"],
        next: String = [string, tag = "3"],
    }
    WatchEvent {
        kind: String = [string, tag = "1"],
        object: RawExtension = [message, required, tag = "2"],
    }
    RawExtension {
        raw: Bytes = [bytes = "bytes", tag = "1"],
    }
    Status {
        message: String = [string, tag = "3"],
        code: i32 = [int32, tag = "6"],
    }
    /// Any object, read only as far as its key.
    Keyed {
        meta: Key = [message, required, tag = "1"],
    }
    Key {
        name: String = [string, tag = "1"],
        namespace: String = [string, tag = "3"],
        uid: String = [string, tag = "5"],
        version: String = [string, tag = "6"],
        generation: i64 = [int64, tag = "7"],
    }
    /// Any object, or a pod template, read only as far as its metadata.
    Object {
        meta: Meta = [message, required, tag = "1"],
    }
    Meta {
        name: Bytes = [bytes = "bytes", tag = "1"],
        namespace: Bytes = [bytes = "bytes", tag = "3"],
        uid: Bytes = [bytes = "bytes", tag = "5"],
        version: Bytes = [bytes = "bytes", tag = "6"],
        created: Time = [message, required, tag = "8"],
        deleted: Option<Time> = [message, optional, tag = "9"],
        grace_seconds: i64 = [int64, tag = "10"],
        labels: Vec<Pair> = [message, repeated, tag = "11"],
        annotations: Vec<Pair> = [message, repeated, tag = "12"],
        owners: Vec<OwnerReference> = [message, repeated, tag = "13"],
    }
    Time {
        seconds: i64 = [int64, tag = "1"],
    }
    Pair {
        key: Bytes = [bytes = "bytes", tag = "1"],
        value: Bytes = [bytes = "bytes", tag = "2"],
    }
    OwnerReference {
        kind: Bytes = [bytes = "bytes", tag = "1"],
        name: Bytes = [bytes = "bytes", tag = "3"],
        uid: Bytes = [bytes = "bytes", tag = "4"],
        api_version: Bytes = [bytes = "bytes", tag = "5"],
        controller: bool = [bool, tag = "6"],
    }
    Pod {
        meta: Meta = [message, required, tag = "1"],
        spec: PodSpec = [message, required, tag = "2"],
        status: PodStatus = [message, required, tag = "3"],
    }
    PodSpec {
        containers: Vec<Container> = [message, repeated, tag = "2"],
        node: Bytes = [bytes = "bytes", tag = "10"],
        init_containers: Vec<Container> = [message, repeated, tag = "20"],
    }
    /// What only a drain reads of a pod.
    DrainedPod {
        meta: Meta = [message, required, tag = "1"],
        spec: DrainedSpec = [message, required, tag = "2"],
    }
    DrainedSpec {
        volumes: Vec<Volume> = [message, repeated, tag = "1"],
        grace_seconds: i64 = [int64, tag = "4"],
    }
    Volume {
        source: VolumeSource = [message, required, tag = "2"],
    }
    VolumeSource {
        empty_dir: Option<Bytes> = [bytes = "bytes", optional, tag = "2"],
        claim: Option<Bytes> = [bytes = "bytes", optional, tag = "10"],
    }
    Container {
        name: Bytes = [bytes = "bytes", tag = "1"],
        image: Bytes = [bytes = "bytes", tag = "2"],
    }
    PodStatus {
        phase: Bytes = [bytes = "bytes", tag = "1"],
        conditions: Vec<Condition> = [message, repeated, tag = "2"],
        containers: Vec<ContainerStatus> = [message, repeated, tag = "8"],
        init_containers: Vec<ContainerStatus> = [message, repeated, tag = "10"],
    }
    Condition {
        kind: Bytes = [bytes = "bytes", tag = "1"],
        status: Bytes = [bytes = "bytes", tag = "2"],
        changed: Time = [message, required, tag = "4"],
    }
    ContainerStatus {
        name: Bytes = [bytes = "bytes", tag = "1"],
        state: ContainerState = [message, required, tag = "2"],
        restarts: i32 = [int32, tag = "5"],
        image: Bytes = [bytes = "bytes", tag = "6"],
        image_id: Bytes = [bytes = "bytes", tag = "7"],
    }
    ContainerState {
        running: Option<Running> = [message, optional, tag = "2"],
    }
    Running {
        started: Time = [message, required, tag = "1"],
    }
    /// A Node, read only as far as its cordon.
    CordonedNode {
        spec: NodeSpec = [message, required, tag = "2"],
    }
    NodeSpec {
        unschedulable: bool = [bool, tag = "4"],
    }
    Node {
        meta: Meta = [message, required, tag = "1"],
        status: NodeStatus = [message, required, tag = "3"],
    }
    NodeStatus {
        conditions: Vec<Condition> = [message, repeated, tag = "4"],
    }
    /// A Deployment, ReplicaSet, ReplicationController or StatefulSet.
    Replicated {
        meta: Meta = [message, required, tag = "1"],
        spec: ReplicatedSpec = [message, required, tag = "2"],
    }
    ReplicatedSpec {
        replicas: Option<i32> = [int32, optional, tag = "1"],
        template: Option<Object> = [message, optional, tag = "3"],
    }
    /// What a StatefulSet has besides.
    StatefulSet {
        spec: StatefulSetSpec = [message, required, tag = "2"],
    }
    StatefulSetSpec {
        ordinals: Ordinals = [message, required, tag = "11"],
    }
    Ordinals {
        start: i32 = [int32, tag = "1"],
    }
    DaemonSet {
        meta: Meta = [message, required, tag = "1"],
        spec: DaemonSetSpec = [message, required, tag = "2"],
        status: DaemonSetStatus = [message, required, tag = "3"],
    }
    DaemonSetSpec {
        template: Option<Object> = [message, optional, tag = "2"],
    }
    DaemonSetStatus {
        desired: i32 = [int32, tag = "3"],
    }
}

impl PodStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.containers.iter().chain(&self.init_containers)
    }
}
