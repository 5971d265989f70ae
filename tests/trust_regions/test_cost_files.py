"""Cost files as people save them, and what a run of either WPO script keeps of one."""

import inspect
import json

import numpy as np
import pytest
from helpers import make_args, resume, train

import wpo_spo
import wpo_spo_procgen as pixel_wpo


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0\t1\t4\n2\t0\t45e-1\n4\t4\t0.0\n\t\t\n",
        "Costs, 2026\r\n0;1;4;\r\n;;;\r\n2; 0; 4,5;\r\n\r\n4;4;0;\r\n",
        '# left, right, pickup\n"0", "1", "4"\n2, 0, 4.5  # from right\n4, 4, 0\n,,\n',
        ",left,right,pickup\ngo left 1,0,1,4\nright,2,0,4.5\npickup,4,4,0\n\nSource: our estimates, 2026\n",
        ",0,1,2\n0,0,1,4\n1,2,0,4.5\n2,4,4,0\n",
        "Table 2\n0 1   4\n  2 0 4.5\n4 4 0\nSee page 1 of 1\n",
    ],
)
def test_cost_files_as_people_save_them(text, tmp_path):
    (tmp_path / "my costs").write_bytes(text.encode())
    assert wpo_spo.read_costs(str(tmp_path / "my costs")) == [[0, 1, 4], [2, 0, 4.5], [4, 4, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,1\n\n1,0,-2\n1,1,0", "line 3.* '-2' is not a cost"),
        ("0;1,500;1\n1;0;1\n1;1;0", "line 1.* '1,500' is not a cost"),
        ("0;1,5;1\n1;0;1\n1.250;1;0", "decimal commas with points"),
        ("a,0,1,nan\nb,1,0,1\nc,2,1,0", "line 1, 'nan' is not a cost"),
        ("0,1,1\n1,3,1\n1,1,0", "line 2.* diagonal must be 0, not 3"),
        ("0,1,1\n1,0,1\n2,5,1,0", "line 3 there are more or fewer entries"),
        ("0,1,2,3\n1,0,1,2\n2,1,0,1\n3,2,1,0", "has 4 whole rows of costs, but the env has 3 actions"),
    ],
)
def test_a_bad_cost_file_is_refused_by_its_cause_and_leaves_no_folder(text, message, tmp_path):
    (tmp_path / "costs").write_text(text)
    with pytest.raises(wpo_spo.RunError, match=message):
        train(wpo_spo, tmp_path / "run", f"--env-id Acrobot-v1 --cost-matrix {tmp_path / 'costs'}")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["numeric_rows", "read_costs", "costs_of_file", "file_cost"])
def test_both_scripts_have_one_reader(name):
    assert inspect.getsource(getattr(wpo_spo, name)) == inspect.getsource(getattr(pixel_wpo, name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags"),
    [
        (wpo_spo, "--env-id FrozenLake-v1 --cost-matrix"),
        (pixel_wpo, "--env-id benchmark.maze.env:HarmlessMaze-v0 --cost"),
    ],
)
def test_a_run_keeps_its_costs_when_the_file_is_edited_or_gone(script, flags, tmp_path):
    costs = (1 - np.eye(4)) * np.arange(16).reshape(4, 4)
    path = tmp_path / "costs"
    np.savetxt(path, costs)
    whole = train(script, tmp_path / "whole", f"{flags} {path}")
    train(script, tmp_path / "run", f"{flags} {path} --total-timesteps 16")
    settings = json.loads((tmp_path / "run/config.json").read_text())["settings"]
    assert settings["file_costs"] == {str(path): costs.tolist()}

    np.savetxt(path, costs.T)
    with pytest.raises(script.RunError, match="file.costs"):
        resume(script, tmp_path / "run")
    path.unlink()
    assert train(script, tmp_path / "run", f"{flags} {path}") == whole


def test_naming_procgens_default_cost_is_the_same_run():
    assert [make_args(pixel_wpo, f"--cost {name}").cost for name in ("Joystick", "zero_one")] == [None, "zero-one"]
