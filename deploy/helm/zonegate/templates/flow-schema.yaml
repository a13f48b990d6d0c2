{{- if (.Values.flowSchema).enabled }}
{{- $subject := dict "kind" "ServiceAccount" "serviceAccount" (dict "namespace" .Release.Namespace "name" (include "zonegate.name" .)) }}
# Without this, zonegate queues with every ServiceAccount in workload-low, and evictions wait for its reads and writes.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "zonegate.clusterMetadata" (list . "") | nindent 2 }}
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: {{ quote .Values.flowSchema.priorityLevel }}}
  # One namespace's evictions then delay neither another's nor the cluster-wide watches.
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects: [{{ toJson $subject }}]
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
---
# The Lease is renewed at the same level as those of Kubernetes' own controllers.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "zonegate.clusterMetadata" (list . "-leader-election") | nindent 2 }}
spec:
  matchingPrecedence: 999
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: [{{ toJson $subject }}]
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ include "zonegate.setting" (list . "lease-namespace") | default .Release.Namespace | quote }}]
{{- end }}
