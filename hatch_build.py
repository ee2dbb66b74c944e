"""The build hook that compiles the kernels, for the host or for the NEARKIN_TARGETS."""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, str(Path(self.root, "src")))
        from nearkin.kernels.build import PACKAGED_DIRECTORY, build_targets, select_targets

        targets = select_targets(os.environ.get("NEARKIN_TARGETS", "").split())
        if version == "editable":
            build_targets(targets)
            return
        # The source tree may be read-only. What it has already compiled is reused.
        self._temporary_directory = tempfile.TemporaryDirectory()
        output_directory = Path(self._temporary_directory.name)
        for name in (target.directory_name for target in targets):
            if (PACKAGED_DIRECTORY / name).is_dir():
                shutil.copytree(PACKAGED_DIRECTORY / name, output_directory / name)
        build_targets(targets, output_directory)
        build_data["force_include"][str(output_directory)] = "nearkin/kernels/objects"
        # The object code uses only the stable ABI, so it depends on the platform alone.
        platform = re.sub(r"\W", "_", sysconfig.get_platform())
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
