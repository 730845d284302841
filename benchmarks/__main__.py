"""Runs a benchmark: python -m benchmarks NAME [--help] ...

A benchmark is a module with a function `main`, whose parameters are its command line.
With DENSEKIT_TARGET=avx2, the peers are limited to AVX2 too.
"""

import ast
import os
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.options import parser_for
from benchmarks.processes import limit_threads, limit_to_avx2

ROOT = Path(__file__).parent
# They are found without importing them, because an import loads NumPy and some of the peers.
BENCHMARKS = {
    path.stem: path
    for path in sorted(ROOT.rglob("*.py"))
    if "\ndef main(" in path.read_text(encoding="utf-8") and path.stem != "__main__"
}
ONE_THREAD = {
    *("ablation", "accuracy", "deviances", "forecasting", "monotone", "text", "uncertainty"),
    *("approximation", "convergence", "surrogate", "surrogate_gradients", "surrogate_runs"),
    *("equation_claims", "equations", "scikit_learn", "serving"),
}


def listing():
    lines = [__doc__.splitlines()[0]]
    for folder in ("speed", "accuracy", "approximation", ROOT.name):
        lines.append(f"\n{folder}/")
        for name, path in BENCHMARKS.items():
            if path.parent.name == folder:
                description = ast.get_docstring(ast.parse(path.read_bytes()))
                lines.append(f"  {name:21}{description.splitlines()[0]}")
    return "\n".join(lines)


def load(name):
    parts = BENCHMARKS[name].relative_to(ROOT.parent).with_suffix("").parts
    return import_module(".".join(parts))


def main(name="--help", *arguments):
    """Return the exit status, or a message if there is no such benchmark."""
    if name in ("-h", "--help"):
        return print(listing())
    if name not in BENCHMARKS:
        return f'There is no benchmark "{name}". Choose from: {", ".join(BENCHMARKS)}.'
    if name in ONE_THREAD:
        limit_threads()
    module = load(name)
    parser = parser_for(module.main, f"python -m benchmarks {name}", module.__doc__)
    return module.main(**vars(parser.parse_intermixed_args(arguments)))


if __name__ == "__main__":
    if os.environ.get("DENSEKIT_TARGET") == "avx2":
        limit_to_avx2()
    sys.exit(main(*sys.argv[1:]))
