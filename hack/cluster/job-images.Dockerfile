# The images that the demo's and the tests' jobs run. offline/job-image.sh makes the same from packages.

FROM docker.io/library/busybox:1.37-musl AS busybox

FROM scratch AS no-shell
# Under this name, and with no other, busybox is only that one program.
COPY --from=busybox /bin/busybox /usr/bin/env

FROM docker.io/library/python:3.11-slim AS torch
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.13.0 numpy
RUN pip install --no-cache-dir pytorch-lightning==2.6.6

FROM torch AS frameworks
RUN pip install --no-cache-dir accelerate==1.16.0 transformers==5.27.1

FROM docker.io/library/debian:bookworm-slim AS debian-torch
RUN apt-get update && apt-get install --yes --no-install-recommends python3-torch python-is-python3
