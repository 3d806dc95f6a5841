"""HTML and SVG as a tree, in which text can never be taken for markup."""

from xml.etree.ElementTree import Element

from caffe_cli.terminal import printable


def tag(element: str, /, *content: Element | str, **attributes: str | float) -> Element:
    """Text comes before any children. In an attribute's name, _ stands for a dash, or for nothing at the end."""
    made = Element(element)
    for key, value in attributes.items():
        if value != "":
            made.set(key.rstrip("_").replace("_", "-"), printable(value) if isinstance(value, str) else f"{value:g}")
    made.text = printable("".join(each for each in content if isinstance(each, str)))
    made.extend(each for each in content if not isinstance(each, str))
    return made
