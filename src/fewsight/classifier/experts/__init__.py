"""The kinds of evidence that a classifier weighs, and which of them each ``--head`` uses."""

from collections.abc import Sequence

from fewsight.classifier.experts.base import Expert
from fewsight.classifier.experts.named_head import NamedHead
from fewsight.classifier.experts.names import Names
from fewsight.classifier.experts.probe import Probe
from fewsight.classifier.experts.regions import Regions
from fewsight.classifier.experts.whitened import Branches, Extremes, Layout, Pooled, Texture
from fewsight.config.schema import Part
from fewsight.core.errors import UsageError, suggest
from fewsight.heads import HEADS
from fewsight.model.adapters import is_adapted
from fewsight.model.encoders import Source
from fewsight.model.network import needs_names

__all__ = ["Expert", "experts_for", "reads_names", "text_reader"]


def experts_for(head: str, sources: Sequence[Source]) -> list[Expert]:
    if head == "auto":
        return _panel(sources)
    if head == "probe":
        return [Probe(alone=True).on(number) for number in range(len(sources))]
    if head not in HEADS and head not in HEADS.complete():
        advice = "If it is your own, load it with --plugin."
        raise UsageError(f"There is no head '{head}'. {suggest(head, ['auto', 'probe', *HEADS])} {advice}")
    if len(sources) > 1:
        raise UsageError(f"The head '{head}' takes one backbone. For several, use the head 'auto' or 'probe'.")
    model = sources[0].with_head(head)
    model.run_on(sources[0].encoder.runtime)
    return [NamedHead(model)]


def reads_names(head: str) -> bool:
    """Whether this ``--head`` learns from the classes' names and descriptions, on a backbone that reads text."""
    return head == "auto" or (head != "probe" and head in HEADS and needs_names(Part(name=head)))


def text_reader(sources: Sequence[Source]) -> int | None:
    """The number of the first backbone that can read text."""
    return next((number for number, source in enumerate(sources) if source.text_scale is not None), None)


def _panel(sources: Sequence[Source]) -> list[Expert]:
    frozen, experts = sum(not is_adapted(source) for source in sources), list[Expert]()
    for number, source in enumerate(sources):
        own: list[Expert] = [Probe(), Pooled(), Texture(), Layout()]
        if number == 0 or is_adapted(source):
            own[2:2] = [Branches(source.encoder.shape), Extremes()]
        for expert in own:
            expert.weight /= frozen**0.5  # backbones often agree, so two are not twice the evidence
            expert.weight_if_agreeing /= frozen**0.5
            expert.stand_in = expert.name if is_adapted(source) else None
            experts.append(expert.on(number))
    paired = {expert.stand_in for expert in experts}
    for expert in experts:
        if expert.prior_std and (expert.stand_in or expert.name in paired):  # the two share the prior of one
            expert.weight, expert.prior_std = expert.weight / 2, expert.prior_std / 2**0.5
            expert.weight_if_agreeing /= 2
    experts.append(Regions())  # matched only for the classes that those before it put first
    reader = text_reader(sources)
    return experts if reader is None else [*experts, Names(reader)]
