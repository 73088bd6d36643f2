"""What a classifier loses and gains in 8 bits."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fewsight.core.errors import counted
from fewsight.export.session import open_session
from fewsight.runtime.progress import track

_CLOCK_TICK = 1e-3  # a coarse clock may show no time at all for a tiny network
_BORDERLINE = 0.1  # as a share of the threshold; a flag so near it could have gone either way


@dataclass(frozen=True)
class Int8Report:
    """An 8-bit file beside the float32 file of the same classifier, on the same photos.

    Attributes:
        photos: How many photos were compared.
        changed_answers: For how many of them the top class differs.
        changed_flags: For how many of them the unknown flag differs.
        expected_loss: The accuracy that those changes are expected to cost, in points. A changed answer counts by
            how much less likely the float32 file finds it, and a changed flag in full unless it was borderline.
        largest_difference: The most that any probability moved.
        speed: How many times as fast it ran on this machine, in CPU time.
        float32_megabytes: The size of the float32 file.

    Example:
        ```python
        report = classifier.export("parts.onnx", int8=True, photos=["a.jpg", "b.jpg"])
        print(report.changed_answers, report.speed)
        ```
    """

    photos: int
    changed_answers: int
    changed_flags: int
    expected_loss: float
    largest_difference: float
    speed: float
    float32_megabytes: float

    def changes(self) -> str:
        """The changed answers, in words."""
        return (
            f"{counted(self.changed_answers, 'answer')} and {counted(self.changed_flags, 'unknown flag')} changed, "
            f"which is expected to cost {self.expected_loss:.1f} points of accuracy"
        )


def compare(float32: bytes, int8: bytes, pictures: Sequence[np.ndarray], threshold: float) -> Int8Report:
    """Run both files, which must give the novelty, on each uint8 picture [H, W, 3] in turn."""
    sessions = open_session(float32), open_session(int8)
    outputs: tuple[list[list[np.ndarray]], ...] = [], []
    seconds = [_CLOCK_TICK, _CLOCK_TICK]
    with track("Comparing", len(pictures)) as advance:
        for picture in pictures:
            for column, session in enumerate(sessions):
                started = time.process_time()  # so that other programs do not blur the ratio
                outputs[column].append(session.run(["probabilities", "unknown", "novelty"], {"image": picture[None]}))
                seconds[column] += time.process_time() - started
            advance(1)
    (before, flags, novelty), (after, new_flags, _) = (map(np.concatenate, zip(*own, strict=True)) for own in outputs)
    regret = before.max(1) - before[np.arange(len(before)), after.argmax(1)]
    broken = ~np.isfinite(after).all(1)
    clear = np.abs(novelty - threshold) > _BORDERLINE * abs(threshold)
    return Int8Report(
        photos=len(pictures),
        changed_answers=int((before.argmax(1) != after.argmax(1)).sum()),
        changed_flags=int((flags != new_flags).sum()),
        expected_loss=100 * float(np.maximum(regret, broken | (clear & (flags != new_flags))).mean()),
        largest_difference=float(np.abs(before - after).max()),
        speed=seconds[0] / seconds[1],
        float32_megabytes=len(float32) / 1e6,
    )
