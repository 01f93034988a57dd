"""The Hatch build hook that adds precompiled CPU kernels to a wheel."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SKIP_VARIABLE = "GPUTREE_SKIP_PRECOMPILE"


def is_skipped() -> bool:
    return os.environ.get(SKIP_VARIABLE, "") not in ("", "0")


class PrecompileHook(BuildHookInterface):
    """Without kernels the wheel is still complete, so a failure here does not fail the build."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._output_directory = tempfile.TemporaryDirectory()
        if version == "editable" or is_skipped():
            return
        self.app.display_info(f"Compiling the kernels. {SKIP_VARIABLE}=1 skips this step.")
        if not self._run_sample_fits():
            self.app.display_warning("No kernels were precompiled. They will compile on first use.")
            return
        entries = Path(self._output_directory.name, "gputree")
        build_data["force_include"][str(entries)] = "gputree_kernels/precompiled"
        # The machine code is for one platform and one version of Python.
        build_data |= {"pure_python": False, "infer_tag": True}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._output_directory.cleanup()

    def _run_sample_fits(self) -> bool:
        # Numba's settings are part of an entry's key, so the builder's must not apply.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        paths = [self.root, os.path.join(self.root, "kernels"), os.environ.get("PYTHONPATH")]
        environment |= {
            "NUMBA_CACHE_DIR": self._output_directory.name,
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
        command = [sys.executable, "-m", "gputree.precompile"]
        return subprocess.run(command, env=environment, cwd=self.root).returncode == 0
