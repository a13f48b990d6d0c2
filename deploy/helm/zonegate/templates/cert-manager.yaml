{{- if .Values.tls.certManager.enabled }}
{{- $name := include "zonegate.name" . }}
{{- if not .Values.tls.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "zonegate.metadata" (list . "-root") | nindent 2 }}
spec:
  selfSigned: {}
---
# A lasting CA, so that renewing the serving certificate changes nothing that clients trust.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "zonegate.metadata" (list . "-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  duration: 87600h
  secretName: {{ $name }}-ca
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "zonegate.metadata" (list . "") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "zonegate.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  dnsNames: {{ include "zonegate.dnsNames" . }}
  ipAddresses: {{ include "zonegate.addresses" . }}
  issuerRef: {{ .Values.tls.certManager.issuerRef | default (dict "name" $name) | toJson }}
{{- end }}
