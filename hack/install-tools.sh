#!/usr/bin/env bash
# Installs pinned programs from conda-forge into .tools/<set>/bin. Usage: install-tools.sh SET...
# Each set has its own folder, so that two versions of one program can stand side by side.
# What follows "--" in a set is installed with pip.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)

packages_of() {
  case $1 in
    kubernetes-1.34) echo kubernetes-server=1.34.3 etcd=3.4.16 ;;
    kubernetes-1.30) echo kubernetes-server=1.30.3 etcd=3.4.16 ;;
    clients) echo kubernetes-client=1.34.3 kubernetes-helm=4.2.0 crane=0.21.6 ;;
    node) echo cni-plugins=1.3.0 coredns=1.8.4 ;;
    helm3) echo kubernetes-helm=3.19.0 ;;
    sbom) echo syft=1.44.0 ;;
    python-oldest) echo python=3.8 ;;
    python-newest) echo python=3.15 ;;
    # The Python of Debian 12, in which reading another thread's frames can deadlock.
    torch) echo python=3.11.2 pip -- torch==2.13.0 numpy==2.4.2 safetensors==0.7.0 tensorboard==2.20.0 ;;
    torch-2.1 | torch-2.4 | torch-2.6 | torch-2.8 | torch-2.10) echo python=3.11 "pytorch-cpu=${1#torch-}" numpy=1.26 ;;
    torch-2.14) echo python=3.13 pytorch-cpu=2.14 numpy ;;
    frameworks) echo python=3.11 pip -- torch==2.13.0 numpy==2.4.2 pytorch-lightning==2.6.6 accelerate==1.16.0 \
      transformers==5.27.1 hydra-core==1.3.2 deepspeed==0.20.4 ;;
    linters) echo shellcheck=0.11.0 actionlint=1.7.12 ;;
    *) echo "Unknown tool set '$1'. The sets are listed in hack/install-tools.sh." >&2; return 1 ;;
  esac
}

is_installed() { [[ -f $prefix/.pinned && $(<"$prefix/.pinned") == "$packages" ]]; }

mkdir -p "$root/.tools"
for set in "$@"; do
  packages=$(packages_of "$set")
  prefix=$root/.tools/$set
  is_installed && continue
  # Tests that run side by side may want the same set. macOS has no flock command.
  exec 9>"$prefix.lock"
  python3 -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'
  is_installed && continue
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is missing; it installs the pinned tools. Get it with 'brew install micromamba'," \
      "or see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 1
  fi
  echo "==> Installing $packages" >&2
  rm -rf "$prefix"
  # shellcheck disable=SC2086 # one word per package
  micromamba create --quiet --yes --root-prefix "$root/.tools/cache" --prefix "$prefix" \
    --override-channels --channel conda-forge ${packages% -- *} >&2
  # shellcheck disable=SC2086 # as above
  [[ $packages != *" -- "* ]] || "$prefix/bin/python3" -m pip install --quiet ${packages#* -- } >&2
  echo "$packages" >"$prefix/.pinned"
done
