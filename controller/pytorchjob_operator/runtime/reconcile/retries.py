"""Paces a job's writes while the API server refuses them, and keeps its answer for the diagnosis."""

from dataclasses import dataclass

from pytorchjob_operator.policy.observed import Refusal

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 10.0
# A write that meets a server error this often in a row, as behind a dead webhook, counts as refused.
DOUBTS_BEFORE_REPORTING = 2


@dataclass(slots=True)
class Retries:
    """For one generation of the spec, so that an edit is tried at once."""

    generation: int = 0
    refusal: Refusal | None = None
    not_before: float = 0
    _delay: float = 0
    _doubts: int = 0

    def note(self, refusal: Refusal | None, doubt: Refusal | None, now: float) -> None:
        """Takes the outcome of a pass's writes."""
        self._doubts = self._doubts + 1 if doubt else 0
        if doubt and not (refusal or self.refusal) and self._doubts < DOUBTS_BEFORE_REPORTING:
            return
        self.refusal = refusal or doubt
        self._delay = (
            min(max(2 * self._delay, FIRST_RETRY_SECONDS), LONGEST_RETRY_SECONDS) if self.refusal else 0
        )
        self.not_before = now + self._delay
