---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: zonedisruptionbudgets.zonecontrol.k8s.aws
spec:
  group: zonecontrol.k8s.aws
  names:
    kind: ZoneDisruptionBudget
    plural: zonedisruptionbudgets
    shortNames:
    - zdb
    singular: zonedisruptionbudget
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.maxUnavailable
      name: Max unavailable
      type: string
    - jsonPath: .status.disruptionsAllowed
      name: Allowed
      type: string
    - jsonPath: .status.conditions[?(@.type=="Healthy")].reason
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Healthy")].message
      name: Why
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Lets many pods be disrupted at once, provided that all of them are in one zone.
        properties:
          spec:
            description: Lets many pods be disrupted at once, provided that all of them are in one zone.
            properties:
              dryRun:
                description: Refuse nothing, and report what would have been refused.
                nullable: true
                type: boolean
              maxUnavailable:
                description: >-
                  How many pods of one zone may be down. A percentage is of the expected pods of
                  all zones, rounded up.
                nullable: true
                x-kubernetes-int-or-string: true
              protect:
                description: What needs a grant besides evictions. It takes the webhook.
                items:
                  enum:
                  - Delete
                  - InPlaceUpdate
                  type: string
                nullable: true
                type: array
              selector:
                description: >-
                  The pods that this budget covers. `{}` covers the whole namespace; leaving it
                  out covers nothing.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              settleTime:
                description: "How long other zones wait after a pod of a zone turns Ready, such as 2m. Default: not at all."
                nullable: true
                pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                type: string
              topologyKey:
                description: "The node label that names a pod's zone. Default: topology.kubernetes.io/zone."
                maxLength: 317
                minLength: 1
                nullable: true
                type: string
              turnTime:
                description: "How long a zone waits before the open zone must yield to it. Default: 5m."
                nullable: true
                pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                type: string
              unhealthyPodEvictionPolicy:
                description: >-
                  Whether a Running, unready pod may always go (the default), or waits while
                  another zone has a pod down.
                enum:
                - AlwaysAllow
                - IfHealthyBudget
                - null
                nullable: true
                type: string
              waivers:
                description: Pods and missing replicas that are not counted as down, for a time.
                items:
                  description: Stops counting one pod, or some missing replicas, as down.
                  properties:
                    missingReplicas:
                      description: How many absent or unscheduled replicas to overlook.
                      format: int32
                      minimum: 1.0
                      nullable: true
                      type: integer
                    pod:
                      description: The pod's name.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      type: string
                    reason:
                      description: Why this is safe.
                      maxLength: 256
                      minLength: 1
                      type: string
                    until:
                      description: When the waiver ends, such as 2030-01-31T12:00:00Z.
                      format: date-time
                      type: string
                  required:
                  - reason
                  - until
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of pod and missingReplicas
                    rule: has(self.pod) != has(self.missingReplicas)
                maxItems: 100
                nullable: true
                type: array
            type: object
          status:
            description: The counts for each zone, and the ledger's durable record.
            nullable: true
            properties:
              conditions:
                description: Valid, Healthy and DisruptionAllowed.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              currentHealthy:
                additionalProperties:
                  format: int32
                  type: integer
                description: Available pods, for each zone.
                type: object
              currentUnhealthy:
                additionalProperties:
                  format: int32
                  type: integer
                description: Pods that are down, for each zone.
                type: object
              desiredHealthy:
                additionalProperties:
                  format: int32
                  type: integer
                description: Pods that must stay available, for each zone.
                type: object
              disruptedPods:
                additionalProperties:
                  description: >-
                    Time is a wrapper around time.Time which supports correct marshaling to YAML
                    and JSON.  Wrappers are provided for many of the factory methods that the time
                    package offers.
                  format: date-time
                  type: string
                description: Pods that have a grant and are not yet terminating, with the time of the grant.
                type: object
              disruptionsAllowed:
                additionalProperties:
                  format: int32
                  type: integer
                description: How many more pods may go, for each zone.
                type: object
              expectedPods:
                additionalProperties:
                  format: int32
                  type: integer
                description: Pods that are available or down, for each zone.
                type: object
              format:
                description: >-
                  The version of this record's layout. A status without it was not written by
                  zonegate.
                format: int32
                nullable: true
                type: integer
              grants:
                description: Open grants, oldest first.
                items:
                  description: >-
                    Leave for one attempt to disrupt one pod. While it is open, it is one pod down
                    in its zone.
                  properties:
                    action:
                      enum:
                      - Evict
                      - Rollout
                      - Delete
                      - InPlaceUpdate
                      type: string
                    at:
                      description: MicroTime is version of Time with microsecond level precision.
                      format: date-time
                      type: string
                    by:
                      description: Who asked.
                      type: string
                    despiteWaiver:
                      description: >-
                        The end of a waiver that named the pod while it was available. That waiver does
                        not cover this grant.
                      format: date-time
                      nullable: true
                      type: string
                    free:
                      description: The pod was down already, or surplus, and took no allowance.
                      type: boolean
                    id:
                      description: Unique to the attempt.
                      type: string
                    owner:
                      description: The pod's top-level owner.
                      nullable: true
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        uid:
                          description: An object's `metadata.uid`.
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      - uid
                      type: object
                    ownerPods:
                      description: >-
                        How many pods the owner had, where its scale does not say when the pod has been
                        replaced.
                      format: int32
                      nullable: true
                      type: integer
                    pod:
                      type: string
                    restarts:
                      description: The pod's container restarts before an in-place update.
                      format: int64
                      nullable: true
                      type: integer
                    uid:
                      description: An object's `metadata.uid`.
                      type: string
                    wasDown:
                      description: "It is free, and its pod counted as down in its zone: it was neither surplus nor another pod's replacement."
                      type: boolean
                    zone:
                      description: The value of a node's topology label.
                      type: string
                  required:
                  - action
                  - at
                  - by
                  - id
                  - pod
                  - uid
                  - zone
                  type: object
                type: array
              issued:
                description: >-
                  How many grants have ever been recorded. A replica can tell from it that it
                  missed some.
                format: int64
                nullable: true
                type: integer
              missingPods:
                description: Pods that are down in no known zone. Any closes all zones.
                format: int32
                nullable: true
                type: integer
              observedGeneration:
                description: The generation of the spec that the counts were made for.
                format: int64
                nullable: true
                type: integer
              owners:
                description: >-
                  Owners of kinds that zonegate does not watch, so that one with no pods left is
                  still counted after a restart.
                items:
                  description: The controller of some pods.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    uid:
                      description: An object's `metadata.uid`.
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - name
                  - uid
                  type: object
                type: array
              turn:
                description: The zone that was last opened.
                nullable: true
                properties:
                  since:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    type: string
                  zone:
                    description: The value of a node's topology label.
                    type: string
                required:
                - since
                - zone
                type: object
              waiting:
                description: Zones that are waiting for their turn.
                items:
                  description: A zone that was refused because of another.
                  properties:
                    lastAsked:
                      description: MicroTime is version of Time with microsecond level precision.
                      format: date-time
                      type: string
                    since:
                      description: MicroTime is version of Time with microsecond level precision.
                      format: date-time
                      type: string
                    zone:
                      description: The value of a node's topology label.
                      type: string
                  required:
                  - lastAsked
                  - since
                  - zone
                  type: object
                type: array
              waivers:
                description: The waivers that are in force.
                items:
                  description: Stops counting one pod, or some missing replicas, as down.
                  properties:
                    missingReplicas:
                      description: How many absent or unscheduled replicas to overlook.
                      format: int32
                      minimum: 1.0
                      nullable: true
                      type: integer
                    pod:
                      description: The pod's name.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      type: string
                    reason:
                      description: Why this is safe.
                      maxLength: 256
                      minLength: 1
                      type: string
                    until:
                      description: When the waiver ends, such as 2030-01-31T12:00:00Z.
                      format: date-time
                      type: string
                  required:
                  - reason
                  - until
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of pod and missingReplicas
                    rule: has(self.pod) != has(self.missingReplicas)
                type: array
            type: object
        required:
        - spec
        title: ZoneDisruptionBudget
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: zoneawareupdates.zonecontrol.k8s.aws
spec:
  group: zonecontrol.k8s.aws
  names:
    kind: ZoneAwareUpdate
    plural: zoneawareupdates
    shortNames:
    - zau
    singular: zoneawareupdate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.statefulset
      name: StatefulSet
      type: string
    - jsonPath: .status.conditions[?(@.type=="Complete")].reason
      name: State
      type: string
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.batch.zone
      name: Zone
      type: string
    - jsonPath: .status.conditions[?(@.type=="Complete")].message
      name: Why
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Replaces a StatefulSet's pods in growing batches, one zone after another.
        properties:
          spec:
            description: Replaces a StatefulSet's pods in growing batches, one zone after another.
            properties:
              dryRun:
                description: Delete nothing, and report the batch that would go next.
                nullable: true
                type: boolean
              exponentialFactor:
                default: "2.0"
                description: "How batches grow from one pod: a quoted number, at least \"1\". With \"0\", every batch is the largest."
                type: string
              ignoreAlarm:
                description: Go on whatever the alarm and the query say.
                nullable: true
                type: boolean
              maxUnavailable:
                description: The largest batch. A percentage is of the replicas of all zones, rounded up.
                nullable: true
                x-kubernetes-int-or-string: true
              pauseRolloutAlarm:
                description: >-
                  The name of a CloudWatch alarm, composite or metric. The rollout pauses while
                  its state is ALARM.
                nullable: true
                type: string
              pauseRolloutQuery:
                description: >-
                  A PromQL query for the server that zonegate is configured with. The rollout
                  pauses while it returns anything.
                maxLength: 4096
                nullable: true
                type: string
              statefulset:
                description: >-
                  The name of a StatefulSet in this namespace. Its update strategy must be
                  OnDelete.
                nullable: true
                type: string
              statefulsetGroup:
                description: "The StatefulSet's API group. Default: apps."
                enum:
                - apps
                - apps.kruise.io
                - null
                nullable: true
                type: string
              topologyKey:
                description: "The node label that names a pod's zone. Default: topology.kubernetes.io/zone."
                maxLength: 317
                minLength: 1
                nullable: true
                type: string
            type: object
          status:
            description: How far the rollout has come, and the record that a successor resumes it from.
            nullable: true
            properties:
              batch:
                description: The last batch. It is written before its pods are deleted.
                nullable: true
                properties:
                  at:
                    description: When deletions were last sent for it.
                    format: date-time
                    type: string
                  pods:
                    items:
                      properties:
                        name:
                          type: string
                        uid:
                          description: An object's `metadata.uid`.
                          type: string
                      required:
                      - name
                      - uid
                      type: object
                    type: array
                  zone:
                    description: Absent for pods that were down and in no zone.
                    nullable: true
                    type: string
                required:
                - at
                - pods
                type: object
              conditions:
                description: Valid, and Complete, which says what the rollout is waiting for.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              currentRevision:
                description: The last revision that all pods had.
                nullable: true
                type: string
              deletedReplicas:
                description: How many pods the last batch deleted.
                format: int32
                nullable: true
                type: integer
              observedGeneration:
                description: The generation of the spec that this status is for.
                format: int64
                nullable: true
                type: integer
              oldReplicas:
                additionalProperties:
                  format: int32
                  type: integer
                description: Pods that are still to be replaced, for each zone.
                type: object
              pausedRollout:
                description: An alarm is firing or cannot be read.
                nullable: true
                type: boolean
              previousRevision:
                description: >-
                  The revision that all pods had before currentRevision. A return to either is a
                  rollback, which no alarm pauses.
                nullable: true
                type: string
              replicas:
                description: How many pods the StatefulSet should have.
                format: int32
                nullable: true
                type: integer
              updateRevision:
                description: The revision that is being rolled out.
                nullable: true
                type: string
              updateStep:
                description: How many batches this rollout has deleted. It returns to 0 at the end.
                format: int32
                nullable: true
                type: integer
              updatedReplicas:
                description: How many of them are at updateRevision.
                format: int32
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ZoneAwareUpdate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodehealthchecks.remediation.medik8s.io
spec:
  group: remediation.medik8s.io
  names:
    kind: NodeHealthCheck
    plural: nodehealthchecks
    shortNames:
    - nhc
    singular: nodehealthcheck
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.observedNodes
      name: Nodes
      type: integer
    - jsonPath: .status.healthyNodes
      name: Healthy
      type: integer
    - jsonPath: .status.reason
      name: Why
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Asks a remediator to repair the nodes that stay unhealthy.
        properties:
          spec:
            description: Asks a remediator to repair the nodes that stay unhealthy.
            properties:
              escalatingRemediations:
                description: Remedies to try one after another. Set this or remediationTemplate.
                items:
                  properties:
                    order:
                      description: Steps run from the lowest order to the highest.
                      format: int64
                      type: integer
                    remediationTemplate:
                      description: The template of this remedy. No two steps may have the same kind.
                      properties:
                        apiVersion:
                          description: The template's group and version.
                          type: string
                        fieldPath:
                          description: Ignored.
                          type: string
                        kind:
                          description: The template's kind. Without its suffix Template, it is the remediation's kind.
                          maxLength: 63
                          type: string
                        name:
                          description: The template's name.
                          type: string
                        namespace:
                          description: Where the template is, and where remediations are created.
                          type: string
                        resourceVersion:
                          description: Ignored.
                          type: string
                        uid:
                          description: Ignored.
                          type: string
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    timeout:
                      description: How long this remedy has before the next one starts. At least 1m.
                      maxLength: 64
                      pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: "'EscalatingRemediation Timeout must be at least one minute: found timeout ' + self"
                        rule: duration(self) >= duration('1m')
                  required:
                  - order
                  - remediationTemplate
                  - timeout
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - messageExpression: "'EscalatingRemediation Order must be unique: found duplicate order %s'.format([self.filter(a, has(a.order) && !self.exists_one(b, has(b.order) && b.order == a.order))[0].order])"
                  rule: "!self.exists(a, has(a.order) && !self.exists_one(b, has(b.order) && b.order == a.order))"
                - messageExpression: "'Using multiple templates of same kind is not supported currently: duplicate template kind: %s'.format([self.filter(a, has(a.remediationTemplate.kind) && !self.exists_one(b, has(b.remediationTemplate.kind) && b.remediationTemplate.kind == a.remediationTemplate.kind))[0].remediationTemplate.kind])"
                  rule: "!self.exists(a, has(a.remediationTemplate.kind) && !self.exists_one(b, has(b.remediationTemplate.kind) && b.remediationTemplate.kind == a.remediationTemplate.kind))"
              healthyDelay:
                description: |-
                  How long a node must stay healthy before its remediations are deleted. If negative, they stay until the node
                  has the annotation remediation.medik8s.io/manually-confirmed-healthy.
                nullable: true
                pattern: ^-?([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                type: string
              maxUnhealthy:
                description: |-
                  No repair starts or escalates while more of the selected nodes are not healthy. A percentage is rounded up.
                  If minHealthy is set too, both limits apply.
                nullable: false
                pattern: ^((100|[0-9]{1,2})%|[0-9]+)$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - messageExpression: "'MaxUnhealthy must not be negative: %d'.format([self])"
                  rule: type(self) != int || self >= 0
              minHealthy:
                description: |-
                  No repair starts or escalates while fewer of the selected nodes are healthy. A percentage is rounded up.
                  Without this and maxUnhealthy, it is 51%.
                nullable: false
                pattern: ^((100|[0-9]{1,2})%|[0-9]+)$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - messageExpression: "'MinHealthy must not be negative: %d'.format([self])"
                  rule: type(self) != int || self >= 0
              pauseRequests:
                description: >-
                  While this has an entry, nothing is started, escalated or cleaned up. Each
                  entry says who wants the pause.
                items:
                  type: string
                type: array
              remediationTemplate:
                description: The template of the one remedy. Set this or escalatingRemediations.
                nullable: true
                properties:
                  apiVersion:
                    description: The template's group and version.
                    type: string
                  fieldPath:
                    description: Ignored.
                    type: string
                  kind:
                    description: The template's kind. Without its suffix Template, it is the remediation's kind.
                    maxLength: 63
                    type: string
                  name:
                    description: The template's name.
                    type: string
                  namespace:
                    description: Where the template is, and where remediations are created.
                    type: string
                  resourceVersion:
                    description: Ignored.
                    type: string
                  uid:
                    description: Ignored.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              selector:
                description: The nodes to check.
                properties:
                  matchExpressions:
                    description: Requirements that a node's labels must meet.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          type: string
                        values:
                          description: For In and NotIn.
                          items:
                            maxLength: 63
                            type: string
                            x-kubernetes-validations:
                            - message: "Invalid selector: not a valid label value"
                              rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: "Invalid selector: not a valid label key"
                        rule: >-
                          self.key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                      - message: "Invalid selector: the operator must be In, NotIn, Exists or DoesNotExist"
                        rule: self.operator in ['In', 'NotIn', 'Exists', 'DoesNotExist']
                      - message: "Invalid selector: In and NotIn need values, and other operators take none"
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: "Invalid selector: not a valid label value"
                        rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')
                    description: Labels that a node must have.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: "Invalid selector: not a valid label key"
                      rule: >-
                        self.all(k,
                        k.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              stormCooldownDuration:
                description: >-
                  After too few nodes were healthy, how long enough of them must stay healthy
                  before repairs resume.
                nullable: true
                pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                type: string
              unhealthyConditions:
                default:
                - duration: 300s
                  status: "False"
                  type: Ready
                - duration: 300s
                  status: Unknown
                  type: Ready
                description: >-
                  A node is unhealthy once it has had any one of these conditions for that one's
                  duration.
                items:
                  properties:
                    duration:
                      description: How long the condition must last, such as 300s or 1.5h.
                      pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                      type: string
                    status:
                      description: The status that is unhealthy, such as "False".
                      minLength: 1
                      type: string
                    type:
                      description: The type of a node condition, such as Ready.
                      minLength: 1
                      type: string
                  required:
                  - duration
                  - status
                  - type
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                - status
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: Selector is mandatory
              rule: >-
                has(self.selector) && (has(self.selector.matchLabels) &&
                size(self.selector.matchLabels) > 0 || has(self.selector.matchExpressions) &&
                size(self.selector.matchExpressions) > 0)
            - message: Either RemediationTemplate or at least one EscalatingRemediations must be set
              rule: >-
                has(self.remediationTemplate) || has(self.escalatingRemediations) &&
                size(self.escalatingRemediations) > 0
            - message: RemediationTemplate and EscalatingRemediations usage is mutual exclusive
              rule: "!has(self.remediationTemplate) || !has(self.escalatingRemediations) || size(self.escalatingRemediations) == 0"
          status:
            description: What the check sees, and the durable record of its repairs.
            nullable: true
            properties:
              conditions:
                description: Disabled, StormActive and StormCooldownActive.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              healthyNodes:
                description: The selected nodes that have no unhealthy condition and no remediation.
                format: int64
                nullable: true
                type: integer
              inFlightRemediations:
                additionalProperties:
                  description: >-
                    Time is a wrapper around time.Time which supports correct marshaling to YAML
                    and JSON.  Wrappers are provided for many of the factory methods that the time
                    package offers.
                  format: date-time
                  type: string
                description: The nodes under repair, with the time that each repair began.
                type: object
              lastUpdateTime:
                description: When this status last changed.
                format: date-time
                nullable: true
                type: string
              observedNodes:
                description: The nodes selected. 0 while the check is disabled or paused.
                format: int64
                nullable: true
                type: integer
              phase:
                description: Disabled, Paused, Remediating or Enabled.
                nullable: true
                type: string
              reason:
                description: Why the check is in that phase.
                nullable: true
                type: string
              unhealthyNodes:
                description: The nodes that are unhealthy, or whose remediations still exist.
                items:
                  properties:
                    conditionsHealthyTimestamp:
                      description: When the node recovered. It stays listed until its remediations are gone.
                      format: date-time
                      nullable: true
                      type: string
                    healthyDelayed:
                      description: True while healthyDelay keeps the remediations of a node that has recovered.
                      nullable: true
                      type: boolean
                    name:
                      description: The node's name.
                      type: string
                    remediations:
                      description: The remedies tried so far.
                      items:
                        properties:
                          resource:
                            description: The object that the remediator acts on.
                            properties:
                              apiVersion:
                                description: API version of the referent.
                                type: string
                              fieldPath:
                                description: "If referring to a piece of an object instead of an entire object, this string should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2]. For example, if the object reference is to a container within a pod, this would take on a value like: \"spec.containers{name}\" (where \"name\" refers to the name of the container that triggered the event) or if no container name is specified \"spec.containers[2]\" (container with index 2 in this pod). This syntax is chosen only to have some well-defined way of referencing a part of an object."
                                type: string
                              kind:
                                description: "Kind of the referent. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds"
                                type: string
                              name:
                                description: "Name of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                type: string
                              namespace:
                                description: "Namespace of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/"
                                type: string
                              resourceVersion:
                                description: "Specific resourceVersion to which this reference is made, if any. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency"
                                type: string
                              uid:
                                description: "UID of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids"
                                type: string
                            type: object
                            x-kubernetes-map-type: atomic
                          started:
                            description: When that object was created.
                            format: date-time
                            type: string
                          templateName:
                            description: >-
                              The template that the object was made from, where medik8s's operator recorded
                              it.
                            nullable: true
                            type: string
                          timedOut:
                            description: When this remedy was given up.
                            format: date-time
                            nullable: true
                            type: string
                        required:
                        - resource
                        - started
                        type: object
                      type: array
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        title: NodeHealthCheck
        type: object
        x-kubernetes-validations:
        - message: selector update prohibited due to running remediation
          rule: "!(has(oldSelf.status) && (has(oldSelf.status.unhealthyNodes) && size(oldSelf.status.unhealthyNodes) > 0 || has(oldSelf.status.inFlightRemediations) && size(oldSelf.status.inFlightRemediations) > 0)) || (has(self.spec.selector) ? has(oldSelf.spec.selector) && self.spec.selector == oldSelf.spec.selector : !has(oldSelf.spec.selector))"
        - message: remediation template update prohibited due to running remediation
          rule: "!(has(oldSelf.status) && (has(oldSelf.status.unhealthyNodes) && size(oldSelf.status.unhealthyNodes) > 0 || has(oldSelf.status.inFlightRemediations) && size(oldSelf.status.inFlightRemediations) > 0)) || (has(self.spec.remediationTemplate) ? has(oldSelf.spec.remediationTemplate) && self.spec.remediationTemplate == oldSelf.spec.remediationTemplate : !has(oldSelf.spec.remediationTemplate))"
        - message: escalating remediations update prohibited due to running remediation
          rule: "!(has(oldSelf.status) && (has(oldSelf.status.unhealthyNodes) && size(oldSelf.status.unhealthyNodes) > 0 || has(oldSelf.status.inFlightRemediations) && size(oldSelf.status.inFlightRemediations) > 0)) || (has(self.spec.escalatingRemediations) ? has(oldSelf.spec.escalatingRemediations) && self.spec.escalatingRemediations == oldSelf.spec.escalatingRemediations : !has(oldSelf.spec.escalatingRemediations))"
    served: true
    storage: true
    subresources:
      status: {}
