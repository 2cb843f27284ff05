"""What each top-level statement of a user's file defines, uses and does."""

import ast
import json
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from pathlib import PurePosixPath

from repro.plugins.source import LIBRARIES, Dotted, import_targets, module_name, nested_imports

# Calls and decorators that change nothing but their result, if they come from a library.
_PURE = {
    *("abstractmethod", "cached_property", "classmethod", "property", "setter", "staticmethod"),
    *("cache", "contextmanager", "dataclass", "field", "lru_cache", "namedtuple", "partial"),
    *("dict", "float", "frozenset", "int", "len", "list", "range", "set", "tuple"),
    *("getLogger", "Path", "TypeVar"),
    *("autocast", "custom_bwd", "custom_fwd", "inference_mode", "no_grad", "script"),
    *("arange", "array", "device", "empty", "ones", "tensor", "zeros"),
}
# With these, code can reach a definition that it does not name.
_DYNAMIC_BUILTINS = {"__import__", "eval", "exec", "globals", "locals", "vars"}
_DYNAMIC_ATTRIBUTES = {"__globals__", "__subclasses__", "f_globals", "getmodule", "import_module"}


@dataclass(frozen=True, eq=False)
class Statement:
    """Names are in full, with their module first. An import is split into one for each name."""

    module: Dotted
    code: str  # its syntax tree, the same for any comments, layout and Python version
    binds: list[Dotted]
    uses: list[Dotted]
    alias_of: Dotted | None = None  # what an import binds
    has_effects: bool = False  # running it may do more than bind its names
    is_dynamic: bool = False


def top_level_statements(file: str, source: str) -> list[Statement]:
    """`file` is the path from the plug-in's folder."""
    module, package = module_name(file), PurePosixPath(file).parent.parts
    nodes = [part for node in ast.parse(source).body for part in _executed_parts(node)]
    users_names = {
        name for node in nodes if not _imports_a_library(node) for name in _bound_names(node)
    }
    statements = []
    for node in nodes:
        code, binds = json.dumps(_tree(node)), [(*module, name) for name in _bound_names(node)]
        if isinstance(node, ast.Import | ast.ImportFrom):
            (target,) = import_targets(node, package)
            if isinstance(node, ast.Import) and not node.names[0].asname:
                target = target[:1]  # `import a.b` binds `a`
            statements.append(Statement(module, code, binds, [], alias_of=target))
            continue
        used = list(_used_names(node))
        imported = [target for target, _ in nested_imports(node, package)]
        statements.append(
            Statement(
                module,
                code,
                binds,
                uses=[*(module + name for name in used), *imported],
                has_effects=not _only_defines(node, users_names)
                or (*module, "__getattr__") in binds,
                is_dynamic=_is_dynamic(node, used),
            )
        )
    return statements


def _executed_parts(node: ast.stmt) -> Iterator[ast.stmt]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            single = copy(node)
            single.names = [alias]
            yield single
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        for otherwise in node.orelse:
            yield from _executed_parts(otherwise)
    elif not _is_comment(node):
        yield node


def _is_comment(node: object) -> bool:
    """A docstring, any other bare constant, or `pass`."""
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def _tree(node: object) -> object:
    """Without the empty fields, which later versions of Python add to."""
    if isinstance(node, list):
        return [_tree(child) for child in node if not _is_comment(child)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {key: _tree(value) for key, value in ast.iter_fields(node) if value is not None}
    return [type(node).__name__, {key: tree for key, tree in fields.items() if tree}]


def _bound_names(node: ast.stmt) -> list[str]:
    """Of a definition. Any other statement counts anyway, whatever it binds."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [node.names[0].asname or node.names[0].name.partition(".")[0]]
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = (part for target in _assignment_targets(node) for part in ast.walk(target))
    return [target.id for target in targets if isinstance(target, ast.Name)]


def _assignment_targets(node: ast.stmt) -> list[ast.expr]:
    if isinstance(node, ast.AnnAssign):
        return [node.target]
    return node.targets if isinstance(node, ast.Assign) else []


def _used_names(node: ast.AST) -> Iterator[Dotted]:
    """Locals are among them, which at worst makes a global of the same name count."""
    if name := _dotted(node):
        yield name
        return
    if isinstance(node, ast.Global):
        yield from ((name,) for name in node.names)
    for child in ast.iter_child_nodes(node):
        yield from _used_names(child)


def _dotted(node: ast.AST) -> Dotted:
    """`a.b.c`, or nothing for any other expression."""
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return (*owner, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


def _imports_a_library(node: ast.stmt) -> bool:
    if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
        return import_targets(node, package=())[0][0] in LIBRARIES
    return False


def _only_defines(node: ast.stmt, users_names: set[str]) -> bool:
    """Whether running a statement binds names and does nothing else."""

    def is_pure(function: ast.AST) -> bool:
        name = _dotted(function.func if isinstance(function, ast.Call) else function)
        if not name or name[0] in users_names:
            return False
        is_layer = "nn" in name[:-1] and name[-1][0].isupper()
        return is_layer or name[0] == "math" or name[-1] in _PURE

    def is_inert(expression: ast.AST) -> bool:
        if isinstance(expression, ast.Lambda):
            return is_inert(expression.args)
        if isinstance(expression, ast.NamedExpr):
            return False
        if isinstance(expression, ast.Call) and not is_pure(expression):
            return False
        return all(map(is_inert, ast.iter_child_nodes(expression)))

    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        header = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt)]
        if not (all(map(is_pure, node.decorator_list)) and all(map(is_inert, header))):
            return False
        if isinstance(node, ast.FunctionDef):
            return node.name != "__init_subclass__"
        members = (member for member in node.body if not _is_comment(member))
        return not node.keywords and all(_only_defines(member, users_names) for member in members)
    targets = [part for target in _assignment_targets(node) for part in ast.walk(target)]
    mutates = any(isinstance(part, ast.Attribute | ast.Subscript) for part in targets)
    return bool(targets) and not mutates and is_inert(node)


def _is_dynamic(node: ast.stmt, used: list[Dotted]) -> bool:
    for name in used:
        if name[0] in _DYNAMIC_BUILTINS | _DYNAMIC_ATTRIBUTES or name[:2] == ("sys", "modules"):
            return True
    return any(
        (isinstance(part, ast.Attribute) and part.attr in _DYNAMIC_ATTRIBUTES)
        or (isinstance(part, ast.FunctionDef) and part.name == "__init_subclass__")
        or (isinstance(part, ast.keyword) and part.arg == "metaclass")
        for part in ast.walk(node)
    )
