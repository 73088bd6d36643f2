"""MLCN one number at a time, from the paper's equations. A map is [M, C]; ``support`` is maps by class."""

import torch


def cos(a, b):
    return a @ b / (a.norm() * b.norm())


def mean(items):
    return sum(items) / len(items)


def softmax(values, temperature, standardise):
    if standardise:
        centre = mean(values)
        spread = (mean([(v - centre) ** 2 for v in values]) + 1e-5).sqrt()
        values = [(v - centre) / spread for v in values]
    powers = [(v / temperature).exp() for v in values]
    return [power / sum(powers) for power in powers]


def centre(support, queries, how):
    if how == "none":
        return support, queries
    if how == "position":

        def shift(image):
            return torch.stack([row - row.mean() for row in image])
    else:
        images = [image for shots in support for image in shots] + (queries if how == "episode" else [])
        channel_mean = mean([row for image in images for row in image])

        def shift(image):
            return image - channel_mean

    return [[shift(image) for image in shots] for shots in support], [shift(image) for image in queries]


def self_attention(image, s):  # eq. 1
    columns = [softmax(list(column), s.self_temperature, s.self_standardise) for column in image.T]
    return torch.stack([torch.stack(column) for column in columns], dim=1)


def self_embedding(image, s):  # eq. 2
    return mean([a * row for a, row in zip(self_attention(image, s), image, strict=True)])


def cross_attention(image, other, s):  # eq. 4
    by_other = [
        softmax([cos(row, theirs) for row in image], s.cross_temperature, s.cross_standardise) for theirs in other
    ]
    return [mean([weights[x] for weights in by_other]) for x in range(len(image))]


def cross_embedding(image, other, s):  # eq. 5
    return mean([m * row for m, row in zip(cross_attention(image, other, s), image, strict=True)])


def pattern_embedding(image, other, s):  # eq. 8-10
    prior = [0.0 if s.pattern_attended else 1.0] * len(image)
    if s.pattern_attended and s.self_correlation:
        prior = [p + a.mean().item() for p, a in zip(prior, self_attention(image, s), strict=True)]
    if s.pattern_attended and s.cross_correlation:
        prior = [p + m.item() for p, m in zip(prior, cross_attention(image, other, s), strict=True)]
    count = min(s.pattern_components, len(image))
    means = [image[round(k * (len(image) - 1) / max(1, count - 1))] for k in range(count)]
    for _ in range(s.pattern_rounds):
        shares = []
        for row, weight in zip(image, prior, strict=True):
            densities = [(s.pattern_concentration * cos(row, mu)).exp().item() for mu in means]  # no gradient
            shares.append([weight * density / sum(densities) for density in densities])
        means = [
            sum(share[k] * row for share, row in zip(shares, image, strict=True)) / sum(share[k] for share in shares)
            for k in range(count)
        ]
    return mean(means)


def branch_cosines(support, queries, s):
    """(weight, cosines [Q, N]) for each branch that is on."""
    support, queries = centre(support, queries, s.centring)
    branches = [
        (s.self_correlation, s.self_weight, lambda image, _: self_embedding(image, s)),
        (s.cross_correlation, s.cross_weight, lambda image, other: cross_embedding(image, other, s)),
        (s.pattern_correlation, s.pattern_weight, lambda image, other: pattern_embedding(image, other, s)),
    ]
    branches = [branch for branch in branches if branch[0]] or [(True, 1.0, lambda image, _: mean(list(image)))]

    def similarity(embed, query, shots):
        return cos(mean([embed(query, shot) for shot in shots]), mean([embed(shot, query) for shot in shots]))

    return [
        (
            weight,
            torch.stack([torch.stack([similarity(embed, q, shots) for shots in support]) for q in queries]),
        )
        for _, weight, embed in branches
    ]


def scores(support, queries, s):
    return sum(weight * cosines for weight, cosines in branch_cosines(support, queries, s)) / s.temperature


def loss(support, queries, targets, s):  # eq. 3, 6, 11 and 13
    return sum(
        weight
        * mean([-softmax(list(row), s.temperature, False)[n].log() for row, n in zip(cosines, targets, strict=True)])
        for weight, cosines in branch_cosines(support, queries, s)
    )
