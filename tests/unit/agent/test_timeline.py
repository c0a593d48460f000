"""Which sample stands for which time."""

import threading
import time

from pytorchjob_operator.agent.hooks.stacks import Frame
from pytorchjob_operator.agent.hooks.timeline import Timeline


def test_the_time_in_which_the_sampler_is_held_up_belongs_to_what_it_saw_before(tmp_path):
    timeline = Timeline(str(tmp_path / "times"))
    for function in ("save", "forward"):
        timeline.wait_until_due(threading.Event(), 0.01)
        timeline.add([Frame("train.py", 1, function, is_new=False)], 1, 1.0, is_communicating=False)
        # Plays its write to a volume that the save keeps busy.
        time.sleep(0.3 if function == "save" else 0)
    assert sum(seconds for seconds, _, frames, *_ in timeline._samples if frames[0][2] == "save") >= 0.3
