---
# Source: zonegate/templates/network.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  namespace: "zonegate"
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: zonegate
      app.kubernetes.io/instance: "zonegate"
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: proxy, protocol: TCP}]
    - ports: [{port: webhook, protocol: TCP}]
    - ports: [{port: admin, protocol: TCP}]
---
# Source: zonegate/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  namespace: "zonegate"
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: zonegate
      app.kubernetes.io/instance: "zonegate"
---
# Source: zonegate/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "zonegate"
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
---
# Source: zonegate/templates/trust.yaml
apiVersion: v1
kind: Secret
metadata:
  namespace: "zonegate"
  name: zonegate-webhook
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
data:
  secret: cmVwbGFjZWRieW1ha2VrZXlz
---
# Source: zonegate/templates/deployment.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: "zonegate"
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
data:
  zonegate.yaml: |
    admin-listen: "[::]:8080"
    controllers: ["zdb","zau"]
    lease-name: "zonegate"
    listen: "[::]:8443"
    log-format: "json"
    shutdown-delay: "5s"
    tls-cert: "/etc/zonegate/tls/tls.crt"
    tls-key: "/etc/zonegate/tls/tls.key"
    webhook-configuration: "zonegate"
    webhook-listen: "[::]:9443"
    webhook-secret-file: "/etc/zonegate/webhook/secret"
---
# Source: zonegate/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
        description: Lets many pods be disrupted at once, provided that all of them
          are in one zone.
        properties:
          spec:
            description: Lets many pods be disrupted at once, provided that all of
              them are in one zone.
            properties:
              dryRun:
                description: Refuse nothing, and report what would have been refused.
                nullable: true
                type: boolean
              maxUnavailable:
                description: How many pods of one zone may be down. A percentage is
                  of the expected pods of all zones, rounded up.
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
                description: The pods that this budget covers. `{}` covers the whole
                  namespace; leaving it out covers nothing.
                nullable: true
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: A label selector requirement is a selector that
                        contains values, a key, and an operator that relates the key
                        and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: operator represents a key's relationship to
                            a set of values. Valid operators are In, NotIn, Exists
                            and DoesNotExist.
                          type: string
                        values:
                          description: values is an array of string values. If the
                            operator is In or NotIn, the values array must be non-empty.
                            If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic
                            merge patch.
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
                    description: matchLabels is a map of {key,value} pairs. A single
                      {key,value} in the matchLabels map is equivalent to an element
                      of matchExpressions, whose key field is "key", the operator
                      is "In", and the values array contains only "value". The requirements
                      are ANDed.
                    type: object
                type: object
              settleTime:
                description: 'How long other zones wait after a pod of a zone turns
                  Ready, such as 2m. Default: not at all.'
                nullable: true
                pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                type: string
              topologyKey:
                description: 'The node label that names a pod''s zone. Default: topology.kubernetes.io/zone.'
                maxLength: 317
                minLength: 1
                nullable: true
                type: string
              turnTime:
                description: 'How long a zone waits before the open zone must yield
                  to it. Default: 5m.'
                nullable: true
                pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                type: string
              unhealthyPodEvictionPolicy:
                description: Whether a Running, unready pod may always go (the default),
                  or waits while another zone has a pod down.
                enum:
                - AlwaysAllow
                - IfHealthyBudget
                - null
                nullable: true
                type: string
              waivers:
                description: Pods and missing replicas that are not counted as down,
                  for a time.
                items:
                  description: Stops counting one pod, or some missing replicas, as
                    down.
                  properties:
                    missingReplicas:
                      description: How many absent or unscheduled replicas to overlook.
                      format: int32
                      minimum: 1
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
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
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
                  description: Time is a wrapper around time.Time which supports correct
                    marshaling to YAML and JSON.  Wrappers are provided for many of
                    the factory methods that the time package offers.
                  format: date-time
                  type: string
                description: Pods that have a grant and are not yet terminating, with
                  the time of the grant.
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
                description: The version of this record's layout. A status without
                  it was not written by zonegate.
                format: int32
                nullable: true
                type: integer
              grants:
                description: Open grants, oldest first.
                items:
                  description: Leave for one attempt to disrupt one pod. While it
                    is open, it is one pod down in its zone.
                  properties:
                    action:
                      enum:
                      - Evict
                      - Rollout
                      - Delete
                      - InPlaceUpdate
                      type: string
                    at:
                      description: MicroTime is version of Time with microsecond level
                        precision.
                      format: date-time
                      type: string
                    by:
                      description: Who asked.
                      type: string
                    despiteWaiver:
                      description: The end of a waiver that named the pod while it
                        was available. That waiver does not cover this grant.
                      format: date-time
                      nullable: true
                      type: string
                    free:
                      description: The pod was down already, or surplus, and took
                        no allowance.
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
                      description: How many pods the owner had, where its scale does
                        not say when the pod has been replaced.
                      format: int32
                      nullable: true
                      type: integer
                    pod:
                      type: string
                    restarts:
                      description: The pod's container restarts before an in-place
                        update.
                      format: int64
                      nullable: true
                      type: integer
                    uid:
                      description: An object's `metadata.uid`.
                      type: string
                    wasDown:
                      description: 'It is free, and its pod counted as down in its
                        zone: it was neither surplus nor another pod''s replacement.'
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
                description: How many grants have ever been recorded. A replica can
                  tell from it that it missed some.
                format: int64
                nullable: true
                type: integer
              missingPods:
                description: Pods that are down in no known zone. Any closes all zones.
                format: int32
                nullable: true
                type: integer
              observedGeneration:
                description: The generation of the spec that the counts were made
                  for.
                format: int64
                nullable: true
                type: integer
              owners:
                description: Owners of kinds that zonegate does not watch, so that
                  one with no pods left is still counted after a restart.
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
                    description: MicroTime is version of Time with microsecond level
                      precision.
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
                      description: MicroTime is version of Time with microsecond level
                        precision.
                      format: date-time
                      type: string
                    since:
                      description: MicroTime is version of Time with microsecond level
                        precision.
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
                  description: Stops counting one pod, or some missing replicas, as
                    down.
                  properties:
                    missingReplicas:
                      description: How many absent or unscheduled replicas to overlook.
                      format: int32
                      minimum: 1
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
# Source: zonegate/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
        description: Replaces a StatefulSet's pods in growing batches, one zone after
          another.
        properties:
          spec:
            description: Replaces a StatefulSet's pods in growing batches, one zone
              after another.
            properties:
              dryRun:
                description: Delete nothing, and report the batch that would go next.
                nullable: true
                type: boolean
              exponentialFactor:
                default: "2.0"
                description: 'How batches grow from one pod: a quoted number, at least
                  "1". With "0", every batch is the largest.'
                type: string
              ignoreAlarm:
                description: Go on whatever the alarm and the query say.
                nullable: true
                type: boolean
              maxUnavailable:
                description: The largest batch. A percentage is of the replicas of
                  all zones, rounded up.
                nullable: true
                x-kubernetes-int-or-string: true
              pauseRolloutAlarm:
                description: The name of a CloudWatch alarm, composite or metric.
                  The rollout pauses while its state is ALARM.
                nullable: true
                type: string
              pauseRolloutQuery:
                description: A PromQL query for the server that zonegate is configured
                  with. The rollout pauses while it returns anything.
                maxLength: 4096
                nullable: true
                type: string
              statefulset:
                description: The name of a StatefulSet in this namespace. Its update
                  strategy must be OnDelete.
                nullable: true
                type: string
              statefulsetGroup:
                description: 'The StatefulSet''s API group. Default: apps.'
                enum:
                - apps
                - apps.kruise.io
                - null
                nullable: true
                type: string
              topologyKey:
                description: 'The node label that names a pod''s zone. Default: topology.kubernetes.io/zone.'
                maxLength: 317
                minLength: 1
                nullable: true
                type: string
            type: object
          status:
            description: How far the rollout has come, and the record that a successor
              resumes it from.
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
                description: Valid, and Complete, which says what the rollout is waiting
                  for.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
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
                description: The revision that all pods had before currentRevision.
                  A return to either is a rollback, which no alarm pauses.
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
                description: How many batches this rollout has deleted. It returns
                  to 0 at the end.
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
# Source: zonegate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
rules:
  # Counting pods.
  - apiGroups: [""]
    resources: [pods, nodes, replicationcontrollers]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [statefulsets, deployments, replicasets, daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [apps.kruise.io]
    resources: [statefulsets, clonesets, daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [apps.kruise.io]
    resources: [broadcastjobs]
    verbs: [get]
  - apiGroups: [remediation.medik8s.io]
    resources: [nodehealthchecks]
    verbs: [get, list, watch]
  # Reading budgets, and recording grants.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [zonecontrol.k8s.aws]
    resources: [zonedisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [zonecontrol.k8s.aws]
    resources: [zonedisruptionbudgets/status]
    verbs: [update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Pointing its own webhook at the namespaces that hold a budget.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [zonegate]
    verbs: [list, watch, patch]
  # Rollouts.
  - apiGroups: [zonecontrol.k8s.aws]
    resources: [zoneawareupdates]
    verbs: [get, list, watch]
  - apiGroups: [zonecontrol.k8s.aws]
    resources: [zoneawareupdates/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [apps, apps.kruise.io]
    resources: [statefulsets/status]
    verbs: [patch]
---
# Source: zonegate/templates/rbac.yaml
# Whoever may edit a namespace's PodDisruptionBudgets may edit these too. Status stays zonegate's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: zonegate-edit
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [zonecontrol.k8s.aws]
    resources: [zonedisruptionbudgets, zoneawareupdates]
    verbs: [create, update, patch, delete, deletecollection]
---
# Source: zonegate/templates/rbac.yaml
# Whoever may view a namespace's PodDisruptionBudgets may view these too. Status stays zonegate's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: zonegate-view
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [zonecontrol.k8s.aws]
    resources: [zonedisruptionbudgets, zoneawareupdates]
    verbs: [get, list, watch]
---
# Source: zonegate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonegate}
subjects:
  - kind: ServiceAccount
    namespace: "zonegate"
    name: zonegate
---
# Source: zonegate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "zonegate"
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [zonegate]
    verbs: [get, update]
---
# Source: zonegate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "zonegate"
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: zonegate}
subjects:
  - kind: ServiceAccount
    namespace: "zonegate"
    name: zonegate
---
# Source: zonegate/templates/network.yaml
apiVersion: v1
kind: Service
metadata:
  namespace: "zonegate"
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  type: ClusterIP
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
  ports:
    - {name: proxy, port: 443, targetPort: proxy}
---
# Source: zonegate/templates/network.yaml
# Apart from the proxy's Service, which may face the outside. It lists unready replicas too, for scraping.
# It has the cluster's primary IP family only: with both, Prometheus would scrape each replica twice.
apiVersion: v1
kind: Service
metadata:
  namespace: "zonegate"
  name: zonegate-metrics
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
  ports:
    - {name: admin, port: 8080, targetPort: admin}
---
# Source: zonegate/templates/network.yaml
apiVersion: v1
kind: Service
metadata:
  namespace: "zonegate"
  name: zonegate-webhook
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# Source: zonegate/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: "zonegate"
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: zonegate
      app.kubernetes.io/instance: "zonegate"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: zonegate
        app.kubernetes.io/name: zonegate
      annotations:
        checksum/config: 7c2a216a6cf5f6c7b58aaa281e681be2fc5abc1002e58992dd7c66ab8fc3e376
    spec:
      serviceAccountName: zonegate
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: zonegate
              app.kubernetes.io/instance: "zonegate"
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: zonegate
              app.kubernetes.io/instance: "zonegate"
      containers:
        - name: zonegate
          image: "zonegate:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [serve, --config, /etc/zonegate/config/zonegate.yaml]
          ports:
            - {name: proxy, containerPort: 8443}
            - {name: admin, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
          startupProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/zonegate/config, readOnly: true}
            - {name: tls, mountPath: /etc/zonegate/tls, readOnly: true}
            - {name: webhook, mountPath: /etc/zonegate/webhook, readOnly: true}
      volumes:
        - name: config
          configMap: {name: zonegate}
        - name: tls
          secret: {secretName: "zonegate-tls"}
        - name: webhook
          secret: {secretName: "zonegate-webhook"}
---
# Source: zonegate/templates/trust.yaml
# The pod webhooks are templates without rules. zonegate adds a copy of each for every namespace that needs it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  labels:
    app.kubernetes.io/instance: zonegate
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/version: 0.1.0
  name: zonegate
webhooks:
  - name: evictions.zonegate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 15
    clientConfig:
      caBundle: dW5zZXQ=
      service:
        namespace: "zonegate"
        name: zonegate-webhook
        path: /admit
  - name: deletes.zonegate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 15
    clientConfig:
      caBundle: dW5zZXQ=
      service:
        namespace: "zonegate"
        name: zonegate-webhook
        path: /admit
  - name: updates.zonegate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 15
    clientConfig:
      caBundle: dW5zZXQ=
      service:
        namespace: "zonegate"
        name: zonegate-webhook
        path: /admit
---
# Source: zonegate/templates/flow-schema.yaml
# Without this, zonegate queues with every ServiceAccount in workload-low, and evictions wait for its reads and writes.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: "workload-high"}
  # One namespace's evictions then delay neither another's nor the cluster-wide watches.
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects: [{"kind":"ServiceAccount","serviceAccount":{"name":"zonegate","namespace":"zonegate"}}]
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
---
# Source: zonegate/templates/flow-schema.yaml
# The Lease is renewed at the same level as those of Kubernetes' own controllers.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: zonegate-leader-election
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  matchingPrecedence: 999
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: [{"kind":"ServiceAccount","serviceAccount":{"name":"zonegate","namespace":"zonegate"}}]
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: ["zonegate"]
---
# Source: zonegate/templates/webhook-limits.yaml
# RBAC cannot limit which fields are patched, and a webhook sees whatever it is pointed at, Secrets included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [validatingwebhookconfigurations]
        resourceNames: [zonegate]
  matchConditions:
    - name: by-zonegate
      expression: request.userInfo.username == 'system:serviceaccount:zonegate:zonegate'
  variables:
    - name: endpoints
      expression: >-
        oldObject.webhooks
          .filter(old, old.name in ['evictions.zonegate.io', 'deletes.zonegate.io', 'updates.zonegate.io'])
          .map(old, old.clientConfig)
    # The webhooks that see anything but pods.
    - name: beyondPods
      expression: >-
        object.webhooks.filter(new, !new.?rules.orValue([]).all(rule, rule.apiGroups == [''] &&
          rule.resources.all(resource, resource in ['pods', 'pods/eviction', 'pods/status', 'pods/resize'])))
    # The webhooks that differ from every template in their CA, host or Service, or whose path is outside /admit.
    - name: elsewhere
      expression: >-
        object.webhooks.filter(new, !variables.endpoints.exists(endpoint,
          new.clientConfig.?caBundle == endpoint.?caBundle && (has(endpoint.url)
            ? has(new.clientConfig.url) && new.clientConfig.url.split('/')[2] == endpoint.url.split('/')[2] &&
              new.clientConfig.url.matches(r'^https://[^/]+/admit(/[\w-][\w.-]*)*$')
            : ['namespace', 'name', 'port'].all(key,
                dyn(new.clientConfig).?service[?key] == dyn(endpoint).service[?key]) &&
              new.clientConfig.service.?path.orValue('').matches(r'^/admit(/[\w-][\w.-]*)*$'))))
  validations:
    - message: zonegate may point its webhooks at pods and at its own address, and must leave other webhooks unchanged
      expression: (variables.beyondPods + variables.elsewhere).all(new, new in oldObject.webhooks)
---
# Source: zonegate/templates/webhook-limits.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: zonegate
  labels:
    app.kubernetes.io/name: zonegate
    app.kubernetes.io/instance: "zonegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: zonegate
  validationActions: [Deny]
