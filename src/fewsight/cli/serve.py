import socket
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewsight.classifier.presets import choose_backbones
from fewsight.cli.options import THUMBNAILS_HELP, Device, Plugins, Precision
from fewsight.core.errors import UsageError, require_extra


def serve(
    classifier: Annotated[
        Path, Argument(help="A .fewsight file, to which changes are saved; it need not exist yet. Or an .onnx file.")
    ] = Path("classifier.fewsight"),
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    token: Annotated[str | None, Option(envvar="FEWSIGHT_TOKEN", help="The secret that callers must send.")] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name that callers use for the server. Repeatable.")
    ] = None,
    read_only: Annotated[bool, Option("--read-only", help="Classify and explain, but refuse changes.")] = False,
    max_upload_mb: Annotated[
        float | None,
        Option(min=0.001, max=10_000, help="The largest request. [default: 32, and 500 for an archive of photos]"),
    ] = None,
    max_queue: Annotated[int, Option(min=1, help="How many requests may wait or run at once.")] = 64,
    request_log: Annotated[bool, Option(help="Write a line on standard error for each request.")] = True,
    backbone: Annotated[list[str] | None, Option(help="For a new classifier, as in fit. Repeatable.")] = None,
    preset: Annotated[str | None, Option(help="For a new classifier, as in fit.")] = None,
    thumbnails: Annotated[bool, Option(help=f"For a new classifier. {THUMBNAILS_HELP}")] = True,
    one_class: Annotated[bool, Option("--one-class", help="For a new classifier, as in fit.")] = False,
    device: Device = "auto",
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Run a web page and a JSON API, to build, try and correct a classifier."""
    require_extra("serve", "The server", "fastapi", "uvicorn", "python_multipart")
    from fewsight.export.exported import ExportedClassifier, is_exported
    from fewsight.serve.guard import Policy, is_loopback

    if not (token or is_loopback(host)):
        raise UsageError(f"Other machines can reach {host}, so it needs a token: set FEWSIGHT_TOKEN, or use --token.")
    if token and not all("!" <= letter <= "~" for letter in token):
        raise UsageError("A token may hold only ASCII letters, digits and punctuation.")
    own_names = [] if is_loopback(host) else [host, socket.gethostname()]
    policy = Policy(
        token=token,
        hosts=frozenset(name.lower() for name in [*own_names, *(allow_host or [])]),
        loopback_only=is_loopback(host),
        most_bytes=round((max_upload_mb or 32) * 1e6),
        most_archive_bytes=round((max_upload_mb or (32 if read_only or is_exported(classifier) else 500)) * 1e6),
        most_requests=max_queue,
    )

    from fewsight.serve.run import listen, run_server
    from fewsight.serve.service import Service

    service: Service
    if is_exported(classifier):
        from fewsight.serve.exported import ExportedService

        if backbone or preset or device not in ("auto", "cpu") or precision not in ("auto", "float32"):
            raise UsageError(f"{classifier}: an ONNX file runs on the CPU, with its own backbone and precision.")
        service = ExportedService(ExportedClassifier.load(classifier))
    else:
        from fewsight.classifier.header import Choices
        from fewsight.runtime.device import Runtime
        from fewsight.serve.editing import EditingService

        backbones, runtime = choose_backbones(backbone or [], preset), Runtime.choose(device, precision)
        choices = Choices(thumbnails=thumbnails, one_class=one_class)
        service = EditingService.open(classifier, backbones, choices, runtime, read_only)
    with listen(host, port) as listener:
        run_server(service, policy, listener, request_log)
