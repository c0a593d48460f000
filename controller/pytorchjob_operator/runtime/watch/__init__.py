"""What the operator knows of the cluster, and which job each change wakes."""
