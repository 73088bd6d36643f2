import json

from tests.helpers.commands import command


def test_both_methods_beat_raw_pixels(capsys, tmp_path):
    outcome = command(capsys, "demo", "--out", tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert outcome.status == 0 and 70 < result["pixels"] < min(result["mlcn"], result["qpn"]) - 6
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") >= 15 and f"{result['qpn']:.1f}%" in page and "http" not in page
