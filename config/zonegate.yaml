# Every setting of `zonegate serve --config FILE`, at its default. Flags and ZONEGATE_* variables win over these.

## Sources

# The kubeconfig to use. Without it: $KUBECONFIG, else the pod's service account, else ~/.kube/config.
# kubeconfig: FILE

# The kubeconfig context to use instead of the current one.
# context: NAME

## Listeners

# The proxy's address. Without it: 127.0.0.1:8443, or [::]:8443 (IPv6 and IPv4) in a cluster.
# listen: ADDR

# The plain HTTP address of /metrics, /readyz and /livez. Without it: 127.0.0.1:8080, or [::]:8080 in a cluster.
# admin-listen: ADDR

# The serving certificate chain, in PEM. Without it a self-signed one is made, and shown at /tls.crt.
# tls-cert: FILE

# The serving certificate's private key, in PEM.
# tls-key: FILE

# Accept client certificates from this CA and impersonate their subjects, which needs the right to impersonate.
# client-ca: FILE

# The most connections on each listener. Past it the longest idle one is closed, or requests get 429.
max-connections: 10000

# The most watches, tunnels and other requests but evictions in flight. One caller gets half. Further ones get 429.
max-pass-through-requests: 3000

# Threads for the proxy, and as many for the webhook. One spends the least CPU; add more only if it is saturated.
request-threads: 1

## Webhook

# The admission webhook's address. Without it there is no webhook.
# webhook-listen: ADDR

# Only holders of a certificate from this CA may call the webhook.
# webhook-client-ca: FILE

# A file holding the secret that signs the webhook's paths. /admit/SECRET takes any review.
# webhook-secret-file: FILE

# A ValidatingWebhookConfiguration in which to keep a webhook entry for each namespace that holds a budget.
# webhook-configuration: NAME

## Waiting

# How long a refused eviction may wait in the proxy for its turn. 0s answers at once.
hold: 20s

# The clients whose evictions are held, by the start of their User-Agent.
hold-agents: kubectl

# The most evictions held at once. Further ones are answered at once.
max-held: 10000

## Controllers

# The controllers that the leading replica runs: zdb, zau, nhc, none.
controllers: zdb,zau

# The Prometheus that answers the queries which pause a rollout.
# prometheus-url: URL

# The Lease that picks the leading replica.
lease-name: zonegate

# The Lease's namespace. Without it: the pod's, or the kubeconfig context's.
# lease-namespace: NAME

# How long after a leader's last sign of life another replica takes over.
lease-duration: 15s

# Where node repair keeps its Lease for each node, which medik8s's operators also respect.
nhc-lease-namespace: medik8s-leases

## Process

# How long to go on serving, unready, after SIGTERM, so that load balancers turn away first.
shutdown-delay: 0s

# How long to wait, after that, for requests in flight.
shutdown-timeout: 40s

# The form of log lines, which go to standard error: text, json.
log-format: text

# The least level that is logged: error, warn, info, debug or trace.
log-level: info
