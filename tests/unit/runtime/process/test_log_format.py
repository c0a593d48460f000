import json
import logging

from pytorchjob_operator.runtime.process.log_format import JsonFormatter


def test_a_record_is_one_line_of_json_whatever_its_text():
    text = 'boom\n{"level": "info"}\x1b[2J\u202e\udcff'
    logger = logging.getLogger("pytorchjob_operator.kube")
    error = (ValueError, ValueError("why"), None)
    record = logger.makeRecord(
        logger.name, logging.WARNING, "", 0, "Failed: %s", (text,), error, extra={"job": "ns/a"}
    )
    line = JsonFormatter().format(record)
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
