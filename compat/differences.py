"""Where this tree means to differ from the release. Each entry says why."""

import re

# A pattern in what this tree prints, and what the release printed in its place.
WORDING = [
    # The consent text has a line for each form, and no lane goes without one.
    (r"the size of its images\.\n  - Once: how many images it", "the size of its images, and how many it"),
    (r"  - With each change: its number of steps\.\n", ""),
    # Doubts about a table that the release did not have.
    (r"warning: .*(it is empty in this file|differs widely between sites|looks like a placeholder).*\n", ""),
    # Each algorithm states its own rules.
    (r"gives (scaffold|fednova) no common", "gives scaffold and fednova no common"),
]


def is_counted_with_noise(mode):
    """Under record-level privacy a new run draws each person's side alone and counts them with noise, so it has another
    model. A run that the release began keeps its own."""
    return "unit=record" in mode or mode.split()[0] == "private"


def without_promises(text):
    """The release promised more than it kept about collusion, differencing and what privacy leaves out."""
    return text.split("Who learns what:")[0]


def without_guarantee(summary):
    words = {"statement", "trust", "unprotected", "epsilon_of_change"}
    figures = {key: value for key, value in (summary.get("privacy") or {}).items() if key not in words}
    warnings = as_released("".join(f"warning: {warning}\n" for warning in summary.get("warnings", [])))
    return summary | {"privacy": figures, "warnings": warnings}


def as_released(text):
    for pattern, released in WORDING:
        text = re.sub(pattern, released, text)
    return text
