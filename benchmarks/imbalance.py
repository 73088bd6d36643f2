"""TIM and α-TIM on one network, when the queries are spread unevenly over the classes.

    python benchmarks/imbalance.py CIFAR_FS_FOLDER RUN

RUN is a run of `alphatim-conv4-cpu`, which trains as `tim-conv4-cpu` does. benchmarks/methods.py leaves one.
"""

import sys

import numpy as np
from measuring import estimate, save_result

import fewsight
from fewsight.evaluation.result import mean_with_interval

EPISODES, IMBALANCE = 300, 2
HEADS = {
    "`tim`, by default (transductive)": ("tim", {}),
    "`tim`, as in its CPU recipe (transductive)": ("tim", {"head.solver": "adm"}),
    "`alphatim`, by default (transductive)": ("alphatim", {"head.steps": 1000, "head.rate": 1e-4}),
    "`alphatim`, as in its CPU recipe (transductive)": ("alphatim", {}),
    "`metabaseline`, the cosine to each mean": ("metabaseline", {}),
}


def main(data: str, run: str) -> None:
    rows = {title: {"Head": title} for title in HEADS}
    for shots, column in ((1, "1 shot"), (5, "5 shots")):
        results = {
            title: fewsight.evaluate(
                run,
                data,
                head=head,
                shots=shots,
                episodes=EPISODES,
                imbalance=IMBALANCE,
                overrides={"head.features": "flat"} | settings,
            )
            for title, (head, settings) in HEADS.items()
        }
        first = next(iter(results.values()))
        for title, result in results.items():
            gaps = np.subtract(result.episode_accuracies, first.episode_accuracies)
            rows[title][column] = estimate(result.accuracy, result.ci95)
            rows[title][f"Gap, {column}"] = None if result is first else estimate(*mean_with_interval(gaps))
    save_result("imbalance", list(rows.values()), budget=f"{EPISODES} test episodes", seeds=[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
