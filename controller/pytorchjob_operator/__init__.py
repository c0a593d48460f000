"""A Kubernetes operator for kubeflow.org/v1 PyTorchJobs."""

from pytorchjob_operator.compat import moved

moved.install()
