"""Follow the Dockerfile in a fresh virtual environment, and measure its size and its server's memory.

    python benchmarks/deployment.py PHOTO FILE.onnx...

This needs the package index, and Linux. It builds no image: it runs the COPY and RUN lines, and then the image's
command on a loopback port. Each server is sent PHOTO 20 times, and then the same at 12 megapixels.
"""

import argparse
import io
import json
import os
import re
import shutil
import subprocess
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from measuring import ROOT, save_result
from PIL import Image

STEPS = re.findall(r"^([A-Z]+) (.*)$", (ROOT / "Dockerfile").read_text("utf-8"), flags=re.M)


def install(folder: Path) -> dict[str, str]:
    """Make folder/venv, and give the environment variables that use it."""
    venv.create(folder / "venv", with_pip=True)
    environment = os.environ | {"PATH": f"{folder}/venv/bin:{os.environ['PATH']}", "PYTHONPATH": ""}
    for instruction, words in STEPS:
        if instruction == "COPY":
            *sources, target = words.split()
            for source in sources:
                (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, folder / target)
        elif instruction == "RUN":
            subprocess.run(words, shell=True, check=True, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    return environment


def serve(file: Path, photo: Path, folder: Path, environment: dict[str, str]) -> dict[str, float]:
    shutil.copy(file, folder / "classifier.onnx")
    command = [word for kind, words in STEPS if kind in ("ENTRYPOINT", "CMD") for word in json.loads(words)]
    command += ["--host", "127.0.0.1", "--port", "0"]
    large = io.BytesIO()
    Image.open(photo).convert("RGB").resize((4032, 3024)).save(large, "JPEG", quality=92)
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=120, trust_env=False)
            for content in [photo.read_bytes()] * 20 + [large.getvalue()] * 2:
                client.post("/api/predict", files={"files": content}).raise_for_status()
            for page in ("/", "/docs"):
                client.get(page).raise_for_status()
            status = Path(f"/proc/{server.pid}/status").read_text("utf-8")
        finally:
            server.terminate()
    megabytes = {key: int(size) * 1024 / 1e6 for key, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
    return {"Server's memory, MB": megabytes["VmRSS"], "Its peak, MB": megabytes["VmHWM"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    arguments, rows = parser.parse_args(), []
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        environment = install(folder)
        size = sum(path.lstat().st_blocks * 512 for path in (folder / "venv").rglob("*")) / 1e6
        for file in arguments.files:
            predict = ["fewsight", "predict", file, arguments.photo]
            subprocess.run(predict, check=True, env=environment)
            row = {"File": f"`{file.name}`", "Its size, MB": file.stat().st_size / 1e6, "Environment, MB": size}
            rows.append(row | serve(file, arguments.photo, folder, environment))
    save_result("deployment", rows, budget="20 small photos and 2 of 12 megapixels, one a request")


if __name__ == "__main__":
    main()
