"""What to write in place of an ultralytics setting whose name, or meaning, is not ours."""

_OURS = {
    "box": "loss.box_gain",
    "cls": "loss.class_gain",
    "cos_lr": "schedule: cosine",
    "data": "dataset",
    "dfl": "loss.dfl_gain",
    "iou": "evaluation.nms_iou",
    "model": "model.config",
    "nbs": "nominal_batch",
    "pretrained": "init",
    "scale": "scale_jitter",
    "weights": "init",
}
_COMMONLY = {  # elsewhere
    **dict.fromkeys(("lr", "learning_rate"), "lr0"),
    **dict.fromkeys(("batch_size", "bs"), "batch"),
    **dict.fromkeys(("img", "img_size", "image_size", "input_size"), "imgsz"),
    "wd": "weight_decay",
}
_COMMANDS = {
    "classes": "repro data add --classes",
    "compile": "repro run --step compiled",
    "device": "repro run --device",
    "fraction": "repro data subset",
    "seed": "repro run --seeds",
}
_NEEDLESS = {
    "cache": "images are always cached",
    "deterministic": "a run always follows from its seed",
    "resume": "repeat the command to resume",
    "workers": "there are no loader processes",
    **dict.fromkeys(("project", "name", "exist_ok"), "runs are stored in the workspace, by id"),
    **dict.fromkeys(("save", "save_period", "val"), "every epoch is saved and validated"),
    "plots": "`repro report --out DIR` draws them",
}
_NOT_OFFERED = (
    *("degrees", "shear", "perspective", "bgr", "cutmix", "copy_paste", "copy_paste_mode"),
    *("auto_augment", "erasing", "multi_scale", "rect", "freeze", "dropout", "single_cls"),
    *("label_smoothing", "cls_pw", "time", "conf", "max_det"),
)


def in_place_of(name: object) -> str | None:
    """A sentence for a user who typed this name of ultralytics', if it is one."""
    if name in _COMMONLY:
        return f"That is `{_COMMONLY[str(name)]}` here."
    if name in _OURS:
        return f"What ultralytics calls `{name}` is `{_OURS[str(name)]}` here."
    if name in _COMMANDS:
        return f"For ultralytics' `{name}`, use: {_COMMANDS[str(name)]}"
    if name in _NEEDLESS:
        return f"Leave out ultralytics' `{name}`: {_NEEDLESS[str(name)]}."
    return f"Ultralytics' `{name}` is not offered here." if name in _NOT_OFFERED else None
