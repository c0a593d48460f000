"""Runs examples/train.py, but a rank that loses a peer blocks, as on NCCL, where on gloo it would die."""

import signal
import sys

import train

try:
    sys.exit(train.main())
except RuntimeError:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pause()
