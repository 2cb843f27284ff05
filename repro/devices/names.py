"""Reading `--device`, with no torch."""

import re

from repro.errors import InputError


def parse_devices(text: str) -> list[str]:
    """`auto`, `cpu` or GPU numbers, with commas between. One named twice gets two workers."""
    devices = []
    for name in text.lower().split(","):
        name = {"cuda": "0"}.get(name.strip(), name.strip().removeprefix("cuda:"))
        if not re.fullmatch(r"auto|cpu|[0-9]+", name):
            raise InputError(f"--device {text}: give auto, cpu, a GPU's number, or a list: 0,1,2.")
        devices.append(name)
    return devices


def one_device(text: str) -> str:
    first, *others = parse_devices(text)
    if others:
        raise InputError(f"--device {text}: this command uses one device.")
    return first
