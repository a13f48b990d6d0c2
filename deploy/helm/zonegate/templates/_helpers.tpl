{{- define "zonegate.name" -}}
{{- ternary .Release.Name (printf "%s-zonegate" .Release.Name) (contains "zonegate" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "zonegate.selector" -}}
app.kubernetes.io/name: zonegate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* The name and labels of an object. Takes the root and a suffix for the name. */}}
{{- define "zonegate.clusterMetadata" -}}
{{- $root := first . -}}
name: {{ include "zonegate.name" $root }}{{ last . }}
labels:
  {{- include "zonegate.selector" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
{{- end -}}

{{- define "zonegate.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "zonegate.clusterMetadata" . }}
{{- end -}}

{{- define "zonegate.subjects" -}}
subjects:
  - kind: ServiceAccount
    namespace: {{ .Release.Namespace | quote }}
    name: {{ include "zonegate.name" . }}
{{- end -}}

{{/* The DNS names of the serving certificate, as a JSON list. */}}
{{- define "zonegate.dnsNames" -}}
{{- $name := include "zonegate.name" . -}}
{{- $short := printf "%s.%s" $name .Release.Namespace -}}
{{- $own := list (printf "%s.svc" $short) (printf "%s.svc.cluster.local" $short) $short $name -}}
{{- $more := list (printf "%s-webhook.%s.svc" $name .Release.Namespace) "localhost" .Values.ingress.host -}}
{{- concat $own $more .Values.tls.extraNames | compact | uniq | toJson -}}
{{- end -}}

{{/* Its addresses. Loopback is for `kubectl port-forward`. */}}
{{- define "zonegate.addresses" -}}
{{- prepend .Values.tls.extraAddresses "127.0.0.1" | uniq | toJson -}}
{{- end -}}

{{/* The settings that the chart derives from its other values. */}}
{{- define "zonegate.defaultConfig" -}}
listen: "[::]:8443"
admin-listen: "[::]:8080"
tls-cert: /etc/zonegate/tls/tls.crt
tls-key: /etc/zonegate/tls/tls.key
{{- if .Values.clientCertificates.enabled }}
client-ca: /etc/zonegate/clients/ca.crt
{{- end }}
{{- if .Values.webhook.enabled }}
webhook-listen: "[::]:9443"
webhook-secret-file: /etc/zonegate/webhook/secret
webhook-configuration: {{ include "zonegate.name" . | quote }}
{{- end }}
controllers: {{ toJson .Values.controllers }}
lease-name: {{ include "zonegate.name" . | quote }}
shutdown-delay: 5s
{{- end -}}

{{/* zonegate's config file: the defaults, overridden by `config`. Ports, roles and names are read back from it. */}}
{{- define "zonegate.config" -}}
{{- $lines := list -}}
{{- range $key, $value := mergeOverwrite (include "zonegate.defaultConfig" . | fromYaml) (.Values.config | default dict) -}}
{{- $lines = append $lines (printf "%s: %s" $key (toJson $value)) -}}
{{- end -}}
{{- join "\n" $lines -}}
{{- end -}}

{{/* One setting of the config file, as text. Takes the root and the flag's name. */}}
{{- define "zonegate.setting" -}}
{{- get (include "zonegate.config" (first .) | fromYaml) (last .) -}}
{{- end -}}

{{/* The port of a listener. Takes the root and the name of its flag. */}}
{{- define "zonegate.port" -}}
{{- include "zonegate.setting" . | splitList ":" | last -}}
{{- end -}}

{{/* Not empty if a controller runs. Takes the root and the controller's name. */}}
{{- define "zonegate.runs" -}}
{{- include "zonegate.setting" (list (first .) "controllers") | regexFind (last .) -}}
{{- end -}}
