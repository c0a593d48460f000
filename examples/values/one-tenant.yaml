# A team that administers two namespaces, and has no right outside them. See docs/install.md.
watchNamespaces: [team-a, team-a-dev]

# The cluster's administrator installs the CRD.
crds:
  enabled: false

# A ResourceQuota on limits.cpu refuses pods that have none.
resources:
  limits: {cpu: "1"}
