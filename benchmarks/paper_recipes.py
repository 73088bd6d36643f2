"""Train every -paper recipe for two real steps of each stage, test it on two episodes, and keep that in results/.

    python benchmarks/paper_recipes.py CIFAR_FS_FOLDER RUNS_FOLDER [--max-images 64] [--only protonet,maml]

The network and the image size are the recipe's own, and so is the batch, unless --max-images cuts it down. The data are
a few images of a few classes. What is finished is kept in RUNS_FOLDER until its recipe changes; failures are repeated.
"""

import argparse
import json
import math
import shutil
import sys
from pathlib import Path
from typing import Any

from measuring import FEWSIGHT, python, save_result

from fewsight.core.files import write_json
from fewsight.core.recipe import Recipe, Train, usable_stages
from fewsight.core.recipe_files import built_in_recipes, read_recipe
from fewsight.data.folders import list_classes
from fewsight.models.network import complete_recipe

STEPS_A_STAGE, TEST_EPISODES = 2, 2
CLASSES = {"train": 30, "test": 5}  # ProtoNet's episodes have the most ways
IMAGES_A_CLASS = 21  # and MetaOptNet's the most images of a class


def copy_sample(data: Path, sample: Path) -> None:
    for split, count in CLASSES.items():
        for name, files in list(list_classes(data / split).files.items())[:count]:
            (sample / split / name).mkdir(parents=True, exist_ok=True)
            for file in files[:IMAGES_A_CLASS]:
                shutil.copy(file, sample / split / name)


def episode_images(train: Train) -> int:
    return train.episodes_per_step * train.ways * (train.shots + train.queries)


def step_images(recipe: Recipe, train: Train) -> int:
    return max(
        (episode_images(train) if stage.episodes else 0) + (train.base_batch if stage.batch else 0)
        for stage in usable_stages(recipe)
    )


def smaller_batch(train: Train, max_images: float) -> dict[str, int]:
    """Fewer episodes first, then fewer queries, then fewer shots. The ways stay, since they size some heads."""
    sizes = {"base_batch": int(min(train.base_batch, max_images))}
    for key in ("episodes_per_step", "queries", "shots"):
        sizes[key] = getattr(train, key)
        while sizes[key] > 1 and episode_images(train.model_copy(update=sizes)) > max_images:
            sizes[key] -= 1
    return sizes


def measure(name: str, data: Path, run: Path, max_images: float) -> dict[str, Any]:
    recipe = read_recipe(name, {}, complete_recipe)
    steps, sizes = STEPS_A_STAGE * max(1, len(recipe.stages)), smaller_batch(recipe.train, max_images)
    overrides = [f"train.{key}={value}" for key, value in (sizes | {"steps": steps, "validate_every": 0}).items()]
    overrides += [f"stages.{number}.share=1" for number in range(len(recipe.stages))]
    row = {
        "Recipe": f"`{name}`",
        "Backbone": f"{recipe.backbone.name}, {recipe.data.image_size} px",
        "Steps": steps,
        "Images a step": step_images(recipe, recipe.train.model_copy(update=sizes)),
        "As published": step_images(recipe, recipe.train),
    }
    shutil.rmtree(run, ignore_errors=True)
    try:
        training = python(*FEWSIGHT, "train", name, "--data", data, "--out", run, *(f"--set={o}" for o in overrides))
        testing = python(*FEWSIGHT, "evaluate", run, "--data", data, "--episodes", TEST_EPISODES, "--json")
    except RuntimeError as error:
        return row | {"Outcome": "Failed: " + str(error).strip().splitlines()[-1].replace(str(run), name)}
    finally:
        shutil.rmtree(run, ignore_errors=True)
    outcome = "Ran" if math.isfinite(json.loads(testing.output)["accuracy"]) else "Failed: no accuracy"
    return row | {"Outcome": outcome, "Training, s": round(training.seconds), "Training, MB": round(training.megabytes)}


def remembered(name: str, data: Path, runs: Path, max_images: float) -> dict[str, Any]:
    file, plan = runs / f"{name}.json", [built_in_recipes()[name].read_text("utf-8"), str(max_images)]
    kept = json.loads(file.read_text("utf-8")) if file.exists() else None
    if kept and kept["plan"] == plan and kept["row"]["Outcome"] == "Ran":
        row = kept["row"]
    else:
        row = measure(name, data, runs / name, max_images)
        write_json(file, {"plan": plan, "row": row})
    print(*row.values(), sep="  ", flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--max-images", type=int, default=math.inf)
    parser.add_argument("--only")
    options = parser.parse_args()
    names = [name for name in built_in_recipes() if name.endswith("-paper")]
    if options.only:
        names = [f"{method}-paper" for method in options.only.split(",")]
    copy_sample(options.data, options.runs / "data")
    rows = [remembered(name, options.runs / "data", options.runs, options.max_images) for name in names]
    if not options.only:
        budget = f"{STEPS_A_STAGE} steps of each stage and {TEST_EPISODES} test episodes; the times include start-up"
        save_result("paper-recipes", rows, budget=budget, seeds=[0])
    if any(row["Outcome"] != "Ran" for row in rows):
        sys.exit("Some recipes failed.")


if __name__ == "__main__":
    main()
