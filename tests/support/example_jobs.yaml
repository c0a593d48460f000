# Jobs in the shapes that people bring from Kubeflow's operator.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: master-and-worker, namespace: kubeflow}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &annotated
        metadata:
          annotations: {sidecar.istio.io/inject: "false"}
        spec:
          containers:
            - name: pytorch
              image: example.com/digits:1
              imagePullPolicy: Always
              args: [--backend, nccl]
              resources: {limits: {nvidia.com/gpu: 1}}
    Worker: {replicas: 2, restartPolicy: OnFailure, template: *annotated}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: own-port}
spec:
  nprocPerNode: "2"
  runPolicy: {cleanPodPolicy: None, suspend: true}
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: ExitCode
      template: &with-port
        spec:
          containers:
            - name: pytorch
              image: example.com/text:1
              command: [torchrun, /code/train.py]
              env: [{name: LOGLEVEL, value: DEBUG}]
              ports: [{name: pytorchjob-port, containerPort: 29500}]
    Worker: {replicas: 1, restartPolicy: ExitCode, template: *with-port}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: master-alone}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers: [{name: pytorch, image: example.com/digits:1, command: [python, train.py]}]
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: autoscaled}
spec:
  elasticPolicy:
    rdzvBackend: c10d
    minReplicas: 1
    maxReplicas: 3
    maxRestarts: 50
    metrics:
      - type: Resource
        resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: pytorch
              image: example.com/images:1
              command: [python, -m, torch.distributed.run, /code/train.py]
              resources: {requests: {cpu: 2}}
