"""Compile the kernels ahead of time: `python -m nearkin.kernels.build [TARGET ...]`.

Only object files that are missing, or whose source has changed, are compiled.
"""

import argparse
import subprocess
from collections.abc import Sequence
from pathlib import Path

from nearkin.kernels.loader import create_compiler_command, get_target
from nearkin.kernels.object_store import PACKAGED_DIRECTORY
from nearkin.kernels.targets import (
    Target,
    get_host_architecture,
    list_host_targets,
    list_targets,
    parse_target,
)


def select_targets(names: Sequence[str]) -> list[Target]:
    """Return the targets with these directory names.

    `all` is every target of the host's architecture, and `supported` every one that it can run.
    Without names, that is the host's fastest target, and AVX2 too where the host supports it: a
    container image often runs on an older CPU than the one that built it.
    """
    if names:
        groups = {"all": list_targets(get_host_architecture()), "supported": list_host_targets()}
        return [target for name in names for target in groups.get(name) or [parse_target(name)]]
    fastest, *slower = list_host_targets()
    targets = [fastest, *(target for target in slower if target.name == "avx2")]
    return [target._replace(check_bounds=get_target().check_bounds) for target in targets]


def build_targets(targets: Sequence[Target], output_directory: Path = PACKAGED_DIRECTORY) -> None:
    """Bring each target's subdirectory of `output_directory` up to date."""
    for target in targets:
        directory = str(output_directory.absolute() / target.directory_name)
        command = create_compiler_command(target.directory_name, "--update", directory)
        subprocess.run(**command, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "targets", nargs="*", help="such as x86_64-avx2 or aarch64-portable; all; supported"
    )
    build_targets(select_targets(parser.parse_args().targets))
