"""Saying what a counted network was built from."""

from pathlib import Path
from typing import Any

from repro.files import shortened
from repro.progress import counted
from repro.recipes.model_requests import is_checkpoint


def source(entry: dict[str, Any]) -> str:
    """Of an audit's entry, or a description of layers."""
    origin = "built from the row's keys"
    if entry["file"] and is_checkpoint(entry["file"]):
        origin = "from the YAML inside it"
    elif entry["file"]:
        file = shortened(entry["file"], Path.cwd())
        origin = f"from ultralytics' {file}" if entry["shipped"] else f"from your {file}"
    if entry["scale"]:
        origin += f" at scale {entry['scale']}"
    if entry["modules"]:
        origin += f", with the modules in {shortened(entry['modules'], Path.cwd())}"
    classes = "1 class" if entry["classes"] == 1 else f"{entry['classes']:,} classes"
    text = f"{origin}; {classes} ({entry['classes_from']}); {counted(entry['imgsz'], 'pixel')}."
    return f"{text} It was saved fused, so it has no unfused count." if entry["fused"] else text
