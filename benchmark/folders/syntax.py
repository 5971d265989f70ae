"""Hash what a script does, whole or in part, without running it. Comments, docstrings and layout do not count."""

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

# The names that these jobs have had in any release of any script.
ENV_MAKERS = {"Envs", "make_games", "make_env", "env_of", "Player", "encode_observation", "decode_action"}
NETWORK_MAKERS = {"Network", "make_network", "make_agent"}
BOOKKEEPING = {"scale_rewards", "count_episodes"}  # methods of Envs that only see what was played
ACTING = {"act", "policy_step"}
ENV_HOLDERS = {"envs", "games"}
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
SIMPLE_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)


@dataclass(frozen=True)
class PartIds:
    envs: str
    """of the code that makes its envs and plays them"""
    network: str
    """of the code that turns an observation into an action's probabilities"""


def sha256(source: str) -> str:
    """The hash of the exact text, as in a run's script_versions."""
    return hashlib.sha256(source.encode()).hexdigest()


def parse(source: str) -> ast.Module:
    return ast.parse(source.removeprefix("\ufeff"))


@lru_cache(maxsize=64)
def code_id(source: str) -> str:
    """A hash that ignores comments, docstrings and layout, and is the same on every version of Python."""
    try:
        return digest([parse(source)])
    except (SyntaxError, ValueError):  # what is not Python matches only itself
        return sha256(source)[:16]


@lru_cache(maxsize=64)
def part_ids(source: str) -> PartIds:
    tree = parse(source)
    for statement in tree.body:
        if isinstance(statement, ast.ClassDef) and statement.name == "Envs":
            statement.body = [part for part in statement.body if getattr(part, "name", None) not in BOOKKEEPING]

    envs = needed_by(tree, ENV_MAKERS)
    network = needed_by(tree, NETWORK_MAKERS)
    for node in ast.walk(tree):
        if isinstance(node, SIMPLE_STATEMENTS):
            inside = list(ast.walk(node))
            if any(map(touches_envs, inside)):
                envs.append(node)
            if any(map(changes_network, inside)):
                network.append(node)
        elif isinstance(node, ast.FunctionDef) and node.name in ACTING:  # which no fingerprint covers
            envs.append(node)
    return PartIds(digest(envs), digest(network))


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
    """The top-level names that it mentions, outside its type annotations."""
    if isinstance(node, ast.Name):
        return {node.id}
    annotations = (getattr(node, "annotation", None), getattr(node, "returns", None))
    children = [child for child in ast.iter_child_nodes(node) if child not in annotations]
    names = set().union(*map(names_in, children))
    return names - local_names(node) if isinstance(node, ast.FunctionDef) else names


def local_names(function: ast.FunctionDef) -> set[str]:
    """Its parameters and variables, such as a group named `train`, which is not the function train()."""
    names = set()
    declared_global = set()
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Global):
            declared_global.update(node.names)
    return names - declared_global


def called_name(node: ast.AST) -> str | None:
    """f, for f(...) and for x.f(...)."""
    if not isinstance(node, ast.Call):
        return None
    return getattr(node.func, "id", None) or getattr(node.func, "attr", None)


def assigned_path(node: ast.AST) -> list[str]:
    """["agent", "envs"], for the left side of `agent.envs = ...`."""
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return re.findall(r"\w+", ast.unparse(node))
    return []


def sets_envs(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in ENV_HOLDERS


def changes_network(node: ast.AST) -> bool:
    return "network" in assigned_path(node)


def touches_envs(node: ast.AST) -> bool:
    """Whether it makes, replaces or steps an env, or takes its frames."""
    if called_name(node) in ENV_MAKERS or sets_envs(node):
        return True
    if isinstance(node, ast.Name):
        return node.id == "games" and isinstance(node.ctx, ast.Store)
    if isinstance(node, ast.Attribute):
        return ast.unparse(node).endswith(("games.observe", "games.act", "seen.frames"))
    return isinstance(node, ast.Constant) and node.value == "rgb"  # the frames' key before format 4


def wraps_an_env(node: ast.AST) -> bool:
    """Whether it is like Wrapper(make_env(args))."""
    if not isinstance(node, ast.Call) or called_name(node) in ("Player", "enter_context"):
        return False
    return any(called_name(argument) in ("make_env", "env_of") for argument in node.args)


def line_that_swaps_envs(source: str) -> int | None:
    """Where a function replaces or wraps the envs after they are made, so that making them again gives others."""
    tree = parse(source)
    makers = needed_by(tree, ENV_MAKERS | {"Agent"})
    for function in tree.body:
        if isinstance(function, ast.FunctionDef) and function not in makers:
            for node in ast.walk(function):
                if isinstance(node, ast.expr) and (sets_envs(node) or wraps_an_env(node)):
                    return node.lineno
    return None
