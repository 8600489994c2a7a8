"""Execute notebooks with papermill on this very interpreter, and keep nothing in them that belongs to one run."""

import logging
import os
import signal
import sys
import tempfile
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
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
_GRACE_SECONDS = 8


class Execution:
    """One notebook's run, which another thread can end. Of the parameters, the result has only those `shown`."""

    def __init__(
        self, notebook: Any, label: str, parameters: Mapping[str, Any], shown: Mapping[str, Any] | None = None
    ) -> None:
        self._notebook, self.label = notebook, label
        self._parameters, self._shown = dict(parameters), dict(shown or {})
        self._kernel_pid: int | None = None
        self._is_stopped = False

    def run(self) -> Any:
        """The executed notebook. Its standard error is passed on."""
        # After Ctrl-C, asyncio would log the abandoned cell's whole traceback.
        for name in ("papermill", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # The kernel's temporary files go with this folder, however it ends.
        with tempfile.TemporaryDirectory(prefix="casestudies-", ignore_cleanup_errors=True) as scratch:
            try:
                executed = papermill.execute_notebook(
                    self._notebook,
                    None,
                    parameters=self._parameters,
                    kernel_name="python3",
                    language="python",
                    kernel_manager_class=self._manager(scratch),
                    progress_bar={"desc": self.label, "mininterval": 0.1 if sys.stderr.isatty() else 10},
                    stderr_file=sys.stderr,
                    request_save_on_cell_execute=False,
                    record_timing=False,
                )
            except papermill.PapermillExecutionError as error:
                raise self._explained(error) from error
            except DeadKernelError as error:
                raise NotebookFailed(f"{self.label}: the kernel was killed, or ran out of memory") from error
            finally:
                self.stop(at_once=True)  # A dead kernel leaves its workers behind.
                self._kernel_pid = None
        for output in (output for cell in executed.cells for output in cell.get("outputs", [])):
            if text := output.get("metadata", {}).pop(NOTE, None):
                print(text, file=sys.stderr)
        return _cleaned(executed, self._shown)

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
            return NotebookFailed(f"{self.label}: the kernel was interrupted")
        return NotebookFailed(f"{self.label}: cell {error.exec_count} failed with {error.ename}: {error.evalue}")


def run_groups(
    groups: Mapping[str, Sequence[Execution]], kernels: int
) -> Generator[tuple[str, dict[str, Any]], None, None]:
    """Run each group in its order, and yield its name and its notebooks by label. A failure or Ctrl-C ends them all."""

    def run_in_order(group: Sequence[Execution]) -> dict[str, Any]:
        return {execution.label: execution.run() for execution in group}

    executions = [execution for group in groups.values() for execution in group]
    with ThreadPoolExecutor(kernels) as threads:
        futures = {}
        try:
            for name, group in groups.items():
                futures[threads.submit(run_in_order, group)] = name
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            begun = [future for future in futures if not future.cancel()]
            try:
                for execution in executions:
                    execution.stop()
                wait(begun, _GRACE_SECONDS)
            finally:
                for execution in executions:
                    execution.stop(at_once=True)


def run_alone(execution: Execution) -> Any:
    ((_, executed),) = run_groups({execution.label: [execution]}, 1)
    return executed[execution.label]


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
