"""The command line, in kubectl's habits. It imports little, so that help and completion are quick."""

import re
from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError
from typing import Any

_JOB_TYPE = r"(?i:pytorchjobs?(\.v1)?(\.kubeflow\.org)?/)?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h|d)"
# Under the 256 open files that macOS allows by default.
DEFAULT_LOG_REQUESTS = 200


def job_name(text: str) -> str:
    if found := re.fullmatch(_JOB_TYPE + r"(?P<name>[a-z0-9][-a-z0-9.]*)", text):
        return found["name"]
    raise ArgumentTypeError(f"{text!r} is not a job's name: give NAME or pytorchjob/NAME")


def namespace_name(text: str) -> str:
    if re.fullmatch(r"[-a-z0-9]{0,63}", text):
        return text
    raise ArgumentTypeError(f"{text!r} is not a namespace's name: use a-z, 0-9 and '-'")


def duration(text: str) -> float:
    spelled = text + "s" if text.isdigit() else text
    if not re.fullmatch(f"({_DURATION_PART})+", spelled):
        raise ArgumentTypeError(f"{text!r} is not a duration: write it as 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, spelled))


def rank_ranges(text: str) -> list[range]:
    runs = [re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part.strip()) for part in text.split(",")]
    ranges = [range(int(run[1]), int(run[2] or run[1]) + 1) if run else range(0) for run in runs]
    if not all(ranges):
        raise ArgumentTypeError(f"{text!r} is not a list of ranks: write it as 0 or 0-3,7")
    return ranges


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"kubectl-pytorchjob {version('pytorchjob-operator')}")
        parser.exit()


def _add_cluster_flags(parser: ArgumentParser, default: str | None) -> None:
    parser.add_argument("-n", "--namespace", type=namespace_name, default=default, help="the job's namespace")
    parser.add_argument("--context", default=default, help="the kubeconfig context to use")
    parser.add_argument("--kubeconfig", default=default, metavar="FILE", help="the kubeconfig to use")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="kubectl pytorchjob", description="Inspect, control and check PyTorchJobs.", allow_abbrev=False
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    _add_cluster_flags(parser, None)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, *formats: str) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name != "render":
            added.add_argument("job", type=job_name, metavar="JOB", help="NAME or pytorchjob/NAME")
        # Suppressed, so that a flag given before the command is kept.
        _add_cluster_flags(added, SUPPRESS)
        if formats:
            added.add_argument("-o", "--output", choices=formats, help="the output format")
        return added

    status = command("status", "Show a job's state, diagnosis, ranks and failures", "json", "yaml", "wide")
    status.add_argument("-w", "--watch", action="store_true", help="keep it up to date until the job ends")
    _add_log_flags(command("logs", "Print the logs of a job's ranks, merged"))
    command("stacks", "Print every rank's Python stack, with equal ones merged", "json", "yaml")
    wait = command(
        "wait", "Wait for a job to end; exit 0: succeeded, 1: failed, 3: timed out", "json", "yaml"
    )
    wait.add_argument("--timeout", type=duration, help="as in 90s or 1h30m; 0 looks once (default: no limit)")
    command("suspend", "Remove a job's pods and keep the job", "json", "yaml")
    command("resume", "Start a suspended job again", "json", "yaml")
    command("restart", "Restart all ranks of a job together", "json", "yaml")
    _add_render_flags(command("render", "Check a job's file and print its objects, offline", "json", "yaml"))
    return parser


def _add_log_flags(logs: ArgumentParser) -> None:
    add = logs.add_argument
    add("-f", "--follow", action="store_true", help="follow across restarts, until the job ends")
    add("-p", "--previous", action="store_true", help="the end of the log of the job's last failure")
    add("--rank", type=rank_ranges, action="extend", metavar="N", help="only these ranks, as in 0 or 0-3,7")
    add("-c", "--container", metavar="NAME", help="another container than the training container")
    add("--tail", type=int, default=-1, metavar="N", help="begin with only the last N lines of each rank")
    add("--timestamps", action="store_true", help="show each line's time")
    add(
        "--max-log-requests",
        type=int,
        default=DEFAULT_LOG_REQUESTS,
        metavar="N",
        help=f"the most ranks to follow at once (default: {DEFAULT_LOG_REQUESTS})",
    )


def _add_render_flags(render: ArgumentParser) -> None:
    add = render.add_argument
    add("-f", "--filename", action="append", required=True, metavar="FILE", help="a file, a folder, or -")
    add("--values", action="append", default=[], metavar="FILE", help="the chart's values; later files win")
    add("--images", action="store_true", help="list the images instead: as written, then as pulled")
