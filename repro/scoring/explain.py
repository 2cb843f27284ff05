"""Why two protocols give the same detections different scores."""

from dataclasses import replace
from typing import NamedTuple

from repro.data.split import Split
from repro.scoring.detections import Detections
from repro.scoring.protocols import PROTOCOLS
from repro.scoring.score import ap50_and_ap

# Each field of `Rules`, and its name in the output.
CAUSES = {
    "ap_method": "end of the curve",
    "matching": "matching",
    "limit": "cap",
    "ignore": "regions",
    "weigh_by_images": "class weighting",
}


class Effect(NamedTuple):
    """The change in AP50 and mAP50-95, in points."""

    ap50: float
    ap: float


def explain(split: Split, detections: Detections, start: str) -> dict[str, dict[str, Effect]]:
    """For each other protocol, how much each rule adds to its gap from the protocol `start`.

    The rules change one at a time, in the order of `CAUSES`, so the effects sum to the gap.
    """
    scores = {PROTOCOLS[start]: ap50_and_ap(split, detections, PROTOCOLS[start])}
    effects: dict[str, dict[str, Effect]] = {name: {} for name in PROTOCOLS if name != start}
    for name, by_cause in effects.items():
        rules = PROTOCOLS[start]
        for field, cause in CAUSES.items():
            ap50_before, ap_before = scores[rules]
            rules = replace(rules, **{field: getattr(PROTOCOLS[name], field)})
            if rules not in scores:
                scores[rules] = ap50_and_ap(split, detections, rules)
            ap50, ap = scores[rules]
            by_cause[cause] = Effect(ap50 - ap50_before, ap - ap_before)
    return effects
