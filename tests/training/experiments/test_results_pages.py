from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def test_the_manual_says_what_the_results_folder_does():
    from measuring import rewritten
    from results_page import pages_marked, sections

    for name, text in sections().items():
        pages = pages_marked(name)
        assert len(pages) == 1, f"one page must have the marks <!-- {name} -->"
        page = (ROOT / "docs" / pages[0]).read_text("utf-8")
        assert rewritten(pages[0], name, text) == page, "run benchmarks/results_page.py"


def test_flatness_at_its_two_ends():
    from attention_flatness import flatness

    descriptors = torch.eye(4, dtype=torch.float64)
    assert list(flatness(torch.ones(4, 1), descriptors).values()) == pytest.approx([100, 1, 0], abs=1e-3)
    assert list(flatness(descriptors[:, :1], descriptors).values()) == pytest.approx([25, 4, 60])
