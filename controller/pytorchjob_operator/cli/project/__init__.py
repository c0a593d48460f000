"""`run`: from a folder to a PyTorchJob, with no YAML and no image build."""
