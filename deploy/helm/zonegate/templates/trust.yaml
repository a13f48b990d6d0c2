{{- /* The keys, and the webhook configuration that quotes the CA. They share a file so that each is made only once. */}}
{{- $name := include "zonegate.name" . }}
{{- $namespace := .Release.Namespace }}
{{- $tls := .Values.tls }}
{{- $caBundle := $tls.caBundle }}
{{- if and $tls.existingSecret $tls.certManager.enabled }}
{{- fail "set tls.existingSecret or tls.certManager.enabled, not both" }}
{{- end }}

{{- if not (or $tls.existingSecret $tls.certManager.enabled) }}
{{- $keptCa := lookup "v1" "Secret" $namespace (print $name "-ca") }}
{{- $kept := lookup "v1" "Secret" $namespace (print $name "-tls") }}
{{- $ca := dict }}
{{- if $keptCa }}
{{- $ca = buildCustomCert (get $keptCa.data "tls.crt") (get $keptCa.data "tls.key") }}
{{- else }}
{{- $ca = genCA (print $name "-ca") 3650 }}
{{- end }}
{{- $caBundle = $ca.Cert }}
{{- $dnsNames := include "zonegate.dnsNames" . }}
{{- $addresses := include "zonegate.addresses" . }}
{{- $issuedFor := print $ca.Cert $dnsNames $addresses | sha256sum }}
{{- $data := $kept.data }}
{{- if ne $issuedFor (dig "metadata" "annotations" "checksum/issued-for" "" $kept) }}
{{- $cert := genSignedCert $name (fromJsonArray $addresses) (fromJsonArray $dnsNames) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "zonegate.metadata" (list . "-ca") | nindent 2 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "zonegate.metadata" (list . "-tls") | nindent 2 }}
  annotations:
    checksum/issued-for: {{ quote $issuedFor }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}

{{- if .Values.webhook.enabled }}
{{- if and .Values.webhook.secret .Values.webhook.existingSecret }}
{{- fail "set webhook.secret or webhook.existingSecret, not both" }}
{{- end }}
{{- if not .Values.webhook.existingSecret }}
{{- $keptSecret := lookup "v1" "Secret" $namespace (print $name "-webhook") | dig "data" "secret" "" | b64dec }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "zonegate.metadata" (list . "-webhook") | nindent 2 }}
data:
  secret: {{ coalesce .Values.webhook.secret $keptSecret (randAlphaNum 48 | lower) | b64enc }}
{{- end }}
{{- $configuration := include "zonegate.setting" (list . "webhook-configuration") }}
{{- $paths := dict "evictions" "/admit" "deletes" "/admit" "updates" "/admit" }}
{{- /* zonegate 0.1.0 puts its rules on the templates and serves one path, which must stay until it is replaced. */}}
{{- range (lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" $configuration).webhooks }}
{{- $hook := trimSuffix ".zonegate.io" .name }}
{{- if and .rules (hasKey $paths $hook) }}
{{- $_ := set $paths $hook ((.clientConfig.service).path | default (urlParse (.clientConfig.url | default "")).path) }}
{{- end }}
{{- end }}
{{- $hooks := list "evictions" "deletes" "updates" }}
{{- if include "zonegate.runs" (list . "nhc") }}
{{- $hooks = append $hooks "nodehealthchecks" }}
{{- $_ := set $paths "nodehealthchecks" "/admit/nodehealthchecks" }}
{{- end }}
---
# The pod webhooks are templates without rules. zonegate adds a copy of each for every namespace that needs it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- set (include "zonegate.clusterMetadata" (list . "") | fromYaml) "name" $configuration | toYaml | nindent 2 }}
  {{- if $tls.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- range $hooks }}
  - name: {{ . }}.zonegate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: {{ $.Values.webhook.failurePolicy }}
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    clientConfig:
      {{- if not $tls.certManager.enabled }}
      caBundle: {{ required "tls.existingSecret needs tls.caBundle, for the webhook" $caBundle | b64enc }}
      {{- end }}
      {{- if $.Values.webhook.url }}
      url: {{ $.Values.webhook.url }}{{ get $paths . }}
      {{- else }}
      service:
        namespace: {{ quote $namespace }}
        name: {{ $name }}-webhook
        path: {{ get $paths . }}
      {{- end }}
    {{- if eq . "nodehealthchecks" }}
    rules:
      - apiGroups: [remediation.medik8s.io]
        apiVersions: [v1alpha1]
        operations: [DELETE]
        resources: [nodehealthchecks]
        scope: Cluster
    {{- end }}
  {{- end }}
{{- end }}
