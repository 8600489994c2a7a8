"""Widgets that stay out of batch runs, and the self-checks of exercises."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from IPython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure

from casestudies.errors import InputError, unknown
from casestudies.presentation.outputs import png_bytes, say


class WrongAnswer(AssertionError):
    """A self-check failed. The message is its hint."""

    def _render_traceback_(self) -> list[str]:
        return [f"Not yet. {self}"]


def self_check(*answers: Any, required: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Decorate a function of assertions to call it at once on the `answers`. It can then be called on other answers.

    An answer that is still `...`, or raises NotImplementedError, is reported as missing. That is a failure only if it
    is `required`, as in graded work.
    """

    def run(check: Callable[..., None]) -> Callable[..., None]:
        _judge(check, answers, required)
        return lambda *others: _judge(check, others, required=True)

    return run


def _judge(check: Callable[..., None], answers: Sequence[Any], required: bool) -> None:
    try:
        if any(answer is ... for answer in answers):
            raise NotImplementedError
        check(*answers)
    except Exception as error:
        # A simulator wraps what a policy raises.
        if isinstance(error, NotImplementedError) or isinstance(error.__cause__, NotImplementedError):
            if required:
                raise WrongAnswer("There is no answer.") from None
            say("*Not answered yet.*")
        elif isinstance(error, InputError):
            raise
        elif silent := [answer.__name__ for answer in answers if _never_returns(answer)]:
            raise WrongAnswer(f"{silent[0]} gives nothing back. Is `return` missing?") from None
        elif isinstance(error, AssertionError):
            raise WrongAnswer(str(error)) from None
        else:
            hint = " Something is None: is a `return` missing?" if "NoneType" in str(error) else ""
            raise InputError(f"the check couldn't use this answer: {type(error).__name__}: {error}.{hint}") from error
    else:
        say("**Correct.**")


def _never_returns(answer: Any) -> bool:
    if not inspect.isfunction(answer):
        return False
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(answer)))))
    except (OSError, SyntaxError):
        return False
    gives = (ast.Return, ast.Yield, ast.YieldFrom)
    return answer.__name__ != "<lambda>" and not any(isinstance(node, gives) and node.value for node in nodes)


def explore(draw: Callable[..., Figure], **controls: Any) -> None:
    """Show `draw(**values)` under a control for each keyword: (low, high, step) for a slider, or a list of choices.

    Controls start at the defaults of `draw`. A batch run shows a note instead, and never calls it.
    """
    if not _someone_is_watching():
        say(f"*In JupyterLab, a live figure appears here, with controls for {', '.join(f'`{c}`' for c in controls)}.*")
        return
    import ipywidgets

    # Not `interactive` itself: it draws on each move too, and its output area flickers and can hang a kernel.
    defaults, make_knob = inspect.signature(draw).parameters, ipywidgets.interactive.widget_from_abbrev
    if strangers := [name for name in controls if name not in defaults]:
        raise unknown("argument of the drawing function:", strangers[0], defaults)
    knobs = {name: make_knob(values, defaults[name].default) for name, values in controls.items()}
    picture, status = ipywidgets.Image(format="png", layout={"max_width": "100%"}), ipywidgets.Label()

    def drawn() -> bytes:
        return png_bytes(draw(**{name: knob.value for name, knob in knobs.items()}), dpi=100)

    def redraw(_change: Any) -> None:
        status.value = "Simulating..."
        try:
            picture.value = drawn()
            status.value = ""
        except Exception as error:  # JupyterLab would hide it in its log.
            status.value = f"{type(error).__name__}: {error}"

    picture.value, label_width = drawn(), max(map(len, knobs), default=0) + 2
    for name, knob in knobs.items():
        knob.description, knob.style.description_width = name.replace("_", " "), f"{label_width}ch"
        knob.layout.width = f"calc({label_width}ch + 22em)"
        if knob.has_trait("continuous_update"):
            knob.continuous_update = False
        knob.observe(redraw, "value")
    display(ipywidgets.VBox([*knobs.values(), status, ipywidgets.Box([picture], layout={"align_items": "flex-start"})]))


def _someone_is_watching() -> bool:
    """A front end offers the kernel a keyboard with each cell. papermill and nbconvert don't."""
    request = getattr(get_ipython(), "parent_header", None) or {}
    return bool(request.get("content", {}).get("allow_stdin"))
