#!/usr/bin/env bash
# Assembles one stage of job-images.Dockerfile from packages, and pushes it. Usage: job-image.sh STAGE IMAGE
# shellcheck source=hack/cluster/offline/debian.sh
source "$(dirname "$0")/debian.sh"

fill_busybox() { unpack_debian bookworm "$1" busybox-static; }

fill_no_shell() {
  fill_busybox "$1/busybox"
  # Under this name, and with no other, busybox is only that one program.
  install -D "$1/busybox/usr/bin/busybox" "$1/usr/bin/env"
  rm -r "$1/busybox"
}

fill_torch() {
  local packages=$1/usr/local/lib/python3.11/dist-packages
  unpack_debian bookworm "$1" python3 python-is-python3 libstdc++6 libc-bin bash busybox
  pip_for_bookworm install --no-compile --target "$packages" torch==2.13.0 numpy pytorch-lightning==2.6.6 "${@:2}"
  rm -rf "$packages"/torch/{include,test}
  sed '1c#!/usr/bin/python3' "$packages/bin/torchrun" | install /dev/stdin "$1/usr/local/bin/torchrun"
  compile_what_training_imports "$1"
}

fill_frameworks() { fill_torch "$1" accelerate==1.16.0 transformers==5.27.1; }

fill_debian_torch() {
  unpack_debian bookworm "$1" python3-torch python-is-python3 libc-bin busybox
  # update-alternatives would have linked these.
  ln -sr "$1"/usr/lib/x86_64-linux-gnu/{blas,lapack}/*.so.3 "$1/usr/lib/x86_64-linux-gnu"
  # Graphics drivers, which OpenCV drags in and nothing loads.
  rm -rf "$1"/usr/lib/x86_64-linux-gnu/{dri,mfx,libLLVM*,libz3*,libmfxhw*}
  compile_what_training_imports "$1"
}

# Without bytecode, every pod spends seconds compiling. Compiling all of torch takes a minute.
compile_what_training_imports() {
  # shellcheck disable=SC2016 # for the inner shell
  quietly unshare --mount sh -ec '
    mount --rbind /dev "$0/dev" && mount -t proc proc "$0/proc"
    env -i PATH=/usr/sbin:/usr/bin chroot "$0" python3 -c "
import torch, torch.distributed.run
torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=1).step()"' "$1"
}

assemble_layer() {
  say "Assembling the $stage image"
  "$fill" "$1/root"
  tar -c -C "$1/root" . | gzip -1 >"$1/layer.tar.gz"
  rm -r "$1/root"
}

stage=$1 image=$2 fill=fill_${1//-/_}
make_once "job-$stage" assemble_layer "$0"
quietly crane append --new_layer "$made/job-$stage/layer.tar.gz" --new_tag "$image"
quietly crane mutate --set-platform linux/amd64 --env PATH=/usr/local/bin:/usr/sbin:/usr/bin --tag "$image" "$image"
