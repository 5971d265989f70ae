"""Cost files as people save them, and what a run of either WPO script keeps of one."""

import json

import numpy as np
import pytest
from helpers import command_line, pixel_wpo, read_rows, train, wpo_spo

both = pytest.mark.parametrize("script", [pixel_wpo, wpo_spo], ids=lambda module: module.ALGORITHM)
FLAGS = {  # both envs have four actions
    pixel_wpo: "--env-id benchmark.maze.env:HarmlessMaze-v0 --cost",
    wpo_spo: "--env-id FrozenLake-v1 --cost-matrix",
}
ZERO_ONE = 1 - np.eye(4)
DISTANCES = "0,1,2,3\n1,0,1,2\n2,1,0,1\n3,2,1,0\n"  # its first row could pass for a header


def read(script, folder, text):
    path = folder / "my costs.txt"
    path.write_bytes(text.encode())
    return script.read_cost_matrix(str(path))


@both
@pytest.mark.parametrize(
    "text",
    [
        "0,1,4\n2,0,4.5\n4,4,0\n",
        "0 1   4\n  2 0 4.5\n4 4 0",
        "0;1;4;\r\n;;;\r\n2; 0; 4.5;\r\n\r\n4;4;0;\r\n",
        "\ufeff0\t1\t4\n2\t0\t45e-1\n4\t4\t0.0\n\t\t\n",
        '# left, right, pickup\n"0", "1", "4"\n2, 0, 4.5  # from right\n4, 4, 0\n,,\n',
        ",left,right,pickup\nleft,0,1,4\nright,2,0,4.5\npickup,4,4,0\n",
        ",0,1,2\n0,0,1,4\n1,2,0,4.5\n2,4,4,0\n",
        "Costs, 2026\n\n0;1;4\n2;0;4.5\n4;4;0\n",
        "0,1,2\n0,1,4\n2,0,4.5\n4,4,0\n",
        "left\tright\tpick up\n0\t1\t4\n2\t0\t4.5\n4\t4\t0\n",
        "go (left) now,0,1,4\nCafe\u0301 →,2,0,4.5\nNo. three,4,4,0\n",
        "go left 1,0,1,4\nright,2,0,4.5\n3 up,4,4,0\n",
        'from / to;←;"right, #2";Pick up\r\n←;0;1;4\r\n"right, #2";2;0;4.5\r\npick up;4;4;0\r\n',
        "from,1,2,3\n1,0,1,4\n2,2,0,4.5\n3,4,4,0\n",
        "0;1;4\n2;0;4,5\n4;4;0\n",
        "0,1,4\n2,0,4.5\n4,4,0\n\nSource: our own estimates, 2026\n",
        "Table 2\n0 1 4\n2 0 4.5\n4 4 0\nPage 1 of 1\n",
        "a;b;c\n0;1;4\n2;0;4.5\n4;4;0\nExported on Monday, by me\n",
    ],
)
def test_cost_files_as_people_save_them(script, text, tmp_path):
    assert read(script, tmp_path, text) == [[0, 1, 4], [2, 0, 4.5], [4, 4, 0]]


@pytest.mark.parametrize("text", ["0,1\n1,0", "0 1\n0 1\n1 0", ",0,1\n0,0,1\n1,1,0", "a,0,1\nb,1,0"])
def test_two_actions_whose_costs_look_like_their_numbers(text, tmp_path):
    assert read(wpo_spo, tmp_path, text) == [[0, 1], [1, 0]]


@both
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,1\n\n1,0,-2\n1,1,0", "line 3, column 3: a cost must be finite and 0 or more, not -2"),
        ("0,nan,1\n1,0,1\n1,1,0", "line 1, column 2: a cost must be finite"),
        ("0,1,1\n1,0,1\ninf,1,0", "line 3, column 1: a cost must be finite"),
        ("0,1,1\n1,3,1\n1,1,0", "line 2, column 2: the diagonal must be 0, not 3"),
        ("0,1,1\n1,0,1", "lines 1 to 2: 2 rows of 3 costs are not a square"),
        ("0,1,1\n1,0,1\n1,1,0\n1,1,1", "line 4 is row 4"),
        (",a,b,c\na,0,1,1\nb,1,0,1\nc,1,1,0\nTotal,2,2,2", "line 5 is row 4"),
        (",a,b,c\na,0,1,\nb,1,0,1\nc,1,1,0", "line 2 has 3 entries, where other rows have 4"),
        ("0,,1\n1,0,1\n1,1,0", "line 1, column 2: '' is not a number"),
        ("0,1,x\n1,0,1\n1,1,0", "line 1, column 3: 'x' is not a number"),
        ("0,#REF!,1\n1,0,1\n1,1,0", "line 1, column 2: '#REF!' is not a number"),
        ("0;1,500;1\n1;0;1\n1;1;0", "'1,500' is not a number. Write one like 1500 or 1.5"),
        ("0;1,5;1\n1;0;1\n1.250;1;0", "line 3: the costs mix decimal commas with points"),
        ("", "holds no row of costs"),
        (",a,b,c\nb,0,1,1\na,1,0,1\nc,1,1,0", "line 2: row 1 is 'b'. Give rows the header's order"),
        (",a,b,c\na,0,1,1\nb,1,0,1\nc,1,1,7", "line 4, column 4: the diagonal"),
    ],
)
def test_bad_cost_files_are_refused_with_the_place(script, text, message, tmp_path):
    with pytest.raises(script.RunError, match=message):
        read(script, tmp_path, text)


@pytest.mark.parametrize(("size", "message"), [(200_000, "cannot be read as a table"), (2**22 + 1, "is over 4 MB")])
def test_a_huge_line_or_file_is_refused(size, message, tmp_path):
    with pytest.raises(wpo_spo.RunError, match=message):
        read(wpo_spo, tmp_path, "1" * size)


def test_four_by_four_costs_for_three_actions_leave_no_folder(tmp_path):
    path = tmp_path / "costs.csv"
    path.write_text(DISTANCES)
    with pytest.raises(wpo_spo.RunError, match="has 4 x 4 costs, but the env has 3 actions"):
        train(wpo_spo, tmp_path / "run", f"--env-id Acrobot-v1 --cost-matrix {path}")
    assert not (tmp_path / "run").exists()


@pytest.fixture
def costs(tmp_path):
    path = tmp_path / "costs.txt"
    np.savetxt(path, 3 * ZERO_ONE)
    return path


def resume(script, folder, *flags):
    script.train(script.parse_args(["--resume", str(folder), "--total-timesteps", "32", *flags]))


@pytest.mark.slow
@both
def test_a_finished_run_has_no_changed_settings_until_its_file_is_edited(script, costs, tmp_path):
    flags = f"{FLAGS[script]} {costs} --total-timesteps 16"
    train(script, tmp_path / "run", flags)
    config = json.loads((tmp_path / "run/config.json").read_text())
    args = script.parse_args(command_line(script, "", flags)[:-2])
    assert config["settings"]["file_costs"] == {str(costs): (3 * ZERO_ONE).tolist()}
    assert script.changed_settings(config, script.validate(args)) == []

    np.savetxt(costs, ZERO_ONE)
    assert len(script.changed_settings(config, script.validate(args))) == 1


@pytest.mark.slow
@both
def test_an_edited_file_is_refused_however_the_run_is_resumed(script, costs, tmp_path):
    folder = tmp_path / "run"
    flags = f"{FLAGS[script]} {costs}"
    train(script, folder, f"{flags} --total-timesteps 16")
    np.savetxt(costs, ZERO_ONE)
    with pytest.raises(script.RunError, match="other settings: .*costs"):
        resume(script, folder)
    with pytest.raises(script.RunError, match="other settings: .*costs"):
        resume(script, folder, *flags.split())
    with pytest.raises(script.RunError, match="other settings: .*costs"):
        train(script, folder, flags)


@pytest.mark.slow
@both
def test_a_run_resumes_from_its_own_numbers_once_the_file_is_gone(script, costs, tmp_path):
    folder = tmp_path / "run"
    flags = f"{FLAGS[script]} {costs}"
    whole = train(script, tmp_path / "whole", f"{flags} --total-timesteps 48")
    train(script, folder, f"{flags} --total-timesteps 16")
    costs.unlink()
    resume(script, folder)
    assert read_rows(folder) == whole[:2]
    assert train(script, folder, f"{flags} --total-timesteps 48") == whole


def test_a_cost_matrix_may_move_but_not_be_dropped(costs, tmp_path):
    folder = tmp_path / "run"
    train(wpo_spo, folder, f"{FLAGS[wpo_spo]} {costs} --total-timesteps 16")
    moved = costs.rename(tmp_path / "moved.txt")
    assert len(train(wpo_spo, folder, f"{FLAGS[wpo_spo]} {moved}")) == 2
    with pytest.raises(wpo_spo.RunError, match="other costs"):
        train(wpo_spo, folder, "--env-id FrozenLake-v1")


def test_init_from_takes_the_weights_and_keeps_the_new_costs(costs, tmp_path):
    train(wpo_spo, tmp_path / "source", "--env-id FrozenLake-v1")
    train(wpo_spo, tmp_path / "new", f"{FLAGS[wpo_spo]} {costs} --init-from {tmp_path / 'source'}")
    np.testing.assert_array_equal(wpo_spo.load_policy(tmp_path / "new").network.cost, 3 * ZERO_ONE)


def test_a_run_of_format_3_has_its_costs_among_the_weights(costs, tmp_path):
    folder = tmp_path / "run"
    flags = f"{FLAGS[wpo_spo]} {costs}"
    train(wpo_spo, folder, f"{flags} --total-timesteps 16")
    state = wpo_spo.read_checkpoint(folder)
    state |= state.pop("training")
    state |= state.pop("envs")
    state["config"]["format_version"] = 3
    del state["config"]["settings"]["file_costs"]
    wpo_spo.write_atomically(folder / "checkpoint.pt", state)
    args = wpo_spo.validate(wpo_spo.parse_args(command_line(wpo_spo, folder, flags)))
    assert wpo_spo.changed_settings(state["config"], args) == []

    np.savetxt(costs, ZERO_ONE)
    with pytest.raises(wpo_spo.RunError, match="other costs"):
        resume(wpo_spo, folder)
    costs.unlink()
    resume(wpo_spo, folder)
    assert len(read_rows(folder)) == 2
