"""Migrations of stored experiment results."""

from typing import Any


def experiment_1_to_2(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept no paired differences."""
    return content | {"paired": False}


def experiment_2_to_3(content: dict[str, Any]) -> dict[str, Any]:
    """Versions 1 and 2 judged claims without asking whether the test was fair, so their verdicts are withdrawn."""
    withdrawn = {
        "verdict": "inconclusive",
        "reason": "An earlier version judged this by other rules. Run the experiment again, which reuses its runs.",
    }
    claims = [each if each.get("verdict") == "not tested" else each | withdrawn for each in content.get("claims", [])]
    tested_on = " → ".join(filter(None, [content.get("data"), content.get("target")]))
    return content | {"claims": claims, "stand_in": content.get("published_on") not in (None, tested_on)}
