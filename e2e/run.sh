#!/usr/bin/env bash
# Runs the suite on a prepared cluster: first the tests that need it to themselves, then those that can
# overlap. Arguments go to pytest. The first half mostly waits, so the command in E2E_BESIDE runs beside it.
set -uo pipefail

failed=0 ran=0
judge() {
  case $1 in
    0) ran=1 ;;
    5) ;; # the arguments selected nothing in this half
    *) failed=1 ;;
  esac
}

if [[ ${E2E_BESIDE:-} ]]; then
  output=$(mktemp)
  # Unlike a plain &, this leaves it open to Ctrl-C.
  (trap - INT QUIT && exec pytest -q e2e -m exclusive "$@") >"$output" 2>&1 &
  # Each of its processes would otherwise get as much CPU as the whole cluster.
  env -u KUBECONFIG nice -n 5 bash -c "$E2E_BESIDE" || failed=1
  wait $!
  judge $?
  cat "$output" && rm "$output"
else
  pytest -q e2e -m exclusive "$@"
  judge $?
fi
pytest -q e2e -m "not exclusive" --numprocesses 5 --dist worksteal "$@"
judge $?
((ran && !failed))
