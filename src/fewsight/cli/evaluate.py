import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewsight.cli import options, tables
from fewsight.cli.options import Data, Device, Json, LabelColumn, PathColumn, Plugins, Precision, Report
from fewsight.cli.report import check_if_asked, write_if_asked


def evaluate(
    model: Annotated[
        str, Argument(help="A run folder, a shipped model, hf:ID, timm:NAME, preset:NAME or a folder of weights.")
    ],
    data: Data,
    head: Annotated[
        str | None, Option(help="A method, auto or probe, in place of the model's own; a backbone needs one.")
    ] = None,
    protocol: options.Protocol = "episodes",
    split: options.Split = "test",
    ways: options.ProtocolWays = None,
    shots: tables.ShotCounts = None,
    queries: options.ProtocolQueries = None,
    episodes: options.ProtocolEpisodes = None,
    seed: options.EpisodeSeed = 0,
    imbalance: options.Imbalance = None,
    assignments: options.Assignments = None,
    save_episodes: options.SaveEpisodes = None,
    replay: options.Replay = None,
    as_json: Json = False,
    report: Report = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also write the table in every format, and the curve.")
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    label_column: LabelColumn = None,
    path_column: PathColumn = None,
    plugins: Plugins = None,
) -> None:
    """Measure a model's accuracy, with its 95% interval. By default at 1 shot; all-way, at 1 to 16."""
    from fewsight.comparing.curve import Curve
    from fewsight.comparing.result import check_folder
    from fewsight.config.recipes import parse_overrides
    from fewsight.evaluation.evaluate import evaluate_at_shots
    from fewsight.evaluation.plan import Request
    from fewsight.runtime import ranks

    check_if_asked(report, *filter(None, [save_episodes, replay]))
    if out is not None:
        check_folder(out)
    request = Request(
        protocol=protocol,
        split=split,
        ways=ways,
        shots=tables.shot_counts(shots) if shots else None,
        queries=queries,
        episodes=episodes,
        seed=seed,
        imbalance=imbalance,
        save_episodes=save_episodes,
        replay=replay,
    )
    overrides = parse_overrides(assignments or [])
    results = evaluate_at_shots(model, data, request, head, overrides, device, precision, label_column, path_column)
    if ranks.rank():
        return
    curve = Curve.of(results)
    if not request.is_curve:
        print(json.dumps(results[0].as_dict()) if as_json else results[0])
        write_if_asked(results[0], report)
    else:
        print(json.dumps([each.as_dict() for each in results]) if as_json else str(curve).rstrip())
        if report:
            curve.write_report(report)
    if out is not None:
        curve.save(out)
