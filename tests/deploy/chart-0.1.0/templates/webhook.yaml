apiVersion: v1
kind: Secret
metadata:
  name: zonegate-webhook
data:
  secret: {{ b64enc .Values.secret }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: zonegate
webhooks:
  {{- range list "evictions" "deletes" "updates" }}
  - name: {{ . }}.zonegate.io
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 15
    clientConfig:
      url: {{ $.Values.url }}/admit/{{ $.Values.secret }}
  {{- end }}
