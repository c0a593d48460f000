"""What `converge` hands on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from pytorchjob_operator.api.names import Json
from pytorchjob_operator.policy.plan import MAX_WRITES_PER_PASS, Delete, Patch
from pytorchjob_operator.policy.probes import AnyRequest
from pytorchjob_operator.policy.timers import earliest
from pytorchjob_operator.render.admission import Hold


@dataclass(frozen=True, slots=True)
class Writes:
    deletes: tuple[Delete, ...] = ()
    patches: tuple[Patch, ...] = ()
    # As in `Plan.creates`.
    creates: tuple[Sequence[Json], ...] = ()
    # Why pods that are missing are not being made.
    hold: Hold | None = None
    requests: tuple[AnyRequest, ...] = ()
    look_again_at: float | None = None


def combined(*parts: Writes) -> Writes:
    return Writes(
        tuple(islice((delete for part in parts for delete in part.deletes), MAX_WRITES_PER_PASS)),
        tuple(islice((patch for part in parts for patch in part.patches), MAX_WRITES_PER_PASS)),
        tuple(stage for part in parts for stage in part.creates if stage),
        next((part.hold for part in parts if part.hold), None),
        tuple(request for part in parts for request in part.requests),
        earliest(part.look_again_at for part in parts),
    )
