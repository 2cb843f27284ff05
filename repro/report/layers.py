"""A network's layers, laid out as a sheet."""

from typing import Any

from repro.report.floors import THOP, floor_note, missed_cell
from repro.report.layout import Column, Sheet


def layer_sheet(network: dict[str, Any]) -> Sheet:
    """A line for each layer, one for any cost that is in none, and one for the totals."""
    layers = network["layers"]
    sums = {"(other)": network["other"]} if any(network["other"].values()) else {}
    sums["Total"] = network
    costs = [*layers, *sums.values()]

    def described(title: str, cells: list[str], text: bool = True, minor: bool = False) -> Column:
        return Column(title, cells + [""] * len(sums), text=text, minor=minor)

    return Sheet.of_filled(
        [
            described("#", [str(layer["number"]) for layer in layers], text=False),
            described("From", [_inputs(layer["inputs"]) for layer in layers]),
            described("n", [str(layer["repeats"]) for layer in layers], text=False),
            Column("Module", [*(layer["module"] for layer in layers), *sums], text=True),
            described("Arguments", [layer["arguments"] for layer in layers]),
            described("Output", [_shapes(layer["output_shapes"]) for layer in layers]),
            Column("Params", [f"{cost['params']:,}" for cost in costs]),
            Column("GFLOPs", [f"{cost['gflops']:.2f}" for cost in costs]),
            Column("missed", [missed_cell(cost["gflops_missed"]) for cost in costs]),
            # A layer list's names say no more than its numbers.
            described(
                "Name", ["" if network["file"] else layer["name"] for layer in layers], minor=True
            ),
        ]
    )


def layer_notes(network: dict[str, Any]) -> list[str]:
    form = "fused" if network["fused"] else "unfused"
    notes = [f"n is the repeats. Outputs and costs are for one image, {form}. {THOP}"]
    if any(network["other"].values()):
        notes.append("(other) is what runs between the layers, and parameters that never run.")
    return notes + floor_note([(network["row"], network["gflops"], network["gflops_missed"])])


def _inputs(numbers: list[int]) -> str:
    return ", ".join("image" if number < 0 else str(number) for number in numbers)


def _shapes(shapes: list[list[int]]) -> str:
    return "\n".join("×".join(map(str, shape)) for shape in shapes)
