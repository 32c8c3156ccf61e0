"""Writes what is generated from the code: the two reference pages, and the typed keywords of `flashcaps.train`."""

import argparse
import inspect
import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import flashcaps
from flashcaps._libraries import native

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "`make docs` writes this file from the code."
OPTIONS: list[dict[str, Any]] = json.loads(native().describe_options())
# What Python takes besides text.
OTHER_FORMS = {
    "weights": "PathLike[str]",
    "time": "float",
    "image_size": "int | tuple[int, int]",
    "fold": "tuple[int, int]",
}


def as_typed(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def row(option: dict[str, Any]) -> str:
    usual, *others = (value for value, _ in Counter(option["defaults"].values()).most_common())
    models = {value: [f"`{name}`" for name, own in option["defaults"].items() if own == value] for value in others}
    default = "; ".join([as_typed(usual), *(f"{as_typed(x)} in {', '.join(models[x])}" for x in others)])
    values = {"bool": "on, off", "str": ", ".join(option["choices"])}.get(
        option["type"], f"{option['least']:g} to {option['most']:g}"
    )
    flag = f"`--{option['key'].replace('_', '-')}`" if option["has_flag"] else ""
    where = ", ".join(f"`{name}`" for name in option["defaults"]) if option["of_model"] else flag
    return f"| `{option['key']}` | {option['help']} | {default} | {values} | {where} |"


def settings_page() -> str:
    def table(of_model: bool) -> str:
        header = f"| Setting | Meaning | Default | Values | {'Models' if of_model else 'Flag'} |\n" + "| --- " * 5 + "|"
        return "\n".join([header, *(row(option) for option in OPTIONS if option["of_model"] == of_model)])

    return f"""<!-- {NOTICE} -->
# Settings

Give a setting as `--set KEY=VALUE`, as its flag if it has one, as a key of a `--config` file, or as a keyword of
`flashcaps.train`. [Initial weights](photographs.md#other-weights) change some of the defaults.

## Of a run

{table(False)}

## Of the models

{table(True)}
"""


def keywords() -> str:
    types = {
        option["key"]: option["type"] + (f" | {OTHER_FORMS[option['key']]}" if option["key"] in OTHER_FORMS else "")
        for option in OPTIONS
        if option["key"] not in ("data", "unlabeled")
    }
    fields = "\n".join(f"    {key}: {kind} | None" for key, kind in types.items())
    return f'''"""{NOTICE}"""

from os import PathLike
from typing import TypedDict


class Settings(TypedDict, total=False):
    """The keywords of `train`, which docs/settings.md explains. None is the default, or no `weights`."""

{fields}
'''


def entry(name: str, thing: Any) -> str:
    def described(name: str, thing: Any) -> str:
        parameters = inspect.signature(thing).parameters.values()
        bare = inspect.Signature([x.replace(annotation=x.empty) for x in parameters if x.name != "self"])
        return f"{name}{bare}\n" + re.sub(r"(?m)^(?=.)", "    ", inspect.cleandoc(thing.__doc__))

    if fields := getattr(thing, "_fields", None) or (hasattr(thing, "__total__") and list(thing.__annotations__)):
        return f"### {name}\n\n{inspect.cleandoc(thing.__doc__)}\n\nFields: {', '.join(f'`{x}`' for x in fields)}.\n"
    methods = [
        described(f".{key}", method)
        for key, method in (vars(thing).items() if inspect.isclass(thing) else [])
        if inspect.isfunction(method) and method.__doc__ and not key.startswith("_")
    ]
    return f"### {name}\n\n```text\n" + "\n\n".join([described(name, thing), *methods]) + "\n```\n"


def python_page() -> str:
    sections = [
        f"## {module.__name__}\n\n"
        + "\n".join(entry(name, getattr(module, name)) for name in module.__all__ if callable(getattr(module, name)))
        for module in (flashcaps, flashcaps.nn)
    ]
    return f"<!-- {NOTICE} -->\n# Python reference\n\n[Python](python.md) introduces these names.\n\n" + "\n".join(
        sections
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only say whether a file is out of date")
    checks = parser.parse_args().check
    for name, write in {
        "python/flashcaps/_settings.py": keywords,
        "docs/settings.md": settings_page,
        "docs/python-reference.md": python_page,
    }.items():
        if not checks:
            (ROOT / name).write_text(write())
        elif (ROOT / name).read_text() != write():
            sys.exit(f"{name} is out of date; run: make docs")
