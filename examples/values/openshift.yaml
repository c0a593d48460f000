# The defaults already suit the restricted-v2 SCC. This adds monitoring. See docs/install.md.
serviceMonitor:
  enabled: true
prometheusRule:
  enabled: true
podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: true
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: openshift-user-workload-monitoring}
  # The API server, and OpenShift's DNS, whose pods listen on 5353.
  egress:
    - ports: [{port: 443}, {port: 6443}, {port: 5353}, {port: 5353, protocol: UDP}]
