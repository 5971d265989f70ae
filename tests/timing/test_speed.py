"""speed.py and gpu_check.py, on stand-ins for a script, for CleanRL and for the CUDA tests."""

import pandas as pd
import pytest

from benchmark import gpu_check, speed
from benchmark.cli import UserError
from benchmark.timing import cleanrl

TWO_AGENTS = """
import pathlib, sys
run = pathlib.Path(sys.argv[-1])
run.mkdir()
(run / "config.json").write_text('{"path": "fp32"}')
rows = [f"{step},{agent},{sps}" for step, sps in enumerate([1, 900, 200, 100]) for agent in (1, 2)]
(run / "metrics.csv").write_text("\\n".join(["global_step,agent,sps", *rows]))
"""
CLEANRL = """
from tensorboard.summary.writer.event_file_writer import EventFileWriter, event_pb2
writer = EventFileWriter("runs/starpilot")
for second in (500, 516, 520, 528):
    writer.add_event(event_pb2.Event(wall_time=second, summary={"value": [{"tag": "charts/SPS", "simple_value": 1}]}))
writer.close()
"""
HANG = "import time; time.sleep(60)"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """With a GPU, one CUDA test that passes, and a CleanRL that pip cannot fetch."""
    found = {"gpu": "Card"}
    monkeypatch.setattr(speed, "this_machine", lambda _: found)
    monkeypatch.setattr(gpu_check, "CUDA_TESTS", ["-c", "print('1 passed')"])
    monkeypatch.setattr(cleanrl, "install", lambda folder: (folder / "cleanrl").exists())
    monkeypatch.chdir(tmp_path)
    return found


def peer(folder, source):
    (folder / "cleanrl").mkdir()
    (folder / "cleanrl/ppo_procgen.py").write_text(source)
    return folder


@pytest.mark.slow
def test_the_csv_gains_median_rates_without_the_warm_up(machine, tmp_path):
    (tmp_path / "my script.py").write_text(TWO_AGENTS)
    out = tmp_path / "speed.csv"
    out.write_text("method,steps_per_second\nearlier,7\n")
    speed.main(speed.Args(("CleanRL", "my script.py"), ("small",), peer_dir=peer(tmp_path, CLEANRL), out=out))

    table = pd.read_csv(out)
    assert table["steps_per_second"].tolist() == [7, 16 * 64 / 8, 200]
    assert table.loc[2, ["slowest", "fastest", "speed_ratio", "gpu"]].tolist() == [100, 900, 1.56, "Card"]


@pytest.mark.slow
def test_a_real_script_is_timed_on_the_real_machine(tmp_path):
    args = speed.Args(("ppo --no-cuda --no-bf16",), ("small",), iterations=1, num_steps=1, out=tmp_path / "speed.csv")
    speed.main(args)
    [row] = pd.read_csv(args.out).itertuples()
    assert "fp32" in row.path
    assert row.steps_per_second > 0


@pytest.mark.parametrize(
    ("given", "message"), [({"methods": ("ppo", "pop")}, "'pop'"), ({"iterations": 0}, "--iterations"), ({}, "fetch")]
)
def test_what_cannot_work_is_refused_before_anything_is_timed(machine, tmp_path, given, message):
    with pytest.raises(UserError, match=message):
        speed.main(speed.Args(peer_dir=tmp_path, **given))
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("gpu", "tests", "cleanrl_source", "message"),
    [
        ("", "print('1 passed')", "", "finds no GPU"),
        ("Card", "print('9 skipped')", "", "every CUDA test was skipped"),
        ("Card", "print('1 failed, 8 passed'); exit(1)", "", "CUDA tests failed"),
        ("Card", f"print('8 passed'); {HANG}", "", "CUDA tests did not end"),
        ("Card", "print('1 passed')", HANG, "CleanRL did not end"),
    ],
)
@pytest.mark.slow
def test_the_check_fails_and_its_page_says_why(machine, tmp_path, gpu, tests, cleanrl_source, message):
    machine["gpu"] = gpu
    gpu_check.CUDA_TESTS[1] = tests
    minutes = 0.025 if "did not end" in message else 1
    with pytest.raises(UserError, match=message):
        gpu_check.main(gpu_check.Args(tmp_path / "page.md", minutes, peer(tmp_path, cleanrl_source)))
    assert message in (tmp_path / "page.md").read_text()


def test_only_a_missing_cleanrl_is_skipped(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(speed, "measure", lambda args, *_, **__: pd.DataFrame({"method": args.methods}))
    *_, skipped, table, verdict = gpu_check.findings(gpu_check.Args(peer_dir=tmp_path))
    assert skipped.startswith("Skipped: pip could not fetch CleanRL")
    assert table.split() == ["method", "ppo", "dualadv"]
    assert verdict == "Passed"
