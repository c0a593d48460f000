"""Modules that have moved stay importable under their old paths and names."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGE = "pytorchjob_operator."
# The old module: where its names are now, and those that have changed.
MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "policy.diagnosis": ("policy.report", {}),
    "policy.diagnosis.endings": ("policy.report.endings", {}),
    "policy.diagnosis.hints": ("policy.report.hints", {}),
    "policy.diagnosis.refusals": ("policy.report.refusals", {}),
    "policy.evidence": ("policy.observe.causes", {"Evidence": "CauseKind", "weigh": "cause_kind"}),
    "policy.last_words": ("compat.release_1", {}),
    "runtime.applier": ("runtime.reconcile.applier", {}),
    "runtime.config": ("runtime.process.config", {}),
    "runtime.create_retries": ("runtime.reconcile.retries", {"CreateRetries": "Retries"}),
    "runtime.families": ("runtime.watch.job_children", {"Families": "ChildIndex", "Family": "JobChildren"}),
    "runtime.head_start": ("runtime.reconcile.head_start", {}),
    "runtime.job_metrics": ("runtime.metrics.jobs", {}),
    "runtime.log_probe": ("runtime.probes.last_lines", {}),
    "runtime.logs": ("runtime.process.log_format", {}),
    "runtime.longer_logs": ("compat.release_1", {}),
    "runtime.node_watch": ("runtime.watch.nodes", {}),
    "runtime.observer": ("runtime.watch.observer", {}),
    "runtime.pod_warnings": ("runtime.watch.pod_events", {}),
    "runtime.process_metrics": ("runtime.metrics.process", {}),
    "runtime.reconciler": ("runtime.reconcile.reconciler", {}),
    "runtime.replica": ("runtime.process.leader_loop", {"Replica": "LeaderLoop"}),
    "runtime.server": ("runtime.process.server", {}),
    "runtime.stored_job": ("runtime.watch.stored_job", {}),
    "runtime.term": ("runtime.process.controller", {"Term": "Controller"}),
    "runtime.watches": ("runtime.watch.watches", {}),
    "runtime.workers": ("runtime.reconcile.workers", {}),
}
# A second module that has some of the old one's names.
_SPLIT_OFF = {"runtime.reconciler": "runtime.reconcile.tallies"}


class _MovedModules:
    """Python's finder and loader protocols. It is asked only for a module that has no file."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        old = name.removeprefix(_PACKAGE)
        if old == name or old not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=any(other.startswith(f"{old}.") for other in MOVED))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old_path = module.__name__.removeprefix(_PACKAGE)
        path, renamed = MOVED[old_path]
        if hasattr(module, "__path__"):
            return
        names = {
            name: value
            for source in (_SPLIT_OFF.get(old_path, path), path)
            for name, value in vars(import_module(_PACKAGE + source)).items()
            if name[0] != "_"
        }
        vars(module).update(names | {old: names[new] for old, new in renamed.items()})


def install() -> None:
    sys.meta_path.append(_MovedModules())
