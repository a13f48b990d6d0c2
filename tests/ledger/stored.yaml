apiVersion: zonecontrol.k8s.aws/v1
kind: ZoneDisruptionBudget
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  maxUnavailable: 34%
  dryRun: false
  topologyKey: topology.kubernetes.io/zone
  unhealthyPodEvictionPolicy: IfHealthyBudget
  settleTime: 1s
  turnTime: 10m
  protect: [Delete, InPlaceUpdate]
  waivers:
    - {pod: web-8, reason: disk on order, until: "2020-01-01T00:00:00Z"}
    - {missingReplicas: 1, reason: no capacity, until: "2020-01-01T00:00:00Z"}
status:
  format: 1
  observedGeneration: 1
  grants:
    - id: UvM0b9yQ3nF1xkK2a7Lw
      pod: web-0
      uid: POD-UID
      zone: a
      owner: {apiVersion: apps/v1, kind: StatefulSet, name: web, uid: OWNER-UID}
      by: admin
      at: "2020-01-01T00:00:00.000001Z"
      action: Evict
      free: true
      wasDown: true
      ownerPods: 9
      restarts: 7
      despiteWaiver: "2020-01-01T00:00:00Z"
  issued: 1
  turn: {zone: a, since: "2020-01-01T00:00:00.000001Z"}
  waiting:
    - {zone: b, since: "2020-01-01T00:00:00.000001Z", lastAsked: "2020-01-01T00:00:10.000001Z"}
