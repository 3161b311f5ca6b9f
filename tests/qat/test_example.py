import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "qat.py"


def test_every_model_of_the_example_learns_and_scores_as_its_simulation():
    scores, gap = runpy.run_path(str(EXAMPLE))["run"](seed=0, epochs=8)
    assert len(scores) == 7 and min(scores.values()) > 80 and gap <= 0.3
