"""How many GPU-hours a sweep has left, where a rate was measured for its runs."""

from benchmark.analysis.markup import count
from benchmark.folders.code import script_code
from benchmark.sweeps.folders import Finding, Status
from benchmark.sweeps.plan import make_job, steps_left
from benchmark.timing.rates import CARD, gpu_hours
from ppo_procgen import is_gymnasium

SIZES = ("encoder", "encoder_width", "num_envs", "num_steps", "num_minibatches", "update_epochs")


def hours_left(finding: Finding) -> float | None:
    """None unless the run is like those that were timed: one of our scripts, at its default sizes, on Procgen."""
    module = finding.module
    if module is None or is_gymnasium(finding.args.env_id):
        return None
    if not is_timed_script(finding):
        return None
    for name in SIZES:
        if getattr(finding.args, name, None) != getattr(module.Args, name, None):
            return None
    return gpu_hours(module.ALGORITHM, steps_left(finding))


def is_timed_script(finding: Finding) -> bool:
    """An edited copy keeps its ALGORITHM, but not its speed."""
    return script_code(finding.request.script) == f"{finding.module.ALGORITHM}_procgen.py"


def format_hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"


def describe_hours(findings: list[Finding]) -> list[str]:
    hours = []
    unmeasured = []
    for finding in findings:
        if finding.status is Status.FINISHED or not make_job(finding).may_use_gpu:
            continue
        own = hours_left(finding)
        if own is None:
            unmeasured.append(finding.request.method)
        else:
            hours.append(own)

    lines = []
    if hours:
        total = f"About {format_hours(sum(hours))} GPU-hours for {count(len(hours), 'run')}"
        lines.append(f"{total}, at the rates measured on one {CARD} with default settings.")
    if unmeasured:
        methods = ", ".join(dict.fromkeys(unmeasured))
        lines.append(f"No GPU rate has been measured for {count(len(unmeasured), 'run')}, of: {methods}.")
    return lines
