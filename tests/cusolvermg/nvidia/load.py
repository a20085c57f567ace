"""Loads NVIDIA's real libraries as the product does, which resolves every symbol. Needs no GPU.

Usage: load.py pathfinder|search. Each way must find the libraries of this environment by itself.
"""

import sys
from pathlib import Path

from jaxmg._backends.cusolvermg import library


def main(way):
    if way == "search":
        sys.modules["cuda.pathfinder"] = None  # as if it were not installed
    else:
        library._search = lambda: sys.exit("cuda-pathfinder did not find the libraries")
    for path in map(Path, library.load()):
        if not path.resolve().is_relative_to(Path(sys.prefix).resolve()):
            sys.exit(f"{way} found {path}, which is outside {sys.prefix}")
        print(f"{way}: resolved every symbol in {path.name}")
    try:
        print(f"{way}: the runtime sees {library.device_count()} GPUs")
    except library.LibraryError as error:
        print(f"{way}: {error.__cause__}")


if __name__ == "__main__":
    main(*sys.argv[1:])
