"""The success policy: whose exit 0 ends the job."""

from pytorchjob_operator.api.attempt_parts import AttemptRules
from pytorchjob_operator.api.job import Job, RestartPolicy, Shape
from pytorchjob_operator.api.names import Role
from pytorchjob_operator.policy.observe.view import View


def _master_decides(job: Job, shape: Shape) -> bool:
    return shape.masters > 0 and job.options.success_policy == "Master"


def can_succeed(job: Job, shape: Shape, rules: AttemptRules) -> bool:
    roles = [Role.MASTER] if _master_decides(job, shape) else rules.restart_policies
    return all(rules.restart_policy(role) is not RestartPolicy.ALWAYS for role in roles)


def deciding_ranks(view: View) -> frozenset[int]:
    """The finished ranks that meet the success policy. Empty while it is not met."""
    finished, shape = view.finished, view.attempt.shape
    if not finished or _master_decides(view.job, shape):
        return finished & {0}
    if view.node_range is None:
        is_met = len(finished) == shape.size
    else:
        # An elastic worker that has not started has nothing left to join.
        is_met = view.job.options.success_policy != "AllRanks" or not any(
            rank not in finished and pod.has_begun for rank, pod in view.current_pods.items()
        )
    return finished if is_met else frozenset()
