"""Four hospitals fit one scikit-learn classifier. A client is any object with `fit`, and perhaps `evaluate`."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier  # type: ignore[import-untyped]
from sklearn.metrics import confusion_matrix, log_loss  # type: ignore[import-untyped]
from sklearn.model_selection import train_test_split  # type: ignore[import-untyped]

import fedra

FILES = sorted((Path(__file__).resolve().parents[1] / "hospitals").glob("*.csv"))
JOB = {"seed": 1, "training": {"rounds": 20, "learning_rate": 0.01}}

# Every site must encode its rows alike, so these are round clinical figures and not one site's statistics.
CENTRE_AND_SPREAD = {"age": (55, 10), "trestbps": (130, 20), "thalch": (140, 25), "oldpeak": (1, 1)}
FLAGS = {"sex": "Male", "cp": "asymptomatic", "exang": "TRUE", "fbs": "TRUE", "slope": "flat"}


def encode(row: dict[str, str]) -> list[float]:
    numbers = [(float(row[name] or centre) - centre) / spread for name, (centre, spread) in CENTRE_AND_SPREAD.items()]
    return numbers + [float(row[name] == value) for name, value in FLAGS.items()]


class Hospital:
    def __init__(self, path: Path) -> None:
        with path.open(newline="") as file:
            rows = list(csv.DictReader(file))
        x, y = np.array([encode(row) for row in rows]), np.array([int(row["num"] != "0") for row in rows])
        self.x, self.test_x, self.y, self.test_y = train_test_split(x, y, test_size=0.3, stratify=y, random_state=1)

    def fit(self, weights: fedra.Weights, context: fedra.Context) -> tuple[fedra.Weights, int, fedra.Metrics]:
        model = classifier(weights, learning_rate="constant", eta0=context.learning_rate, random_state=context.seed)
        for _ in range(context.training["epochs"]):
            model.partial_fit(self.x, self.y)
        return {"coef": model.coef_, "intercept": model.intercept_}, len(self.y), {}

    def evaluate(self, weights: fedra.Weights, context: fedra.Context) -> tuple[int, fedra.Metrics]:
        model = classifier(weights)
        return len(self.test_y), {
            "loss": log_loss(self.test_y, model.predict_proba(self.test_x), labels=[0, 1]),
            "accuracy": model.score(self.test_x, self.test_y),
            # The mean of four F1 scores is not the F1 score of all patients. Their counts do add up.
            "confusion": fedra.Sum(confusion_matrix(self.test_y, model.predict(self.test_x), labels=[0, 1])),
        }


def classifier(weights: fedra.Weights, **options: object) -> Any:
    model = SGDClassifier(loss="log_loss", **options)
    model.classes_, model.coef_, model.intercept_ = np.array([0, 1]), weights["coef"], weights["intercept"]
    return model


def main() -> None:
    hospitals = [Hospital(path) for path in FILES]
    initial = {"coef": np.zeros((1, len(CENTRE_AND_SPREAD) + len(FLAGS))), "intercept": np.zeros(1)}
    run = fedra.simulate(JOB, lambda index: hospitals[index], clients=len(hospitals), initial=initial)

    metrics = run.summary["metrics"]
    (_, false_alarms), (missed, found) = metrics["confusion"]
    print(f"accuracy: {metrics['accuracy']:.3f}")
    print(f"F1: {2 * found / (2 * found + false_alarms + missed):.3f}")


if __name__ == "__main__":
    main()
