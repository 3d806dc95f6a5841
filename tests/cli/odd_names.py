"""A net whose names look like markup of every kind."""

from google.protobuf import text_encoding

from tests.support import dense, inputs

NAMES = [
    "block/1x1",
    "[bold]:smile:",
    "</td><script>document.title = 'ran'</script>",
    '"><img src=x onerror="document.title = 1">',
    "=1+1",
    "@SUM(A1)",
    " -2+3",
    "a|b\\|`c`*d*_e_ &amp;",
    "\x1b[2J\n\t\u202e",
    "{0}%s, 層",
]


def odd_net():
    """The net, each layer and each blob has one of the names."""
    quoted = [text_encoding.CEscape(name.encode(), as_utf8=False) for name in NAMES]
    layers = [
        dense("IN", "OUT", 2).replace("IN", x).replace("OUT", y) for x, y in zip(["x", *quoted], quoted, strict=False)
    ]
    return [f'name: "{quoted[2]}"', inputs(x=(1, 2)), *layers]
