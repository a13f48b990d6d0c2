{{- if include "zonegate.runs" (list . "nhc") }}
{{- $name := include "zonegate.name" . }}
{{- $leases := get .Values.config "nhc-lease-namespace" | default "medik8s-leases" }}
{{- if not (lookup "v1" "Namespace" "" $leases) }}
# Remediators keep their node Leases here too, so it outlives the release.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $leases }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote $leases }}
  {{- include "zonegate.clusterMetadata" (list . "-node-leases") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote $leases }}
  {{- include "zonegate.clusterMetadata" (list . "-node-leases") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-node-leases}
{{ include "zonegate.subjects" . }}
---
# Each remediator adds the rights to its own templates and remediations, through this label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "zonegate.clusterMetadata" (list . "-remediators") | nindent 2 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        rbac.ext-remediation/aggregate-to-ext-remediation: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "zonegate.clusterMetadata" (list . "-remediators") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-remediators}
{{ include "zonegate.subjects" . }}
{{- end }}
