import pytest

from pytorchjob_operator.api.launchers import launcher_of


def name_of(container):
    launcher = launcher_of(container)
    return launcher and launcher.name


COMMANDS = {
    "torchrun train.py": "torchrun",
    "/opt/conda/bin/python3.11 -u -m torch.distributed.run train.py": "torchrun",
    "python -m torch.distributed.launch --use_env train.py": "torchrun",
    "env A=1 timeout 2h torchrun train.py": "torchrun",
    "conda run -n ml deepspeed train.py": "DeepSpeed",
    "uv run accelerate launch train.py": "accelerate",
    "fabric run train.py": "Lightning",
    "mpiexec -n 2 python train.py": "mpirun",
    "python train.py --deepspeed ds.json --launcher torchrun": "python",
    "python -m trainer.main": "python",
    "accelerate config": None,
    "pip install deepspeed": None,
    "bash run.sh torchrun": None,
    "./run.sh": None,
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_launcher_is_recognised_however_the_command_is_given(command):
    program, *args = command.split()
    assert name_of({"command": [program], "args": args}) == COMMANDS[command]
    assert name_of({"args": [program, *args]}) == COMMANDS[command]
    assert (
        name_of({"command": ["/bin/bash", "-lc"], "args": [f"cd /code && exec {command}"]})
        == COMMANDS[command]
    )


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("python download.py\ntorchrun \\\n  train.py 2>&1 | tee log\npython upload.py", "torchrun"),
        ("python train.py >log 2>&1; echo done", "python"),
        ("python download.py && ./train.sh", None),
        ("# don't use torchrun\necho 'a; torchrun b' \"c; deepspeed d\"\n./run.sh", None),
        ("cat >run.sh <<-'EOF'\ndeepspeed isn't run\n\tEOF\ntorchrun train.py", "torchrun"),
        ("if true; then A=$(date +%s) mpirun a; fi", "mpirun"),
        ("echo 'never closed; torchrun", None),
        ("", None),
    ],
)
def test_only_what_a_script_runs_counts(script, name):
    assert name_of({"command": ["sh", "-c", script]}) == name
