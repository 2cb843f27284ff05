"""A plug-in's identity: a digest of the code that can affect its piece. Nothing is run.

A top-level statement counts if it does something when its file is imported, or if it defines a name
that the piece, or another statement that counts, uses. Comments, docstrings and layout never count.
Where that cannot be told from the source, as with `globals()`, every statement counts.
"""

import ast
import builtins
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

from repro.files import digest
from repro.plugins.source import Dotted, PluginFile, module_name
from repro.plugins.statements import Statement, top_level_statements

ARGUMENTS = "ARGUMENTS"  # the dict in which a modules file says how each is built
_TOP_FILE = "<plug-in>.py"  # so that the plug-in's own file can be renamed


def code_digest(plugin: PluginFile, name: str) -> str:
    """Of the piece that the file defines under this name."""
    return _summary(_files(plugin, plugin.source), (name,)).digest


def modules_digest(plugin: PluginFile, names: list[str]) -> str | None:
    """Of these modules of a model YAML, with their entries in `ARGUMENTS`.

    It is None if the file leaves them all as ultralytics has them.
    """
    source = _without_other_entries(plugin.source, tuple(names))
    summary = _summary(_files(plugin, source), (*names, ARGUMENTS, "__all__"))
    return None if summary.is_stock else summary.digest


class _Summary(NamedTuple):
    digest: str
    is_stock: bool  # all that counts is imports from ultralytics, under their own names


def _files(plugin: PluginFile, source: str) -> tuple[tuple[str, str], ...]:
    return ((_TOP_FILE, source), *sorted(plugin.imports.items()))


@cache
def _summary(files: tuple[tuple[str, str], ...], names: tuple[str, ...]) -> _Summary:
    try:
        modules = {module_name(file): top_level_statements(file, source) for file, source in files}
    except (SyntaxError, ValueError, RecursionError):  # loading it will name the line
        return _Summary(digest(files), is_stock=False)
    counted = _Reach(modules).counted_from([(*module_name(_TOP_FILE), name) for name in names])
    has_effects = any(statement.has_effects for statement in counted)
    code = []
    for module, statements in modules.items():
        kept = [statement for statement in statements if statement in counted]
        trees = [statement.code for statement in kept]
        if trees:  # order counts, except among definitions that each have a name to themselves
            code.append((module, trees if has_effects or _rebinds(kept) else sorted(trees)))
    return _Summary(digest(code), all(map(_imports_stock, counted)))


def _imports_stock(statement: Statement) -> bool:
    target = statement.alias_of
    if [name[-1] for name in statement.binds] == ["__all__"]:
        return True
    return bool(
        target and target[0] == "ultralytics" and statement.binds[0][-1] in ("*", target[-1])
    )


@cache
def _without_other_entries(source: str, names: tuple[str, ...]) -> str:
    """So that a module added for one row makes no new runs of the others."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return source
    uses = Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    for node in [node for node in tree.body if isinstance(node, ast.Assign)]:
        target, table = " ".join(map(ast.unparse, node.targets)), node.value
        if uses[target] != 1:  # other code may read any entry
            continue
        if target == "__all__" and isinstance(table, ast.List | ast.Tuple) and _plain(table.elts):
            listed = ast.literal_eval(table)
            table.elts = [ast.Constant(name) for name in names if name in listed]
        elif target == ARGUMENTS and isinstance(table, ast.Dict) and _plain(table.keys):
            keys = [ast.literal_eval(key) for key in table.keys if key]
            entries = dict(zip(keys, table.values, strict=True))
            used = [name for name in names if name in entries]
            table.keys = [ast.Constant(name) for name in used]
            table.values = [entries[name] for name in used]
            if not used:
                tree.body.remove(node)
    return ast.unparse(tree)


def _plain(nodes: Sequence[ast.expr | None]) -> bool:
    return all(isinstance(node, ast.Constant) for node in nodes)


def _rebinds(statements: list[Statement]) -> bool:
    names = Counter(name[-1] for statement in statements for name in statement.binds)
    return any(count > 1 or name == "*" or hasattr(builtins, name) for name, count in names.items())


class _Reach:
    """Follows names from statement to statement, and through imports from file to file."""

    def __init__(self, modules: dict[Dotted, list[Statement]]) -> None:
        self.modules = modules
        self.statements = list(chain.from_iterable(modules.values()))
        self.binders: dict[Dotted, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            for name in statement.binds:
                self.binders[name].append(statement)
        self.longest_name = max(map(len, modules)) + 2  # cut here, so that import cycles end

    def counted_from(self, pieces: list[Dotted]) -> set[Statement]:
        counted = set(self._always_run())
        names = [*pieces, *(name for statement in counted for name in statement.uses)]
        followed: set[Dotted] = set()
        while names:
            name = names.pop()[: self.longest_name]
            if name not in followed:
                followed.add(name)
                for statement, further in self._definitions(name):
                    counted.add(statement)
                    names += further
        if any(statement.is_dynamic for statement in counted):
            return set(self.statements)
        return counted

    def _always_run(self) -> list[Statement]:
        """If an imported file has effects, then whether and when it is imported counts too."""
        effects = [statement for statement in self.statements if statement.has_effects]
        if all(statement.module == module_name(_TOP_FILE) for statement in effects):
            return effects
        local = {module[0] for module in self.modules}
        return effects + [
            statement
            for statement in self.statements
            if statement.alias_of and statement.alias_of[0] in local
        ]

    def _definitions(self, name: Dotted) -> Iterator[tuple[Statement, list[Dotted]]]:
        """The statements that may define a full name, each with the names that it leads on to."""
        for module, statements in self.modules.items():
            depth = len(module)
            if module[: len(name)] == name:  # the module is passed around whole
                for statement in statements:
                    yield statement, [*statement.uses, *filter(None, [statement.alias_of])]
            elif name[:depth] == module:
                for statement in self.binders[name[: depth + 1]]:
                    alias_of = statement.alias_of
                    yield statement, [alias_of + name[depth + 1 :]] if alias_of else statement.uses
                for star in self.binders[(*module, "*")]:
                    origin = star.alias_of or ()
                    yield star, [origin + name[depth:], (*origin, "__all__")]
