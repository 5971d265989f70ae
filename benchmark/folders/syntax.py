"""Hash what a script does, whole or in part, without running it. Comments, docstrings and layout do not count."""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

ENV_MAKERS = {"Envs", "make_games", "make_env", "Player"}
NETWORKS = {"Network", "Networks", "Table"}
BOOKKEEPING = {"scale_rewards", "count_episodes"}  # methods of Envs that only see what was played
ENV_HOLDERS = {"envs", "games"}
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class CodeIds:
    code: str
    """of the whole script"""
    envs: str
    """of the code that makes its envs and plays them"""
    network: str
    """of the code that turns an observation into an action's probabilities"""


def sha256(source: str) -> str:
    """The hash of the exact text, as in a run's script_versions."""
    return hashlib.sha256(source.encode()).hexdigest()


@lru_cache(maxsize=64)
def code_ids(source: str) -> CodeIds:
    try:
        tree = ast.parse(source.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):  # what is not Python matches only itself
        return CodeIds(*[sha256(source)[:16]] * 3)

    whole = digest([tree])
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.name == "Envs":
            node.body = [part for part in node.body if getattr(part, "name", None) not in BOOKKEEPING]

    envs = needed_by(tree, ENV_MAKERS)
    others = [node for node in tree.body if node not in envs]
    wiring = [statement for statement in simple_statements(others) if touches_envs(statement)]
    return CodeIds(whole, digest(envs + wiring), digest(needed_by(tree, NETWORKS)))


def digest(nodes: Iterable[ast.AST]) -> str:
    return sha256("\n".join(map(spelled_out, nodes)))[:16]


def spelled_out(node: object) -> str:
    """Like ast.dump, whose text differs between versions of Python. Empty fields are left out, since those do."""
    if isinstance(node, list):
        parts = [spelled_out(item) for item in node if not is_text(item)]
        return f"[{','.join(parts)}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Python 3.12 leaves empty strings among an f-string's parts
        return "f" + spelled_out([part for part in node.values if getattr(part, "value", None) != ""])
    if isinstance(node, ast.AST):
        parts = [f"{name}={spelled_out(value)}" for name, value in ast.iter_fields(node) if value not in (None, [])]
        return f"{type(node).__name__}({','.join(parts)})"
    return ascii(node)


def is_text(node: object) -> bool:
    """Whether this is a docstring, of a flag too."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def needed_by(tree: ast.Module, roots: set[str]) -> list[ast.stmt]:
    """The top-level statements that define or change the roots, or anything that these use.

    Args is left out, since a run stores its settings.
    """
    statements = list(one_import_each(tree.body))
    by_name = defaultdict(list)
    for statement in statements:
        for name in names_set_by(statement):
            by_name[name].append(statement)

    found: set[ast.stmt] = set()
    seen = {"Args"}
    waiting = set(roots)
    while waiting:
        name = waiting.pop()
        seen.add(name)
        for statement in by_name[name]:
            found.add(statement)
            waiting |= names_in(statement) - seen

    imports = [statement for statement in statements if statement in found and is_import(statement)]
    rest = [statement for statement in statements if statement in found and not is_import(statement)]
    return sorted(imports, key=spelled_out) + rest


def is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def one_import_each(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """`from a import b, c` becomes two statements, so that importing one more name changes nothing else."""
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
        else:
            yield statement


def names_set_by(statement: ast.stmt) -> set[str]:
    """Any statement but a definition or an assignment may change all that it mentions, as gym.register(...) does."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Assign):
        return set().union(*map(names_in, statement.targets))
    if isinstance(statement, ast.AnnAssign | ast.AugAssign):
        return names_in(statement.target)
    aliases = [node for node in ast.walk(statement) if isinstance(node, ast.alias)]
    return names_in(statement) | {(alias.asname or alias.name).partition(".")[0] for alias in aliases}


def names_in(node: ast.AST) -> set[str]:
    """The names that it mentions, outside its type annotations."""
    if isinstance(node, ast.Name):
        return {node.id}
    annotations = (getattr(node, "annotation", None), getattr(node, "returns", None))
    children = [child for child in ast.iter_child_nodes(node) if child not in annotations]
    return set().union(*map(names_in, children))


def simple_statements(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """Those without a block of their own, at any depth."""
    for node in nodes:
        for inner in ast.walk(node):
            if isinstance(inner, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.Return):
                yield inner


def touches_envs(statement: ast.stmt) -> bool:
    """Whether it makes, replaces or steps an env, or takes its frames."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in ENV_MAKERS:
            return True
        if isinstance(node, ast.Name) and node.id == "games" and isinstance(node.ctx, ast.Store):
            return True
        if isinstance(node, ast.Attribute) and node.attr in ENV_HOLDERS and isinstance(node.ctx, ast.Store):
            return True
        if isinstance(node, ast.Attribute) and ast.unparse(node).endswith(
            ("games.observe", "games.act", "seen.frames")
        ):
            return True
        if isinstance(node, ast.Constant) and node.value == "rgb":  # the frames' key before format 4
            return True
    return False
