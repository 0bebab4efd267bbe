"""What calls return: dicts and lists, which print as the command line does."""

import html
import json
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from . import _native
from ._call import Reply


class _Printed:
    _text = ""

    def __str__(self) -> str:
        return self._text

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self._text)


class Result(_Printed, dict[str, Any]):
    """A command's `--json` output. `print` shows the command's text."""

    def __init__(self, fields: Mapping[str, Any], text: str) -> None:
        super().__init__(fields)
        self._text = text


class Table(_Printed, list[dict[str, Any]]):
    """The same where that output is a list. `pandas.DataFrame` takes it as it is."""

    def __init__(self, rows: Iterable[dict[str, Any]], text: str) -> None:
        super().__init__(rows)
        self._text = text


class Outputs(_Printed, dict[str, NDArray[Any]]):
    """The arrays that a run gives, by name."""

    accuracy: dict[str, Any] | None
    """With `labels` or `metric`: its value as `mean`, and that of each trial."""
    state: dict[str, NDArray[Any]] | None
    """With `save_state`: what the last step leaves, for the `state` of a later run."""

    def __init__(self, answer: _native.Answer) -> None:
        outputs, self.state = answer.take_arrays()
        super().__init__(outputs)
        self.accuracy = json.loads(answer.json).get("accuracy")
        self._text = answer.text


class Sweep(Table):
    """The points of a sweep, as flat dicts with the columns of `--csv`. A notebook shows its plot.

    With several models, a row of geometric means follows for each chip.
    """

    json: dict[str, Any]
    """The output of `--json`."""
    csv: str
    """The output of `--csv`."""
    html: str
    """The page of `--html`."""

    def __init__(self, answer: _native.Answer) -> None:
        assert answer.views is not None
        self.csv, self.html, table = answer.views
        columns, rows = json.loads(table)
        super().__init__((dict(zip(columns, row, strict=True)) for row in rows), answer.text)
        self.json = json.loads(answer.json)

    @property
    def front(self) -> list[dict[str, Any]]:
        """The rows that are on a Pareto front."""
        return [row for row in self if row["pareto"]]

    def _repr_html_(self) -> str:
        return framed(self.html)


def answer_of(replies: list[Reply]) -> _native.Answer:
    """Of a command that gives one."""
    (answer,) = replies
    assert isinstance(answer, _native.Answer)
    return answer


def result_of(replies: list[Reply]) -> Any:
    """A `Result` or a `Table`, or `None` for a command that only writes files."""
    if not replies:
        return None
    answer = answer_of(replies)
    data = json.loads(answer.json)
    return Table(data, answer.text) if isinstance(data, list) else Result(data, answer.text)


def framed(page: str) -> str:
    """A whole page as a part of a notebook's, from which its scripts and styles are kept apart."""
    # Otherwise a link within the page would lead to the notebook's own address.
    page = page.replace("<title>", '<base href="about:srcdoc"><title>', 1)
    style = "width: 100%; height: 48em; border: 0; resize: vertical"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
