{{- $name := include "zonegate.name" . -}}
{{- $leaseNamespace := include "zonegate.setting" (list . "lease-namespace") | default .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "zonegate.metadata" (list . "") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "zonegate.clusterMetadata" (list . "") | nindent 2 }}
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
  {{- range .Values.extraOwnerKinds }}
  - apiGroups: [{{ quote .apiGroup }}]
    resources: {{ list .resource (print .resource "/scale") | toJson }}
    verbs: [get]
  {{- end }}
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
  {{- if .Values.webhook.enabled }}
  # Pointing its own webhook at the namespaces that hold a budget.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ include "zonegate.setting" (list . "webhook-configuration") }}]
    verbs: [list, watch, patch]
  {{- end }}
  {{- if .Values.clientCertificates.enabled }}
  # Acting for callers whose certificate ends at the proxy.
  - apiGroups: [""]
    resources: [users, groups, serviceaccounts]
    verbs: [impersonate]
  - apiGroups: [authentication.k8s.io]
    resources: ["*"]
    verbs: [impersonate]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
  {{- if include "zonegate.runs" (list . "zau") }}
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
  {{- end }}
  {{- if include "zonegate.runs" (list . "nhc") }}
  # Node repair. It patches a node only to remove the annotation that confirms it healthy.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [remediation.medik8s.io]
    resources: [nodehealthchecks/status]
    verbs: [update]
  - apiGroups: [config.openshift.io]
    resources: [clusterversions]
    verbs: [list]
  - apiGroups: [machine.openshift.io]
    resources: [machinehealthchecks, machines]
    verbs: [get, list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "zonegate.clusterMetadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "zonegate.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote $leaseNamespace }}
  {{- include "zonegate.clusterMetadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "zonegate.setting" (list . "lease-name") }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote $leaseNamespace }}
  {{- include "zonegate.clusterMetadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "zonegate.subjects" . }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
# Whoever may {{ $role }} a namespace's PodDisruptionBudgets may {{ $role }} these too. Status stays zonegate's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "zonegate.clusterMetadata" (list $ (print "-" $role)) | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [zonecontrol.k8s.aws]
    resources: [zonedisruptionbudgets, zoneawareupdates]
    verbs: [{{ $verbs }}]
{{- end }}
