{{- /* Kueue's webhook reads a pod's PyTorchJob, to see that the pod is already queued. */ -}}
{{- $account := (.Values.kueue | default dict).serviceAccount -}}
{{- if and .Values.rbac.create $account }}
{{- $metadata := include "pytorchjob-operator.metadata" (dict "root" . "suffix" "-kueue-reader" "clusterWide" true) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ $metadata }}
rules:
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ ($metadata | fromYaml).metadata.name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ base $account | quote }}
    namespace: {{ dir $account | quote }}
{{- end }}
