#!/usr/bin/env bash
# Builds and pushes the operator's image, and writes the chart values that run it to .cluster/values.yaml.
# shellcheck source=hack/cluster/common.sh
source "$(dirname "$0")/common.sh"

use_cluster
mkdir -p "$state"
"$root/hack/build-image.sh" pytorchjob-operator:dev "$state/operator.tar"
pushed=$(crane push "$state/operator.tar" "$E2E_REGISTRY/pytorchjob-operator:dev" 2>"$state/push.log") ||
  die "$(<"$state/push.log")"
cat >"$state/values.yaml" <<YAML
global: {imageRegistry: "$E2E_REGISTRY"}
image: {tag: dev, digest: "${pushed##*@}"}
registryRewrites: [{from: docker.io, to: "$E2E_REGISTRY/stand-ins"}]
YAML
