{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "pytorchjob-operator.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels:
      {{- include "pytorchjob-operator.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: metrics, protocol: TCP}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels:
              {{- set (include "pytorchjob-operator.selector" $ | fromYaml) "app.kubernetes.io/component" "test" | toYaml | nindent 14 }}
      {{- end }}
  egress:
    {{- .Values.networkPolicy.egress | required "networkPolicy.egress must admit the API server." | toYaml | nindent 4 }}
    {{- if .Values.networkPolicy.pollAgents }}
    - to:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              training.kubeflow.org/operator-name: pytorchjob-controller
              training.kubeflow.org/job-role: master
    {{- end }}
{{- end }}
