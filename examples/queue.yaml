# A Kueue queue named "team", with room for 8 GPUs. See docs/queues.md.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: any-node
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: shared-gpus
spec:
  namespaceSelector: {}
  resourceGroups:
    # Kueue admits a job only if the queue covers every resource that it asks for.
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: any-node
          resources:
            - {name: cpu, nominalQuota: 1000}
            - {name: memory, nominalQuota: 10Ti}
            - {name: nvidia.com/gpu, nominalQuota: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: team
spec:
  clusterQueue: shared-gpus
