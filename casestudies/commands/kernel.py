"""Execute notebooks with papermill on this very interpreter, and keep nothing in them that belongs to one run."""

import logging
import os
import signal
import sys
import tempfile
from contextlib import suppress
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from papermill.translators import PythonTranslator

from casestudies.base.notes import NOTE
from casestudies.errors import InputError, NotebookFailed

_USER_MISTAKES = {"InputError", "LogUnavailable", "TooFewValues"}


class Execution:
    """One notebook's run, which another thread can end."""

    def __init__(self, notebook: Any, label: str) -> None:
        self._notebook, self._label = notebook, label
        self._kernel_pid: int | None = None
        self._is_stopped = False

    def run(self, parameters: dict[str, Any], recorded: dict[str, Any]) -> Any:
        """The executed notebook, showing only the `recorded` parameters. Its standard error is passed on."""
        # After Ctrl-C, asyncio would log the abandoned cell's whole traceback.
        for name in ("papermill", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # The kernel's temporary files go with this folder, however it ends.
        with tempfile.TemporaryDirectory(prefix="casestudies-", ignore_cleanup_errors=True) as scratch:
            try:
                executed = papermill.execute_notebook(
                    self._notebook,
                    None,
                    parameters=parameters,
                    kernel_name="python3",
                    language="python",
                    kernel_manager_class=self._manager(scratch),
                    progress_bar={"desc": self._label, "mininterval": 0.1 if sys.stderr.isatty() else 10},
                    stderr_file=sys.stderr,
                    request_save_on_cell_execute=False,
                    record_timing=False,
                )
            except papermill.PapermillExecutionError as error:
                raise self._explained(error) from error
            except DeadKernelError as error:
                raise NotebookFailed(f"{self._label}: the kernel was killed, or ran out of memory") from error
            finally:
                self.stop(at_once=True)  # A dead kernel leaves its workers behind.
                self._kernel_pid = None
        for output in (output for cell in executed.cells for output in cell.get("outputs", [])):
            if text := output.get("metadata", {}).pop(NOTE, None):
                print(text, file=sys.stderr)
        return _cleaned(executed, recorded)

    def stop(self, at_once: bool = False) -> None:
        """Interrupt the kernel and its workers, which lets it cancel its Slurm jobs; or kill them."""
        self._is_stopped = True
        if (pid := self._kernel_pid) is not None:
            with suppress(OSError):
                if sys.platform == "win32":
                    os.kill(pid, signal.SIGTERM)
                else:
                    os.killpg(pid, signal.SIGKILL if at_once else signal.SIGINT)

    def _manager(self, scratch: str) -> type[AsyncKernelManager]:
        execution = self

        class OwnKernel(AsyncKernelManager):
            """Ignores the installed kernels: the one called python3 may belong to another environment."""

            @property
            def kernel_spec(self) -> KernelSpec:
                command = [sys.executable, "-Xfrozen_modules=off", "-m", "ipykernel_launcher", "--log-level=CRITICAL"]
                # papermill shows the progress. The sweeps' own bars would end up in the saved notebook.
                environment = {"TQDM_DISABLE": "1", "TMPDIR": scratch}
                return KernelSpec(argv=[*command, "-f", "{connection_file}"], language="python", env=environment)

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                await super().start_kernel(**options)
                execution._kernel_pid = getattr(self.provisioner, "pid", None)
                if execution._is_stopped:
                    execution.stop(at_once=True)

        return OwnKernel

    def _explained(self, error: papermill.PapermillExecutionError) -> Exception:
        if error.ename in _USER_MISTAKES:
            return InputError(error.evalue)
        if error.ename == "KeyboardInterrupt":
            return NotebookFailed(f"{self._label}: the kernel was interrupted")
        return NotebookFailed(f"{self._label}: cell {error.exec_count} failed with {error.ename}: {error.evalue}")


def _cleaned(notebook: Any, parameters: dict[str, Any]) -> Any:
    notebook.metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
    }
    cells = []
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        cell.metadata = {key: cell.metadata[key] for key in ("slideshow", "tags") if cell.metadata.get(key)}
        if "drawing" in tags:
            cell.metadata["jupyter"] = {"source_hidden": True}
        if "injected-parameters" in tags:
            if not parameters:
                continue
            cell.source, cell.metadata["slideshow"] = PythonTranslator.codify(parameters), {"slide_type": "skip"}
        cells.append(cell)
    notebook.cells = cells
    for count, cell in enumerate((cell for cell in cells if cell.cell_type == "code"), start=1):
        cell.execution_count = count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    return notebook
