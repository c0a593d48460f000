apiVersion: apps/v1
kind: Deployment
{{ include "pytorchjob-operator.metadata" (dict "root" .) }}
spec:
  replicas: {{ int .Values.replicas }}
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      {{- include "pytorchjob-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- mergeOverwrite (include "pytorchjob-operator.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- /* The operator reads its file once, so a change to it must replace the pods. */}}
        {{- $checksum := dict "checksum/config" (include "pytorchjob-operator.config" . | sha256sum) }}
        {{- merge $checksum (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "pytorchjob-operator.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      {{- include "pytorchjob-operator.podSettings" . | nindent 6 }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "pytorchjob-operator.selector" . | nindent 20 }}
        {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: operator
          {{- include "pytorchjob-operator.containerSettings" . | nindent 10 }}
          args:
            - --config=/etc/pytorchjob-operator/config.yaml
            - --metrics-port={{ int .Values.metrics.port }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}, protocol: TCP}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 5
          volumeMounts:
            - {name: config, mountPath: /etc/pytorchjob-operator, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "pytorchjob-operator.fullname" . | quote }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
