"""Python runs this as it starts. It installs the probe, and then steps aside for any other sitecustomize.

A job may run any Python, 2.7 included, so this file keeps to what all of them can read.
"""

import os
import sys

_folder = os.path.dirname(__file__)
sys.path[:] = [_entry for _entry in sys.path if _entry != _folder]
if _folder.endswith("only-pythonpath") and os.environ.get("PYTHONPATH", _folder) != _folder:
    # After PYTHONPATH=$PYTHONPATH:DIR, the empty entry that would have been here means the working directory.
    sys.path.append("")

try:
    if sys.version_info >= (3, 8):  # noqa: UP036
        from importlib.machinery import SourceFileLoader

        _root = os.path.dirname(os.path.dirname(_folder))
        _probe = type(sys)("pytorchjob_probe")
        _path = _probe.__file__ = _root + "/code/pytorchjob_operator/agent/probe.py"
        SourceFileLoader(_probe.__name__, _path).exec_module(_probe)
        _probe.install(_root + "/state")
except Exception:
    pass

_this = sys.modules.pop(__name__)
try:
    import sitecustomize  # type: ignore[import-not-found] # noqa: F401
except ImportError as _error:
    if "sitecustomize" not in str(_error):
        raise
finally:
    sys.modules.setdefault(_this.__name__, _this)
