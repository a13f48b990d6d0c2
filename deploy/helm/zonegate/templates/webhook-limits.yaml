{{- if .Values.webhook.enabled }}
{{- $name := include "zonegate.name" . }}
# RBAC cannot limit which fields are patched, and a webhook sees whatever it is pointed at, Secrets included.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "zonegate.clusterMetadata" (list . "") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [validatingwebhookconfigurations]
        resourceNames: [{{ include "zonegate.setting" (list . "webhook-configuration") }}]
  matchConditions:
    - name: by-zonegate
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - name: endpoints
      expression: >-
        oldObject.webhooks
          .filter(old, old.name in ['evictions.zonegate.io', 'deletes.zonegate.io', 'updates.zonegate.io'])
          .map(old, old.clientConfig)
    # The webhooks that see anything but pods.
    - name: beyondPods
      expression: >-
        object.webhooks.filter(new, !new.?rules.orValue([]).all(rule, rule.apiGroups == [''] &&
          rule.resources.all(resource, resource in ['pods', 'pods/eviction', 'pods/status', 'pods/resize'])))
    # The webhooks that differ from every template in their CA, host or Service, or whose path is outside /admit.
    - name: elsewhere
      expression: >-
        object.webhooks.filter(new, !variables.endpoints.exists(endpoint,
          new.clientConfig.?caBundle == endpoint.?caBundle && (has(endpoint.url)
            ? has(new.clientConfig.url) && new.clientConfig.url.split('/')[2] == endpoint.url.split('/')[2] &&
              new.clientConfig.url.matches(r'^https://[^/]+/admit(/[\w-][\w.-]*)*$')
            : ['namespace', 'name', 'port'].all(key,
                dyn(new.clientConfig).?service[?key] == dyn(endpoint).service[?key]) &&
              new.clientConfig.service.?path.orValue('').matches(r'^/admit(/[\w-][\w.-]*)*$'))))
  validations:
    - message: zonegate may point its webhooks at pods and at its own address, and must leave other webhooks unchanged
      expression: (variables.beyondPods + variables.elsewhere).all(new, new in oldObject.webhooks)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "zonegate.clusterMetadata" (list . "") | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
