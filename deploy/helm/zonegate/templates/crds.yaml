{{- if .Values.crds.install }}
{{- $nhc := and .Values.crds.nodeHealthCheck (include "zonegate.runs" (list . "nhc")) }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- if and $crd.kind (or $nhc (ne $crd.spec.names.kind "NodeHealthCheck")) }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
