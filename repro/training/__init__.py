"""The loop: schedule, optimizer, EMA, checkpoints and the captured step."""
