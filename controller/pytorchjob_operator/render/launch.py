"""What a container's launcher will be told, by its flags and its variables."""

import re
from dataclasses import dataclass

from pytorchjob_operator.api.commands import UNKNOWN, words_of
from pytorchjob_operator.api.launchers import TORCHRUN, Launcher, Setting, launches_in
from pytorchjob_operator.api.names import Json

# The kubelet's $(NAME), and the shell's $NAME, ${NAME} and ${NAME:-default}.
_VARIABLE = re.compile(r"\$(?:\((\w+)\)|(\w+)|\{(\w+)(?::?-[^{}$]*)?\})")
_LONGEST_VALUE = 300


@dataclass(frozen=True, slots=True)
class Launch:
    launcher: Launcher
    flags: dict[str, str]
    variables: dict[str, str]
    # False if a variable among the arguments may hold more flags, or the variables may be any.
    knows_flags: bool
    knows_variables: bool

    def flag(self, setting: Setting) -> str | None:
        """As written. The last wins, and a long name may be cut short, as argparse has it."""
        for given, value in reversed(self.flags.items()):
            if any(name == given or (len(given) > 4 and name.startswith(given)) for name in setting.flags):
                return value
        return None

    def value(self, setting: Setting) -> str | None:
        """None if it has none, or one that cannot be known before the pod runs."""
        if not self.knows_flags:
            return None
        if (given := self.flag(setting)) is not None:
            value: str | None = _expand(given, self.variables)
        elif setting.variable in self.variables:
            value = self.variables[setting.variable]
        elif setting.variable and not self.knows_variables:
            value = None
        else:
            value = None if self.flags.keys() & self.launcher.other_defaults else setting.default
        return None if value is None or "$" in value or "`" in value else value

    def number(self, setting: Setting) -> int | None:
        return whole_number(self.value(setting) or "")


def whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def launch_of(container: Json, env: list[Json]) -> Launch | None:
    """None unless the container surely runs one launcher, once. `env` is all that it will have.

    One with no command is taken to run torchrun, the only reader of the operator's PET_ variables.
    """
    words = words_of(container)
    if not container.get("command") and (not words or words[0].startswith("-")):
        words = (TORCHRUN.programs[0], *words)
    launches = launches_in(words)
    if len(launches) != 1 or launches[0][1].is_conditional:
        return None
    [(launcher, command, arguments)] = launches
    variables: dict[str, str] = {}
    if command.assignments is not None:
        declared = [(str(e.get("name")), UNKNOWN if "valueFrom" in e else e.get("value") or "") for e in env]
        for name, value in (*declared, *command.assignments):
            variables[name] = _expand(str(value), variables)
    flags, knows_flags = _flags(launcher, arguments)
    knows_variables = command.assignments is not None and not container.get("envFrom")
    return Launch(launcher, flags, variables, knows_flags, knows_variables)


def _expand(text: str, variables: dict[str, str]) -> str:
    if len(text) > _LONGEST_VALUE:
        return UNKNOWN
    text = _VARIABLE.sub(lambda name: variables.get(name[1] or name[2] or name[3], UNKNOWN), text)
    return text if len(text) <= _LONGEST_VALUE else UNKNOWN


def _flags(launcher: Launcher, arguments: tuple[str, ...]) -> tuple[dict[str, str], bool]:
    """The launcher's own flags, and whether those are all."""
    flags: dict[str, str] = {}
    rest = list(reversed(arguments))
    while rest:
        word = rest.pop()
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            name = name.replace("_", "-")
            if not equals:
                has_value = name not in launcher.switches and rest and not rest[-1].startswith("--")
                value = rest.pop() if has_value else "1"
            flags[name] = value
        elif word.startswith(("$", "`")) and not word.endswith(".py"):
            # Plain python's script is not a launcher, whatever it is passed.
            return flags, launcher.nodes == Setting()
        elif not launcher.reads_flags_after_script:
            break
    return flags, True
