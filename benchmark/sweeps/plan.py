"""From what a sweep has found in its folders: the jobs that are left, or why it must stop."""

import shlex
import sys
from collections import defaultdict
from dataclasses import replace

from benchmark.analysis.markup import count
from benchmark.sweeps.folders import Finding, Status
from benchmark.sweeps.jobs import Job
from ppo_procgen import RunError

KEEP = "--changed keep counts the finished ones as they are, and resumes the others with today's code."
RETRAIN = "--changed retrain moves them to replaced/, where no report reads them, and trains them again."
OTHER_OUT = "Another --out leaves them alone."


def make_job(finding: Finding) -> Job:
    request = finding.request
    job = Job(request.name, request.command, request.run_dir, may_use_gpu="--no-cuda" not in request.flags)
    if finding.module is None:
        return job
    return replace(job, steps=finding.steps, algorithm=finding.module.ALGORITHM, may_use_gpu=finding.args.cuda)


def steps_left(finding: Finding) -> int:
    if finding.status is Status.FINISHED:
        return 0
    if finding.has_changed:
        return finding.steps
    return max(0, finding.steps - make_job(finding).logged_steps())


def summary(findings: list[Finding]) -> str:
    steps = sum(finding.steps for finding in findings)
    left = [finding for finding in findings if finding.status is not Status.FINISHED]
    whole = f"{count(len(findings), 'run')}, {steps:,} steps an agent."
    return f"{whole} To do: {count(len(left), 'run')}, {sum(map(steps_left, left)):,} steps."


def paragraph(title: str, findings: list[Finding], advice: list[str]) -> list[str]:
    if not findings:
        return []
    names = [f"  {finding.request.name}: {finding.reason}" for finding in findings]
    return ["", title, *names, *advice]


def refuse_obstacles(findings: list[Finding]) -> None:
    """Stop for the runs about which only the user can decide."""
    found = defaultdict(list)
    for finding in findings:
        found[finding.status].append(finding)

    old_folders = [str(finding.request.run_dir) for finding in found[Status.OLD_FORMAT]]
    upgrade = shlex.join(["python", "benchmark/upgrade_run.py", *old_folders])
    lines = paragraph("The script of these runs has changed:", found[Status.OTHER_CODE], [KEEP, RETRAIN, OTHER_OUT])
    lines += paragraph("These runs are not the ones asked for:", found[Status.OTHER_RUN], [RETRAIN, OTHER_OUT])
    lines += paragraph("These runs need an upgrade:", found[Status.OLD_FORMAT], [f"Run this first: {upgrade}"])
    if lines:
        raise RunError("\n".join(["the sweep has stopped, and has touched no run.", *lines]))


def warn_of_equal_methods(findings: list[Finding]) -> None:
    methods = defaultdict(list)
    for finding in findings:
        if finding.module is not None:
            settings = repr(replace(finding.args, exp_name="", run_dir=""))
            methods[finding.request.script, settings].append(finding.request.method)

    alike = [" and ".join(names) for names in methods.values() if len(set(names)) > 1]
    for names in dict.fromkeys(alike):
        cause = "they have one script, and no setting differs. Flags after -- beat a method's own."
        print(f"warning: {names} are the same method: {cause}", file=sys.stderr)
