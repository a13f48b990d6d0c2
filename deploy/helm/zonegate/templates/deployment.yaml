{{- $name := include "zonegate.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "zonegate.metadata" (list . "") | nindent 2 }}
data:
  zonegate.yaml: |
    {{- include "zonegate.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "zonegate.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "zonegate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "zonegate.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $checksum := print (include "zonegate.config" .) .Values.webhook.secret | sha256sum }}
        {{- merge (dict "checksum/config" $checksum) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "zonegate.selector" $ | nindent 14 }}
        {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: zonegate
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/zonegate/config/zonegate.yaml]
          {{- with .Values.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: proxy, containerPort: {{ include "zonegate.port" (list . "listen") }}}
            - {name: admin, containerPort: {{ include "zonegate.port" (list . "admin-listen") }}}
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: {{ include "zonegate.port" (list . "webhook-listen") }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/zonegate/config, readOnly: true}
            - {name: tls, mountPath: /etc/zonegate/tls, readOnly: true}
            {{- if .Values.webhook.enabled }}
            - {name: webhook, mountPath: /etc/zonegate/webhook, readOnly: true}
            {{- end }}
            {{- if .Values.clientCertificates.enabled }}
            - {name: clients, mountPath: /etc/zonegate/clients, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: tls
          secret: {secretName: {{ .Values.tls.existingSecret | default (printf "%s-tls" $name) | quote }}}
        {{- if .Values.webhook.enabled }}
        - name: webhook
          secret: {secretName: {{ .Values.webhook.existingSecret | default (printf "%s-webhook" $name) | quote }}}
        {{- end }}
        {{- if .Values.clientCertificates.enabled }}
        - name: clients
          configMap: {name: {{ quote .Values.clientCertificates.caConfigMap }}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "zonegate.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "zonegate.selector" . | nindent 6 }}
