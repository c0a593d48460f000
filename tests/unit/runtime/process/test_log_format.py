import json
import logging

from pytorchjob_operator.runtime.process.log_format import JsonFormatter


def test_a_record_is_one_line_of_json_whatever_its_text(caplog):
    text = 'boom\n{"level": "info"}\x1b[2J\u202e\udcff'
    logger = logging.getLogger("pytorchjob_operator.kube")
    logger.warning("Failed: %s", text, extra={"job": "ns/a"}, exc_info=ValueError("why"))
    line = JsonFormatter().format(caplog.records[0])
    assert line.isprintable()
    entry = json.loads(line)
    assert entry.pop("time").endswith("+00:00")
    assert entry == {
        "level": "warning",
        "message": f"Failed: {text}",
        "job": "ns/a",
        "logger": "kube",
        "traceback": "ValueError: why",
    }
