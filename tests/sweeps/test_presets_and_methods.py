"""Which runs a sweep asks for, with which settings, and what the manual and --help say of them."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT, ppo
from sweeps.sweep_helpers import planned, settings

from benchmark import reproduce
from benchmark.recipes.build import RECIPES, script_source
from benchmark.sweeps.folders import examine
from benchmark.sweeps.hours import format_hours, hours_left
from benchmark.sweeps.methods import METHODS
from benchmark.sweeps.presets import ALL_GAMES, MAZE, PRESETS

MANUAL = (ROOT / "docs/sweeps.md").read_text(encoding="utf-8")


def manual_table(heading):
    """The cells of each row in a section, by the name in its first cell."""
    section = MANUAL.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    return {row[0].strip("`"): row[1:] for row in rows}


def dry_run(out, capsys, text):
    reproduce.main(["--out", str(out), "--dry-run", "--seeds", "1", *shlex.split(text)])
    return capsys.readouterr()


def test_the_manual_lists_every_method_and_no_other():
    assert sorted(manual_table("Methods")) == sorted(METHODS)


def test_the_manual_lists_every_preset_and_no_other():
    assert sorted(manual_table("Presets")) == sorted(PRESETS)


def test_help_lists_the_presets_the_games_and_the_methods(capsys):
    with pytest.raises(SystemExit):
        reproduce.main(["--help"])
    words = re.findall(r"[\w.-]+", capsys.readouterr().out)
    assert {*PRESETS, *ALL_GAMES, *METHODS} <= set(words)


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_is_valid_and_has_the_runs_and_hours_in_the_manual(tmp_path, preset):
    _, runs, _, hours = manual_table("Presets")[preset]
    requests = planned(tmp_path, f"--preset {preset}")
    assert len({request.run_dir for request in requests}) == int(runs)

    first_seed = [examine(request) for request in requests if request.name.endswith("seed 1")]
    known = [own for own in map(hours_left, first_seed) if own]
    if known:
        assert hours.split()[0] == format_hours(sum(known) * len(PRESETS[preset].seeds))
    assert ("not measured" in hours or "CPU" in hours) == (len(known) < len(first_seed))


@pytest.mark.slow
def test_every_method_has_valid_flags(tmp_path):
    requests = planned(tmp_path, f"--preset smoke --seeds 1 --methods {' '.join(METHODS)}")
    assert [examine(request).steps for request in requests] == [512] * len(METHODS)


def test_a_dry_run_prints_commands_that_the_scripts_read_and_writes_nothing(tmp_path, capsys):
    output = dry_run(tmp_path / "a b", capsys, "--preset QUICK --methods ppo -- --gamma 0.5").out
    args = ppo.parse_args(shlex.split(output.splitlines()[0])[2:])
    assert args.gamma == 0.5
    assert args.run_dir == str(tmp_path / "a b/runs/bigfish__ppo__1")
    assert not list(tmp_path.iterdir())


def test_a_dry_run_gives_hours_only_for_what_was_timed(tmp_path, capsys):
    """49,987,584 steps take 0.545 hours at PPO's 25,500 a second, and 1.714 at the dual agents' 8,100."""
    edited = tmp_path / "mine.py"
    edited.write_text(ppo.SOURCE.replace("nn.Flatten(),", "nn.Flatten(), nn.Tanh(),"), encoding="utf-8")
    output = dry_run(tmp_path, capsys, f"--games maze --methods ppo dualadv ppo-impoola2 wpo {edited}").out
    assert "About 2.3 GPU-hours for 2 runs, at the rates measured on one H200" in output
    assert "No GPU rate has been measured for 3 runs, of: ppo-impoola2, wpo, mine." in output


def test_a_sweep_on_the_cpu_says_nothing_of_gpus(tmp_path, capsys):
    assert "GPU" not in dry_run(tmp_path / "out", capsys, "--games maze --methods ppo --no-cuda").out.splitlines()[-1]


def test_daac_gets_its_authors_settings_on_the_easy_protocol_alone(tmp_path):
    def tuned(text):
        runs = settings(tmp_path, f"--seeds 1 {text}")
        return [(args.value_epochs, args.value_freq, args.adv_coef) for args in runs]

    easy = tuned("--preset easy --methods daac --games plunder bigfish maze")
    assert easy == [(1, 8, 0.3), (9, 32, 0.05), (9, 1, 0.25)]
    assert tuned("--preset paper --methods daac --games ALL") == [(9, 1, 0.25)] * 16
    own = tuned("--preset easy --methods 'mine=daac --value-freq 2' --games procgen:procgen-plunder-v0")
    assert own == [(1, 2, 0.3)]


@pytest.mark.parametrize("preset", ["easy", "baselines"])
def test_idaac_gets_its_authors_settings_and_dual_daac_gets_daacs(tmp_path, preset):
    """The values are from hyperparams.py in rraileanu/idaac."""
    runs = settings(tmp_path, f"--preset {preset} --seeds 1 --methods idaac --games plunder miner bigfish maze")
    found = [(args.value_freq, args.order_coef, args.order_hidden) for args in runs]
    assert found == [(8, 0.1, 0), (32, 0.1, 64), (32, 0.01, 4), (1, 0.001, 0)]

    [dual] = settings(tmp_path, f"--preset {preset} --seeds 1 --methods dualadv-daac --games plunder")
    assert (dual.value_epochs, dual.value_freq, dual.adv_coef) == (1, 8, 0.3)


def test_the_baselines_preset_has_every_recipe():
    assert set(PRESETS["baselines"].methods) == {"ppo", "daac", "dualadv", *RECIPES}


def test_a_recipes_script_is_written_under_out_and_an_edit_of_it_is_kept(tmp_path):
    [request] = planned(tmp_path, "--preset verify --games maze --methods UCB_DrAC")
    assert request.script == tmp_path / "scripts/ucb_drac_procgen.py"

    request.script.write_text("# an edit")
    planned(tmp_path, "--preset verify --methods ucb-drac")
    assert request.script.read_text(encoding="utf-8") == script_source("ucb-drac")
    assert (tmp_path / "scripts/ucb_drac_procgen.1.py").read_text() == "# an edit"


def test_ppgs_phases_fit_the_learning_check(tmp_path):
    [args] = settings(tmp_path, "--preset learning --methods ppg --seeds 1")
    assert ppo.num_iterations(args) // args.phase_iterations == 4


def test_distill_has_its_authors_scaling_and_weights_on_procgen_only(tmp_path):
    runs = settings(tmp_path, f"--seeds 1 --games bigfish {MAZE} --methods distill 'own=distill --reward-gamma 0.9'")
    found = [(args.reward_gamma, args.encoder_init) for args in runs]
    assert found == [(0.999, "pytorch"), (0.9, "pytorch"), (0.99, "glorot"), (0.9, "glorot")]


def test_the_frontier_has_impoolas_published_settings(tmp_path):
    args = settings(tmp_path, "--preset frontier --games maze --seeds 1")[-1]
    assert (args.encoder, args.encoder_width, args.encoder_init, args.gamma) == ("impoola", 2, "pytorch", 0.99)
    assert (args.learning_rate, args.alpha, args.attack_coef) == (7e-4 / 2, 1, 1)


def test_a_named_method_takes_flags_and_a_grid_multiplies_those_that_have_its_flag(tmp_path):
    text = "--seeds 1 --games maze --methods ppo 'a3=DualAdv --alpha=3' --grid attack_coef=0,0.1 anneal-lr=true"
    plain, *duals = settings(tmp_path, text)
    assert (plain.exp_name, plain.anneal_lr) == ("ppo anneal-lr=true", True)
    assert [(args.exp_name, args.alpha, args.attack_coef) for args in duals] == [
        ("a3 attack-coef=0 anneal-lr=true", 3, 0),
        ("a3 attack-coef=0.1 anneal-lr=true", 3, 0.1),
    ]


def test_a_script_may_have_any_path_and_flags_with_an_equals_sign(tmp_path):
    (tmp_path / "lr=3 --x").mkdir()
    odd = shutil.copy(ppo.__file__, tmp_path / "lr=3 --x/my ppo.py")
    plain = shutil.copy(ppo.__file__, tmp_path / "plain.py")
    methods = shlex.join([str(odd), f"{plain} --env-options center_agent=False"])
    runs = settings(tmp_path, f"--seeds 1 --games maze --methods {methods}")
    assert [(args.exp_name, args.env_options) for args in runs] == [("my ppo", {}), ("plain", {"center_agent": False})]


def test_env_options_of_a_method_a_grid_and_all_scripts_add_up(tmp_path):
    method = "'ppo --env-options use_backgrounds=False'"
    grid = "test-env-options=distribution_mode=easy,hard env_options=restrict_themes=true"
    runs = settings(
        tmp_path, f"--seeds 1 --games maze --methods {method} --grid {grid} -- --env-options center_agent=0"
    )
    assert [args.test_env_options for args in runs] == [{"distribution_mode": "easy"}, {"distribution_mode": "hard"}]
    assert runs[1].env_options == {"use_backgrounds": False, "restrict_themes": True, "center_agent": 0}


def test_flags_that_make_two_methods_the_same_get_a_warning(tmp_path, capsys):
    methods = "--games maze heist --methods 'lo=ppo_procgen.py --learning-rate 1e-4' 'hi=ppo --learning-rate 1e-3' daac"
    assert "warning" not in dry_run(tmp_path, capsys, methods).err
    warnings = dry_run(tmp_path, capsys, f"{methods} -- --learning-rate 5e-4").err
    assert re.findall(r"warning: (.*) are the same method", warnings) == ["lo and hi"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--preset huge", "Choose from: paper"),
        ("--games bigfsh", "bigfish, bossfight"),
        ("--methods sac", "neither a script nor one of: .*plr"),
        ("--add missing.py", "there is no file"),
        ("--add ppo", "two methods have one name"),
        ("--grid alpha", "--grid takes flag=value"),
        ("--grid beta=1,2", "none of the methods has a flag --beta"),
        ("--grid alpha=1,-1", "--alpha -1.0: Input should be"),
        ("--grid env-options=True,False", "env-options=KEY=value"),
        ("--grid env-options=backgrounds=True,False", "Choose from: use_backgrounds"),
        ("--minutes 0", "--minutes must be above 0"),
        ("--minutes 5 --slurm", "not for --slurm"),
        ("--workers 0", "--workers must be 1 or more"),
        ("--sbatch time=5", "--sbatch needs --slurm"),
        ("--slurm --sbatch time=12:00", "a number of minutes"),
        ("--published missing.csv", "missing.csv"),
        ("--preset verify --published my.csv", "has its own report"),
        ("--report-only", "holds no runs"),
        ("-- --alpha 2", "ppo_procgen.py does not take these flags"),
    ],
)
def test_mistakes_are_named_before_anything_runs(tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        reproduce.main(["--out", str(tmp_path), "--games", "bigfish", "--seeds", "1", *flags.split()])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("out", ["", "s3://bucket/run"])
def test_an_out_that_is_no_local_folder_is_refused(out, capsys):
    with pytest.raises(SystemExit):
        reproduce.main(["--out", out, "--dry-run"])
    assert "not a local folder" in " ".join(capsys.readouterr().err.replace("│", "").split())
