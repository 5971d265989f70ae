"""Sweeps, reports, evaluation and timing: what a training run does not need. README.md maps the folder."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

FOLDERS = {
    "sweeps": "jobs methods presets runner scripts slurm",
    "analysis": "comparison curves fake_runs figures intervals markup page plotting published runs tables",
    "robustness": "animation episodes",
    "timers": "stopwatch timing",
    "studies": "wpo_spo_envs wpo_spo_plan wpo_spo_report wpo_spo_sb3 wpo_spo_worker",
}
MOVED = {  # the first release's import paths, which programs and stored env ids still use
    f"benchmark.{name}": f"benchmark.{folder}.{name.removeprefix('wpo_spo_')}"
    for folder, names in FOLDERS.items()
    for name in names.split()
}


class Moved:
    """Serves each old path, to `import` and to `python -m`, with the module at its new one."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=__file__) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])

    def get_code(self, name: str) -> CodeType:
        spec: Any = importlib.util.find_spec(MOVED[name])
        return spec.loader.get_code(MOVED[name])


sys.meta_path.append(Moved())  # type: ignore[arg-type]
