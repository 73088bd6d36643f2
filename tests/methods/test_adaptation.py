"""Methods that adapt by gradient steps, or infer a classifier."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.special import log_softmax
from torch.nn import functional as F

import fewsight
from fewsight.core.recipe import Part
from fewsight.methods.base import episode_loss
from fewsight.models.head_checks import HeadFixture
from tests.helpers.heads import MASK, TARGETS, K, N, Q, episode, make, same, scores
from tests.helpers.runs import QUICK

WAYS = torch.arange(N).repeat_interleave(K)


def on_pixels(name, **settings):
    fixture = HeadFixture(Part(name=name, ways=N, **settings))
    torch.manual_seed(1)
    return fixture, fixture.pixels(1, N, K), fixture.pixels(1, Q)


def finite_difference(loss, weight, direction, step=1e-8):
    values = []
    for move in (step, -2 * step, step):
        weight.data += move * direction
        values.append(loss().item())
    return (values[0] - values[1]) / (2 * step)


@pytest.mark.parametrize("order", [1, 2])
def test_mamls_outer_gradient_is_exact_to_second_order_only(order):
    fixture, support, queries = on_pixels("maml", order=order, steps=2, rate=0.1)
    head, weight = fixture.model.train().head, next(fixture.model.encoder.parameters())
    direction = torch.randn_like(weight)

    def loss():
        return episode_loss(head(support, MASK, queries), TARGETS)

    (gradient,) = torch.autograd.grad(loss(), weight)
    exact = pytest.approx(finite_difference(loss, weight, direction), rel=1e-4)
    assert ((gradient * direction).sum().item() == exact) == (order == 2)
    if order == 1:  # the queries' gradient at the adapted point
        adapted = {name: w.detach().requires_grad_() for name, w in head.adapt(support.flatten(0, 2), WAYS, N).items()}
        F.cross_entropy(head.logits(adapted, queries[0]), TARGETS[0]).backward()
        same(gradient, next(iter(adapted.values())).grad)


def test_mamls_inner_loop_is_plain_descent_on_the_whole_network():
    fixture, support, queries = on_pixels("maml", test_steps=3, rate=0.1)
    ours, model = scores(fixture.head, support, queries), fixture.model.train()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def logits(pixels):
        return model.head.layer(fixture.features(pixels).descriptors.flatten(1))

    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(logits(support), WAYS).backward()
        optimizer.step()
    same(ours, logits(queries))


def test_l2f_that_forgets_nothing_is_maml_on_the_same_tensors():
    (fixture, support, queries), maml = on_pixels("l2f"), on_pixels("maml", test_steps=5)[0].head
    episode_loss(fixture.head.train()(support, MASK, queries), TARGETS).backward()
    assert all(weight.grad.any() for weight in fixture.head.attenuator[-1].parameters())
    maml.rate_of = lambda name: 0.0 if ".norm." in name else 0.01
    fixture.head.eval().attenuator[-1].bias.data.fill_(100)
    same(scores(fixture.head, support, queries), scores(maml, support, queries))


def test_boil_moves_the_body_alone():
    fixture, support, queries = on_pixels("boil")
    start, adapted = fixture.head.starting_weights(None), fixture.head.adapt(support.flatten(0, 2), WAYS, N)
    assert {name for name in start if torch.equal(start[name], adapted[name])} == {"layer.weight", "layer.bias"}
    heads = on_pixels("boil", layer_rate=0.5)[0].head, on_pixels("maml", rate=0.5, test_steps=1)[0].head
    same(*(scores(head, support, queries) for head in heads))


def test_mtl_starts_as_its_backbone_and_descends_on_the_last_layer():
    fixture, support, queries = on_pixels("mtl")
    shots, asked = fixture.embed(support).detach(), fixture.embed(queries).detach()
    same(asked[0], fixture.features(queries).pooled)
    ours, layer = scores(fixture.head, shots, asked), fixture.head.layer
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        F.cross_entropy(layer(shots.flatten(0, 2)), WAYS).backward()
        optimizer.step()
    same(ours, layer(asked[0]))


def test_mtls_second_stage_trains_the_scales_and_leaves_the_backbone(data, tmp_path):
    for steps, second in ((4, 0.001), (8, 1)):  # the same four steps of pretraining
        shares = {"train.steps": steps, "stages.0.share": 1, "stages.1.share": second, "train.validate_every": 0}
        fewsight.train("mtl-conv4-cpu", data, tmp_path / str(steps), overrides=QUICK | shares)
    before, after = (load_file(tmp_path / steps / "model.safetensors") for steps in "48")
    assert {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])} == {
        "scales",
        "shifts",
        "layer",
    }


def test_leo_without_steps_decodes_its_means_and_its_gradient_is_exact():
    (support, queries), head = episode(), make("leo", code_width=4, code_steps=0, steps=0)
    weights = head.decoder(head.encode(support, MASK).chunk(2, -1)[0]).chunk(2, -1)[0]
    same(scores(head, support, queries), (queries @ weights.mT)[0])
    head = make("leo", code_width=4, code_steps=2, steps=2)
    weight, direction = head.encoder.weight, torch.randn_like(head.encoder.weight)

    def loss():
        return episode_loss(head(support, MASK, queries), TARGETS)

    (gradient,) = torch.autograd.grad(loss(), weight)
    assert (gradient * direction).sum().item() == pytest.approx(finite_difference(loss, weight, direction), rel=1e-4)


@torch.no_grad()
def test_versas_logits_have_the_moments_of_drawn_weights():
    (support, queries), head = episode(), make("versa")
    state = head.fit(support, MASK)
    weights, biases = (
        state[part][0] + (state[f"{part}_log_variance"][0] / 2).exp() * torch.randn(40000, *state[part].shape[1:])
        for part in ("weight", "bias")
    )
    drawn, (mean, variance) = queries[0] @ weights.mT + biases.mT, head.moments(state, queries)
    same((drawn.mean(0) - mean[0]) / variance[0].sqrt(), np.zeros((Q, N)), 0.03)
    same(drawn.var(0), variance[0], 0.03)
    same(scores(make("versa", log_variance=-60), support, queries), log_softmax(mean[0].numpy(), 1), 1e-5)
    assert sum(weight.numel() for weight in make("versa", channels=256).parameters()) == 658_434


def test_mtl_moves_its_last_layer_faster_by_the_factor():
    moves = []
    for factor in (1, 10):
        head = make("mtl", ways=N, steps=0, layer_rate_factor=factor)
        (support, queries), optimizer = episode(), torch.optim.Adam(head.parameters(), 1e-4)
        start = head.fit(support, MASK)["weights"]
        head.losses(support, MASK, queries, TARGETS)["episode"].backward()
        optimizer.step()
        moves.append((head.fit(support, MASK)["weights"] - start).abs().mean().item())
    assert moves == pytest.approx([1e-4, 1e-3], rel=0.01)
