replicas: 3

image:
  repository: zonegate
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Any of zdb (budget status), zau (rollouts) and nhc (node repair). The roles follow this list.
controllers: [zdb, zau]

# Any setting of `zonegate serve`, by flag name, such as hold, prometheus-url or log-level. These win over the chart's.
config:
  log-format: json

crds:
  # The CRDs are upgraded with the chart. Uninstalling leaves them, and with them every budget.
  install: true
  # Goes with the nhc controller. Turn it off where the medik8s operator owns the CRD.
  nodeHealthCheck: true

# By default the chart makes a CA and a certificate, valid for ten years, and keeps them across upgrades.
tls:
  # Names and addresses, beside the Service's and the Ingress's, by which clients reach zonegate.
  extraNames: []
  extraAddresses: []
  # A Secret with tls.crt and tls.key, to use instead. The webhook then needs its CA, in PEM, as caBundle.
  existingSecret: ""
  caBundle: ""
  certManager:
    enabled: false
    # Default: a CA of zonegate's own, which cert-manager makes.
    issuerRef: {}

# Lets callers of the proxy use client certificates. zonegate then has the right to impersonate anyone.
clientCertificates:
  enabled: false
  # A ConfigMap whose ca.crt signs them.
  caConfigMap: kube-root-ca.crt

# Gates disruptions that go straight to the apiserver, in the namespaces that hold a budget.
webhook:
  enabled: true
  failurePolicy: Fail
  timeoutSeconds: 15
  # The secret that signs the webhook's paths. Default: made once and kept.
  secret: ""
  # A Secret that holds it under the key `secret`, to use instead. Set this where charts are only rendered (Argo CD).
  existingSecret: ""
  # https://HOST:PORT, where the apiserver cannot reach the Service. List HOST under tls.
  url: ""

# Gives zonegate's own requests priority at the apiserver (API Priority and Fairness).
flowSchema:
  enabled: true
  # An existing PriorityLevelConfiguration.
  priorityLevel: workload-high

# Owner kinds beyond the built-in and OpenKruise ones, which zonegate may then read. For example:
#   - {apiGroup: argoproj.io, resource: rollouts}
extraOwnerKinds: []

# The proxy's Service.
service:
  type: ClusterIP
  port: 443
  ipFamilyPolicy: PreferDualStack
  annotations: {}
  loadBalancerSourceRanges: []

ingress:
  enabled: false
  className: ""
  host: ""
  # TLS must pass through to zonegate, so your Ingress controller's annotation for that is required.
  annotations: {}

# Who may connect to each port, as NetworkPolicy peers. An empty list admits anyone.
networkPolicy:
  enabled: true
  proxyFrom: []
  webhookFrom: []
  adminFrom: []

monitoring:
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to all three, for the selectors of your Prometheus.
  labels: {}

serviceAccount:
  annotations: {}

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

env: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
