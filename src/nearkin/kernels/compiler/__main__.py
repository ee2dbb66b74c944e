"""Compile kernels for one target. `nearkin.kernels.build` and the loader run this."""

import argparse
import sys
from pathlib import Path

from nearkin.kernels.compiler import jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="its directory name, such as x86_64-avx2")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--update", type=Path, help="make this directory hold every kernel")
    action.add_argument("--print", help="write the object code of this file name to stdout")
    arguments = parser.parse_args()
    if arguments.update:
        jobs.update_directory(arguments.target, arguments.update)
    else:
        sys.stdout.buffer.write(jobs.compile_file(arguments.target, arguments.print))


if __name__ == "__main__":
    main()
