"""Why two protocols give the same detections different scores."""

from dataclasses import replace
from typing import NamedTuple

from repro.data.split import Split
from repro.scoring.detections import Detections
from repro.scoring.protocols import PROTOCOLS
from repro.scoring.score import ap50_and_ap

CAUSES = {
    "curve": "end of the curve",
    "matching": "matching",
    "cap": "cap",
    "regions": "regions",
    "weigh_by_images": "class weighting",
}


class Effect(NamedTuple):
    ap50: float
    ap: float


def explain(split: Split, detections: Detections, start: str) -> dict[str, dict[str, Effect]]:
    """For each other protocol, what each cause adds on the way there from `start`.

    The rules change one at a time, in the order of `CAUSES`, so the effects sum to the gap.
    """
    scores = {PROTOCOLS[start]: ap50_and_ap(split, detections, PROTOCOLS[start])}
    effects: dict[str, dict[str, Effect]] = {name: {} for name in PROTOCOLS if name != start}
    for name, by_cause in effects.items():
        rules = PROTOCOLS[start]
        for field, cause in CAUSES.items():
            before = scores[rules]
            rules = replace(rules, **{field: getattr(PROTOCOLS[name], field)})
            if rules not in scores:
                scores[rules] = ap50_and_ap(split, detections, rules)
            by_cause[cause] = Effect(scores[rules][0] - before[0], scores[rules][1] - before[1])
    return effects
