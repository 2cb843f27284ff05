"""Running users' code, always from the source that a run stores.

Each version of a folder's files becomes a package of its own. So two runs in one process can each
have their `helper.py`, and neither hides a module that is installed.
"""

import builtins
import linecache
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from repro.errors import InputError, unknown
from repro.files import digest
from repro.plugins.blame import PACKAGE_PREFIX, blame
from repro.plugins.patches import patches_of, undo_patches
from repro.plugins.source import LIBRARIES, PluginFile, module_name
from repro.progress import notice

_modules: dict[str, ModuleType] = {}  # by `DIGEST.py`


def load_plugins(plugins: dict[str, PluginFile]) -> None:
    """Run a run's files, so that `loaded_piece` finds what they define.

    What they patch in ultralytics or torch.nn holds until the next run's files are loaded.
    """
    undo_patches()
    folders: dict[Path, list[PluginFile]] = defaultdict(list)
    for plugin in plugins.values():
        folders[Path(plugin.path).parent].append(plugin)
    for key, plugin in plugins.items():
        package = _Package.of(folders[Path(plugin.path).parent])
        name = f"{package}.{_top_module(plugin)}"
        try:
            with patches_of(name):
                _modules[key] = import_module(name)
        except Exception as error:
            raise blame(plugin, error) from None


def loaded_names(key: str) -> dict[str, Any]:
    """All that the file `DIGEST.py` defines or imports."""
    return vars(_modules[key])


def loaded_piece(reference: str) -> Any:
    """The class or function that `DIGEST.py:NAME` stands for."""
    key, _, name = reference.rpartition(":")
    module = _modules[key]
    public = [entry for entry, value in vars(module).items() if callable(value) and entry[0] != "_"]
    if name not in public:
        raise InputError(f"{module.__file__}: {unknown('name', name, public)}")
    return getattr(module, name)


def _top_module(plugin: PluginFile) -> str:
    """Its own name if it can be imported by that, so that all its importers share one module."""
    stem = Path(plugin.path).stem
    importable = stem.isidentifier() and stem != "__init__"
    return (
        stem if importable and f"{stem}/__init__.py" not in plugin.imports else f"_{digest(stem)}"
    )


class _Package(MetaPathFinder, Loader):
    """Serves stored sources to Python's import system."""

    def __init__(self, name: str, plugins: list[PluginFile]) -> None:
        self.name, self.folder = name, Path(plugins[0].path).parent
        self.files: dict[str, tuple[str, str]] = {}  # path and source, by module
        self.top_names: set[str] = set()
        for plugin in plugins:
            self.files[f"{name}.{_top_module(plugin)}"] = plugin.path, plugin.source
            for file, source in plugin.imports.items():
                self.files[".".join([name, *module_name(file)])] = str(self.folder / file), source
                self.top_names.add(module_name(file)[0])
        self.top_names -= LIBRARIES

    @classmethod
    def of(cls, plugins: list[PluginFile]) -> str:
        """The name under which these files of one folder can now be imported."""
        name = PACKAGE_PREFIX + digest(sorted({plugin.model_dump_json() for plugin in plugins}))
        if name not in sys.modules:
            sys.meta_path.insert(0, cls(name, plugins))
        return name

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        package, *parts = fullname.split(".")
        if package != self.name:
            return None
        if fullname in self.files:
            origin = self.files[fullname][0]
            is_package = Path(origin) == self.folder.joinpath(*parts, "__init__.py")
            spec = ModuleSpec(fullname, self, origin=origin, is_package=is_package)
            spec.has_location = True
            return spec
        if any(name.startswith(f"{fullname}.") for name in self.files):  # a folder with no __init__
            return ModuleSpec(fullname, None, is_package=True)
        # A compiled extension is not stored, and is taken from where it was built.
        folder = str(self.folder.joinpath(*parts[:-1]))
        return FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES)).find_spec(fullname)

    def exec_module(self, module: ModuleType) -> None:
        path, source = self.files[module.__name__]
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(source, path, "exec"), vars(module))

    def _import(
        self,
        name: str,
        globals: dict[str, Any] | None = None,
        locals: dict[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """What `import` does in the user's files: their own files come first, as for a script."""
        top_name = name.partition(".")[0]
        if not level and top_name in self.top_names:
            return __import__(name, {"__package__": self.name}, None, fromlist, 1)
        module = __import__(name, globals, locals, fromlist, level)
        if not level and top_name not in LIBRARIES:
            _warn_if_untracked(getattr(sys.modules[name], "__file__", None))
        return module


@cache
def _warn_if_untracked(file: str | None) -> None:
    if file and not {"site-packages", "dist-packages"} & set(Path(file).parts):
        notice(
            f"A plug-in imports {file}, which is not stored with its runs, so an edit to it makes "
            "no new runs. Put it beside the plug-in.",
            "yellow",
        )
