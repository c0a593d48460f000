"""Rank 0's agent: keeps each pod's last report, and sums them up when it is asked."""

from __future__ import annotations

import time

from pytorchjob_operator.agent.monitor import analysis
from pytorchjob_operator.agent.monitor.job_time import JobTime
from pytorchjob_operator.agent.monitor.members import Member, grouped
from pytorchjob_operator.agent.wire import figures, times
from pytorchjob_operator.agent.wire.figures import (
    Hang,
    Instructions,
    PodReport,
    Process,
    Progress,
    Stacks,
    Summary,
)
from pytorchjob_operator.agent.wire.times import Profile

MOST_PODS = 20_000
# Reports are paced so that no more than this many come in a second.
_REPORTS_A_SECOND = 40
_STACKS_SECONDS, _STANDSTILL_SECONDS = 10, 4
_MOST_STACKS = 64
# Longer than from one poll to the next, and on to the exit of ranks whose collective has timed out.
_TIMED_OUT_SECONDS = 120
# Once a pod is stopping, the others get this long to say whether they are saving.
_ANSWER_SECONDS = 2.5


def _older(age: float, by: float) -> float:
    return age + by if age >= 0 else age


def _youngest(ages: list[float]) -> float:
    return round(min((age for age in ages if age >= 0), default=-1.0), 2)


class Collector:
    """Its caller holds a lock."""

    def __init__(self, attempt: int) -> None:
        self._attempt = attempt
        self._reports: dict[str, tuple[float, PodReport]] = {}
        self._pods_by_rank: dict[int, str] = {}
        self._stacks_from = self._stacks_until = 0.0
        self._straggler = -1
        # When a collective was last seen to stall, and which ranks waited.
        self._last_hang: tuple[float, Hang, set[int]] | None = None
        self._report_after_seconds = float("inf")
        self._stopping_since = 0.0
        self._time = JobTime()

    @property
    def _interval(self) -> float:
        return max(2.0, len(self._reports) / _REPORTS_A_SECOND)

    def add(self, report: PodReport) -> Instructions:
        now, wants_profile = time.monotonic(), False
        if report.attempt == self._attempt and (
            report.pod in self._reports or len(self._reports) < MOST_PODS
        ):
            wants_profile = self._time.add(report, now)
            self._reports[report.pod] = now, report._replace(profiles=())
            self._pods_by_rank.update((p.rank, report.pod) for p in report.processes if 0 <= p.rank < 2**18)
        # A rank that holds the GIL must be asked for its line, by the time that a summary needs it.
        ages = (age for p in report.processes for age in (p.active_age, *(wait.seconds for wait in p.waits)))
        if max(ages, default=-1) >= max(self._report_after_seconds - _STACKS_SECONDS, _STANDSTILL_SECONDS):
            self._want_stacks(now)
        others_may_save = report.is_stopping and self._others_may_save(report.pod, now)
        return Instructions(self._interval, now < self._stacks_until, others_may_save, wants_profile)

    def _others_may_save(self, pod: str, now: float) -> bool:
        """A save can take all ranks, so none is stopped while another writes."""
        since = self._stopping_since = self._stopping_since or now
        others = (self._reports[other] for other in self._answering_pods(now) if other != pod)
        return any(
            (report.is_saving and now - at < self._interval + 1)
            or (at < since and now - since < _ANSWER_SECONDS)
            for at, report in others
        )

    def _members(self, now: float) -> list[Member]:
        """As they are now. An elastic job's world may have shrunk, and its ranks moved to other pods."""
        members = []
        for pod, (received_at, report) in sorted(self._reports.items(), key=lambda item: item[1][0]):
            age = now - received_at
            for process in report.processes:
                waits = tuple(wait._replace(seconds=wait.seconds + age) for wait in process.waits)
                active, moved = _older(process.active_age, age), _older(process.moved_age, age)
                process = process._replace(waits=waits, active_age=active, moved_age=moved)
                if age > 3 * self._interval + 5:
                    process = process._replace(
                        state=figures.SILENT, waits=(), calls=(), waiting_share=-1.0, world_size=0
                    )
                members.append(Member(pod, process))
        size = max((member.process.world_size for member in members), default=0)
        members = [m for m in members if m.process.state != figures.SILENT or 0 <= m.process.rank < size]
        present = {member.process.rank for member in members}
        gone = (item for item in self._pods_by_rank.items() if item[0] < size and item[0] not in present)
        return [Member(pod, Process(rank, state=figures.EXITED)) for rank, pod in gone] + members

    def _answering_pods(self, now: float) -> list[str]:
        return [pod for pod, (at, _) in self._reports.items() if now - at <= 3 * self._interval + 5]

    def summary(self, report_after_seconds: float) -> Summary:
        now, self._report_after_seconds = time.monotonic(), report_after_seconds
        members, pods = self._members(now), self._answering_pods(now)
        active_age = _youngest([member.process.active_age for member in members])
        hang = analysis.find_hang(members, pods)
        if hang:
            # It is no stall while any rank gets on.
            hang = hang._replace(seconds=round(min(hang.seconds, active_age if active_age >= 0 else 1e9), 2))
        straggler = analysis.find_straggler(members, self._straggler)
        self._straggler = straggler.rank if straggler else -1
        breakdowns, bottlenecks = self._time.figures(now, self._interval)
        # The others wait for it because it saves, and not because it is slow.
        if any(each.kind == times.SAVING and each.first_rank == self._straggler for each in bottlenecks):
            straggler = None
        sign_of_life = self._last_sign_of_life(members, hang, now, has_trained=active_age >= 0)
        progress = self._progress(now)
        if timed_out := self._timed_out_hang(members, progress, now):
            hang = timed_out
        elif hang and hang.kind != figures.RENDEZVOUS:
            self._last_hang = now, hang, analysis.waiting_ranks(members)
        else:
            self._last_hang = None
        still_for = min(active_age, sign_of_life) if sign_of_life >= 0 else active_age
        if hang is None and still_for >= _STANDSTILL_SECONDS:
            hang = analysis.standstill(members, still_for)
        return Summary(
            self._attempt,
            len(pods),
            active_age,
            sign_of_life,
            progress,
            (hang,) if hang else (),
            (straggler,) if straggler else (),
            min((pod for pod in pods if self._reports[pod][1].is_unwatched), default=""),
            breakdowns,
            bottlenecks,
        )

    def profile(self) -> Profile:
        now = time.monotonic()
        return self._time.profile(self._answering_pods(now), now)

    def _last_sign_of_life(
        self, members: list[Member], hang: Hang | None, now: float, *, has_trained: bool
    ) -> float:
        """In training, output counts only from a rank that moves: one that hangs may log a heartbeat."""
        if any(self._reports[pod][1].is_saving for pod in self._answering_pods(now)):
            return 0.0
        ages = {
            pod: _youngest([_older(age, now - at) for age in (report.output_age, report.work_age)])
            for pod, (at, report) in self._reports.items()
        }
        if not has_trained:
            return _youngest([*ages.values()])
        pods = {group.pod for group in hang.awaited} if hang else ages.keys()
        free = (m for m in members if m.pod in pods and not m.process.waits and not m.process.state)
        return _youngest([max(ages[m.pod], m.process.moved_age) for m in free if ages.get(m.pod, -1) >= 0])

    def _timed_out_hang(
        self, members: list[Member], progress: tuple[Progress, ...], now: float
    ) -> Hang | None:
        """Ranks time out one by one, and the first to leave is not the one that the others waited for.

        It has lasted 0 seconds, so that it explains a time-out but is not reported: it may only have ended.
        """
        if self._last_hang is None:
            return None
        seen_at, hang, waited = self._last_hang
        ago = now - seen_at
        has_stepped = any(0 <= each.last_step_age < ago for each in progress)
        if ago > _TIMED_OUT_SECONDS or has_stepped or not analysis.have_only_given_up(members, waited, ago):
            return None
        return hang._replace(seconds=0.0)

    def _progress(self, now: float) -> tuple[Progress, ...]:
        """That of the pod to which the script reports, or else of the one that has stepped last."""
        known = [
            progress._replace(
                first_step_age=_older(progress.first_step_age, now - at),
                last_step_age=_older(progress.last_step_age, now - at),
            )
            for at, report in self._reports.values()
            for progress in report.progress[:1]
        ]
        known.sort(
            key=lambda p: (p.percent < 0 and not p.metrics, p.last_step_age < 0, p.last_step_age, -p.step)
        )
        saves = [
            _older(each.last_save_age, now - at)
            for at, report in self._reports.values()
            for each in report.progress
        ]
        return tuple(each._replace(last_save_age=_youngest(saves)) for each in known[:1])

    def _want_stacks(self, now: float) -> None:
        if now >= self._stacks_until:
            self._stacks_from = now
        self._stacks_until = now + _STACKS_SECONDS + 2 * self._interval

    def stacks(self) -> Stacks:
        now = time.monotonic()
        self._want_stacks(now)
        reports = [self._reports[pod] for pod in self._answering_pods(now)]
        is_complete = all(report.has_stacks and at > self._stacks_from for at, report in reports)
        members = self._members(now)
        # A launcher, or a helper of a rank, is of interest only until there are ranks.
        with_ranks = {member.pod for member in members if member.process.rank >= 0}
        shown = (member for member in members if member.process.rank >= 0 or member.pod not in with_ranks)
        groups = grouped(
            shown, lambda m: (m.process.state, m.process.stack, m.process.helpers), with_stack=True
        )
        # Of two that are equally rare, the one that waits for nobody is the odd one.
        groups.sort(key=lambda group: (group.number, bool(group.waits)))
        return Stacks(
            is_complete, len(reports), tuple(groups[:_MOST_STACKS]), max(len(groups) - _MOST_STACKS, 0)
        )
