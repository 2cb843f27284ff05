"""From the names in a model YAML to modules and values, without evaluating any of its text."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest.mock import patch

from torch import nn

from repro.errors import unknown
from repro.models.arguments import RULES, STOCK_RULES, Rule, RuleError, guess_rule, stock_rule
from repro.models.stock import Conv, Detect, ultralytics_attribute
from repro.plugins.identity import ARGUMENTS
from repro.progress import notice_once
from repro.recipes.layer_list import CLASSES


def find_module(name: str, users_names: Mapping[str, Any]) -> Any:
    """The user's if they have one of that name, or else ultralytics', torch's or torchvision's."""
    users = users_names.get(name)
    is_private = name in STOCK_RULES and name not in users_names.get("__all__", [name])
    if callable(users) and not is_private:
        if name in STOCK_RULES and not users.__module__.startswith("ultralytics."):
            notice_once(
                f"{name} is taken from {users_names['__file__']}, and not from ultralytics."
            )
        return users
    library, _, attribute = name.rpartition(".")
    module = None
    if library in ("nn", "torch.nn"):
        module = getattr(nn, attribute, None)
    elif library == "torchvision.ops":
        module = getattr(import_module(library), attribute, None)
    elif name == "Silence":  # in YOLOv9's first YAMLs
        module = nn.Identity
    elif not library:
        module = getattr(ultralytics_attribute("nn.modules"), name, None)
    if _is_module_class(module):
        return module
    known = [key for key, value in users_names.items() if _is_module_class(value)]
    problem = unknown("module", name, [*known, *STOCK_RULES], listed=False)
    if users_names:
        raise RuleError(f"{problem} Define or import it in {users_names['__file__']}.")
    raise RuleError(
        f"{problem} If it is your own, define it in a Python file, and name that file with "
        "`model: {modules: FILE.py}` in a recipe, or with --modules."
    )


def find_rule(name: str, module: Any, users_names: Mapping[str, Any]) -> tuple[Rule, bool]:
    """A module's rule, and whether that is ultralytics' own."""
    entries = users_names.get(ARGUMENTS, {})
    if not isinstance(entries, Mapping):
        raise RuleError(f'{ARGUMENTS} must be a dict, such as {{"{name}": "c1, c2"}}.')
    choices = ", ".join(f'"{rule}"' for rule in RULES) + ", or a function"
    if name in entries:
        rule = entries[name]
        if isinstance(rule, str):
            rule = ", ".join(part.strip() for part in rule.split(","))
        if not (callable(rule) or rule in RULES):
            raise RuleError(f"its entry in {ARGUMENTS} is {rule!r}. An entry is {choices}.")
        return rule, False
    rule = "" if module is nn.Identity else stock_rule(name, module)
    if rule is None:
        entry = f'"{name}": "{guess_rule(module)}"'
        line = f"    {entry}," if ARGUMENTS in users_names else f"{ARGUMENTS} = {{{entry}}}"
        raise RuleError(
            f"{name} has no entry in {ARGUMENTS}, which says what goes before the YAML's own "
            f"arguments. Add this to {users_names.get('__file__', 'a modules file')}:\n\n{line}\n\n"
            f"That is a guess from its signature, so check it. An entry is {choices}."
        )
    return rule, True


def argument_value(argument: Any, classes: int) -> Any:
    """Text may be `nc`, a Python literal such as `(1, 3)`, or an activation such as `nn.ReLU()`."""
    if not isinstance(argument, str):
        return argument
    if argument == CLASSES:
        return classes
    if argument.startswith(("nn.", "torch.nn.")):
        return activation(argument)
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(argument)
    return argument


def activation(text: str) -> nn.Module:
    """One of torch's, called with literals: `nn.LeakyReLU(0.1)`."""
    with suppress(ValueError, SyntaxError, TypeError):
        call = ast.parse(text.strip(), mode="eval").body
        if isinstance(call, ast.Call):
            library, _, name = ast.unparse(call.func).rpartition(".")
            if library in ("nn", "torch.nn") and name in ACTIVATIONS:
                keywords = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
                return getattr(nn, name)(*map(ast.literal_eval, call.args), **keywords)
    raise RuleError(
        f"'{text}' is not one of torch's activations with plain arguments, such as nn.ReLU() or "
        "nn.LeakyReLU(0.1). A model YAML runs no code."
    )


ACTIVATIONS = {*nn.modules.activation.__all__, "Identity"} - {"MultiheadAttention"}


@contextmanager
def default_activation(text: str | None, users_names: Mapping[str, Any]) -> Iterator[None]:
    """Set `Conv.default_act`, in the user's own `Conv` too, for one network only."""
    with ExitStack() as stack:
        if text:
            shared = activation(text)
            for conv in (Conv, users_names.get("Conv")):
                if hasattr(conv, "default_act"):
                    stack.enter_context(patch.object(conv, "default_act", shared))
        yield


@contextmanager
def building_a_head(module: Any, legacy: bool) -> Iterator[None]:
    """Choose `Detect`'s class branch, and let subclasses from before 8.4 call it as they did."""
    construct = Detect.__init__

    def construct_either_way(self: Any, *arguments: Any, **keywords: Any) -> None:
        if type(self).end2end is True and len(arguments) < 3:  # it was an attribute of the class
            keywords["end2end"] = True
        if len(arguments) == 2 and isinstance(arguments[1], list | tuple):
            construct(self, nc=arguments[0], ch=arguments[1], **keywords)
        else:
            construct(self, *arguments, **keywords)

    # A subclass that sets `legacy` itself keeps its choice. A copy of `Detect` does not.
    is_copy = getattr(module, "__name__", "") == "Detect" and not issubclass(module, Detect)
    with (
        patch.object(module if is_copy else Detect, "legacy", legacy, create=True),
        patch.object(Detect, "__init__", construct_either_way),
    ):
        yield


def _is_module_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)
