apiVersion: v2
name: zonegate
description: "A Kubernetes eviction gate: a whole zone at once, never two zones"
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [eviction, drain, disruption-budget, zone]
