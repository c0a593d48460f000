"""Answers the requests of `policy.probes`, beside the passes."""
