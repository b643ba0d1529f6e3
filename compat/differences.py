"""Where this tree means to differ from the release. Each entry says why."""

import re

# A pattern in what this tree prints, and what the release printed in its place.
WORDING = [
    # The consent text has a line for each form, and no lane goes without one.
    (r"the size of its images\.\n  - Once: how many images it", "the size of its images, and how many it"),
    (r"  - With each change: its number of steps\.\n", ""),
    # Each algorithm states its own rules.
    (r"gives (scaffold|fednova) no common", "gives scaffold and fednova no common"),
]


def as_released(text):
    for pattern, released in WORDING:
        text = re.sub(pattern, released, text)
    return text
