"""Where the files that record.py wrote under version 0.2.0 are."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent / "v0.2.0"


def stored_json(name):
    return json.loads((FOLDER / name).read_text("utf-8"))


EXAMPLES = stored_json("examples.json")
