"""Where this tree means to differ from the release. Each entry says why."""

import re

# A pattern in what this tree prints, and what the release printed in its place.
WORDING = []


def as_released(text):
    for pattern, released in WORDING:
        text = re.sub(pattern, released, text)
    return text
