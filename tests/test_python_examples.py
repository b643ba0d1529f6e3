"""The Python examples run, and learn."""

import os
import re
import subprocess
import sys
from pathlib import Path

import fedra

EXAMPLES = Path(__file__).resolve().parents[1] / "examples/python"


def output_of(name, folder):
    # The package under test, even if a relative PYTHONPATH found it.
    env = {**os.environ, "PYTHONPATH": str(Path(fedra.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, EXAMPLES / name], cwd=folder, env=env, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def figures(pattern, text):
    return [float(figure) for figure in re.findall(pattern + r" ([\d.]+)", text)]


def test_the_network_reads_digits(tmp_path):
    [accuracy] = figures("test images:", output_of("pytorch_digits.py", tmp_path))
    assert accuracy > 0.9


def test_the_hospitals_beat_a_guess(tmp_path):
    # Calling every patient ill has an accuracy of 0.55 and an F1 of 0.71.
    accuracy, f1 = figures("(?:accuracy|F1):", output_of("sklearn_hospitals.py", tmp_path))
    assert accuracy > 0.7 and f1 > 0.74


def test_adapters_alone_teach_a_language_model(tmp_path):
    output = output_of("lora_distilgpt2.py", tmp_path)
    # Six layers, each with a rank of 4 between 768 inputs and 2,304 outputs.
    assert figures("travel:", output) == [6 * 4 * (768 + 2304)]
    perplexities = figures("perplexity", output)
    assert len(perplexities) == 9 and perplexities[-1] < perplexities[0] / 3
    assert "round-6.safetensors round-8.safetensors" in output and list(tmp_path.glob("runs/board/events.*"))
