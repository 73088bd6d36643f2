"""QPN one region at a time, from the paper's equations. A map is [C, H, W]; ``head`` lends its weights only."""

import math

import torch
from torch import nn

from tests.methods.reference.mlcn import cos, mean


def leaky(values, slope):
    return torch.where(values > 0, values, slope * values)


def mlp(layers, values, slope):
    linears = [layer for layer in layers if isinstance(layer, nn.Linear)]
    for linear in linears[:-1]:
        values = leaky(linear.weight @ values + linear.bias, slope)
    return linears[-1].weight @ values + linears[-1].bias


def attend(image, module):
    peaks, means = torch.stack([c.max() for c in image]), torch.stack([c.mean() for c in image])
    gate = (mlp(module.channel, peaks, 0) + mlp(module.channel, means, 0)).sigmoid()  # eq. 2
    image = torch.stack([g * channel for g, channel in zip(gate, image, strict=True)])
    (on_max, on_mean), bias = module.spatial.weight[0], module.spatial.bias[0]
    cells = [(on_max * u.max() + on_mean * u.mean() + bias).sigmoid() * u for u in image.flatten(1).T]  # eq. 3
    return torch.stack(cells, dim=1).view_as(image)


def pooled_cells(image, level):
    side = image.shape[1]
    spans = [slice(i * side // level, math.ceil((i + 1) * side / level)) for i in range(level)]
    return [image[:, rows, columns].mean((1, 2)) for rows in spans for columns in spans]


def inception_cells(image, module):
    side = image.shape[1]
    padded = nn.functional.pad(image, (2, 2, 2, 2))
    places = [(y, x) for y in range(side) for x in range(side)]
    cells = []
    for reach, (conv, norm, _) in enumerate(module.branches[:3]):
        for y, x in places:
            window = padded[:, y + 2 - reach : y + 3 + reach, x + 2 - reach : x + 3 + reach]
            value = ((conv.weight * window).sum((1, 2, 3)) - norm.running_mean) / (norm.running_var + norm.eps).sqrt()
            cells.append(leaky(value * norm.weight + norm.bias, 0.2))
    return cells + [image[:, max(0, y - 1) : y + 2, max(0, x - 1) : x + 2].amax((1, 2)) for y, x in places]


def regions(image, head, levels):
    s = head.settings
    image = attend(image, head.attention) if s.attention else image
    if s.hierarchy and s.scales == "inception":
        return inception_cells(image, head.hierarchy)
    return [cell for level in [image.shape[1], *levels * s.hierarchy] for cell in pooled_cells(image, level)]


def generate(u, pool, g, neighbours):  # eq. 5 and 6
    nearest = sorted(pool, key=lambda v: -g(u, v).item())[:neighbours]
    powers = [g(u, v).exp() for v in nearest]
    return sum(power / sum(powers) * v for power, v in zip(powers, nearest, strict=True))


def scores(support, queries, head, levels):
    s = head.settings

    def g(a, b):  # eq. 10, or eq. 9 on unit vectors
        return cos(a, b) if s.similarity == "cosine" else ((a / a.norm()) @ (b / b.norm())).exp()

    def score(query, shots):
        if s.generator:
            prototype = [generate(u, [v for shot in shots for v in shot], g, s.neighbours) for u in query]
        else:
            prototype = [mean(cells) for cells in zip(*shots, strict=True)]
        relation = torch.stack([g(v, u) for v, u in zip(prototype, query, strict=True)])  # eq. 7
        return mlp(head.classifier, relation, 0.2)[0]  # eq. 8

    support = [[regions(image, head, levels) for image in shots] for shots in support]
    queries = [regions(image, head, levels) for image in queries]
    return torch.stack([torch.stack([score(query, shots) for shots in support]) for query in queries])
