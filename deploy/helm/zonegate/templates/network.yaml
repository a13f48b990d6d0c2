apiVersion: v1
kind: Service
metadata:
  {{- include "zonegate.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  ipFamilyPolicy: {{ .Values.service.ipFamilyPolicy | default "PreferDualStack" }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "zonegate.selector" . | nindent 4 }}
  ports:
    - {name: proxy, port: {{ .Values.service.port }}, targetPort: proxy}
---
# Apart from the proxy's Service, which may face the outside. It lists unready replicas too, for scraping.
# It has the cluster's primary IP family only: with both, Prometheus would scrape each replica twice.
apiVersion: v1
kind: Service
metadata:
  {{- include "zonegate.metadata" (list . "-metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "zonegate.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 8080, targetPort: admin}
{{- if .Values.webhook.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "zonegate.metadata" (list . "-webhook") | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "zonegate.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "zonegate.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "zonegate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port := list "proxy" "webhook" "admin" }}
    - ports: [{port: {{ $port }}, protocol: TCP}]
      {{- with get $.Values.networkPolicy (print $port "From") }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.ingress.enabled }}
{{- $host := required "ingress.enabled needs ingress.host" .Values.ingress.host }}
{{- if not .Values.ingress.annotations }}
{{- fail "ingress.enabled needs ingress.annotations, with your Ingress controller's annotation for TLS passthrough" }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "zonegate.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "zonegate.name" . }}
                port: {name: proxy}
{{- end }}
