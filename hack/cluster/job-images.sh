#!/usr/bin/env bash
# Pushes small CPU images under the Docker Hub names that jobs use; deploy.sh rewrites docker.io to
# them. Usage: job-images.sh STAGE...   The stages are those of job-images.Dockerfile.
# shellcheck source=hack/cluster/engine.sh
source "$(dirname "$0")/engine.sh"

name_of() {
  case $1 in
    torch) echo pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime ;;
    frameworks) echo e2e/frameworks:1 ;;
    debian-torch) echo e2e/debian-torch:1.13 ;;
    busybox) echo library/busybox:1.37 ;;
    no-shell) echo e2e/no-shell:1 ;;
    *) die "Unknown image '$1'. The images are listed in hack/cluster/job-images.sh." ;;
  esac
}

push() {
  local image
  image=$E2E_REGISTRY/stand-ins/$(name_of "$1")
  crane digest "$image" >/dev/null 2>&1 && return
  say "Pushing $image"
  if [[ $engine == offline ]]; then
    "$scripts/offline/job-image.sh" "$1" "$image"
  else
    quietly docker build --target "$1" --tag "$image" - <"$scripts/job-images.Dockerfile"
    quietly docker push "$image"
  fi
}

use_cluster
engine=$(choose_engine docker.io/library/busybox:1.37-musl)
pushes=()
for stage in "$@"; do
  push "$stage" &
  pushes+=($!)
done
failed=0
for pid in "${pushes[@]}"; do wait "$pid" || failed=1; done
exit $failed
