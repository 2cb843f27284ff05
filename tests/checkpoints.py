"""Checkpoints as ultralytics writes them, and the outputs that it gets from them."""

from copy import deepcopy

import torch

from tests.oracle import ultralytics_network, with_calibrated_norms

IMAGES = torch.rand(2, 3, 64, 128, generator=torch.Generator().manual_seed(0))


def stock_model(name="yolov8n.yaml", names=("car", "van", "bus"), edit=lambda model: None):
    """With weights that float16 holds exactly. `edit` changes it as a fork would."""
    model = ultralytics_network(name, len(names))
    model.names = dict(enumerate(names))
    edit(model)
    return with_calibrated_norms(model, IMAGES).half().float()


def saved(model, path, imgsz=64):
    torch.save({"model": deepcopy(model).half(), "ema": None, "train_args": {"imgsz": imgsz}}, path)
    return path


@torch.no_grad()
def stock_output(model):
    """Before NMS or top-k, of the one-to-one branch if it has one, with boxes as cxcywh."""
    head, raw = model.model[-1], model(IMAGES)[1]
    output = head._inference(raw.get("one2one", raw))
    if not head.end2end:
        return output
    top_left, bottom_right = output[:, :2], output[:, 2:4]
    return torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left, output[:, 4:]], dim=1)
