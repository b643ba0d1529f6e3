"""Where this tree means to differ from the release. Each entry says why."""

import json
import re
import struct

# A pattern in what this tree prints, and what the release printed in its place.
WORDING = [
    # The consent text has a line for each form, and no lane goes without one.
    (r"the size of its images\.\n  - Once: how many images it", "the size of its images, and how many it"),
    (r"  - With each change: its number of steps\.\n", ""),
    # Doubts about a table that the release did not have.
    (r"warning: .*(it is empty in this file|differs widely between sites|looks like a placeholder).*\n", ""),
    # Evaluations may take more detail, for a true AUC and for a regression's plot.
    (r"\. Where scores crowd together, the coordinator may ask again with bins of its choice", ""),
    (
        r"the sum and sum of squares of the label, and for the final scores .* people",
        "and the sum and sum of squares of the label",
    ),
    # An external model has no means or categories.
    (
        r"Every site receives the model\. There",
        "Every site receives the model, with the shared means and categories. There",
    ),
    # A site may have no rows to train a baseline on.
    (r"diverged, or has no rows\. If it diverged, a", "diverged; a"),
    # A number of rounds is written as any other count.
    (r"In each of up to ([\d,]+) rounds?", lambda found: f"In each of up to {found[1].replace(',', '')} rounds"),
    # Each algorithm states its own rules.
    (r"gives (scaffold|fednova) no common", "gives scaffold and fednova no common"),
]


def is_counted_with_noise(mode):
    """Under record-level privacy a new run draws each person's side alone and counts them with noise, so it has another
    model. A run that the release began keeps its own."""
    return "unit=record" in mode or mode.split()[0] == "private"


def is_open_to_own_trainers(feature):
    """The release refused these for an external model."""
    return any(word in feature for word in ["scaffold", "fednova", "unit=record"])


def chooses_who_noises_records(mode):
    """The release refused `privacy.noise` at record level, where it now chooses local or shared noise."""
    return "unit=record" in mode and "privacy.noise=" in mode


def without_promises(text):
    """The release promised more than it kept about collusion, differencing and what privacy leaves out."""
    return text.split("Who learns what:")[0]


def without_guarantee(summary):
    words = {"statement", "trust", "unprotected", "epsilon_of_change"}
    figures = {key: value for key, value in (summary.get("privacy") or {}).items() if key not in words}
    warnings = as_released("".join(f"warning: {warning}\n" for warning in summary.get("warnings", [])))
    summary = {key: value for key, value in summary.items() if key not in {"intervals", "calibration", "unscored"}}
    baselines = summary.get("baselines", {})
    baselines.pop("each_alone", None)
    for alone in baselines.get("alone", {}).values():
        alone.pop("federated_metrics", None)
    return summary | {"privacy": figures, "warnings": warnings}


def without_refinement(found):
    """Where scores crowd together, an evaluation now asks again. That costs bytes, and corrects the ranking metrics.

    Gini and KS are new.
    """
    if isinstance(found, list):
        return [without_refinement(item) for item in found]
    if not isinstance(found, dict):
        return found
    refined = {"auc", "average_precision", "gini", "ks", "bytes_up", "bytes_down"}
    return {key: without_refinement(value) for key, value in found.items() if key not in refined}


def without_untrained(model):
    """A table's model file now names the inputs that training never saw. Its tensors and the rest are as they were."""
    (length,) = struct.unpack("<Q", model[:8])
    header = json.loads(model[8 : 8 + length])
    header["__metadata__"]["fedra"] = re.sub(r'"untrained":\[[\d,]*\],', "", header["__metadata__"]["fedra"])
    return header, model[8 + length :]


def without_reach(audit):
    """An audit now gives the highest bound that its canaries could show, and says so where the claim is above that."""
    audit["canaries"].pop("highest_bound", None)
    for verdict in audit["verdicts"]:
        verdict["found"] = re.sub(
            r"This says nothing of the claim: .*",
            "The claim is not refuted. The bound is usually far below the true ε, so only gross faults show.",
            verdict["found"],
        )
    return audit


def as_released(text):
    for pattern, released in WORDING:
        text = re.sub(pattern, released, text)
    return text
