"""The bindings that componentize-py generates from the WIT, in one namespace. `_wit.pyi` has their types."""

# It must change the result types before the bindings import them.
from . import _toolchain  # noqa: F401

# isort: split
from wit_world.imports import actors, context, errors, faults, files, manual, objects, ops, report, safetensors, tensors

for _interface in (actors, context, errors, faults, files, manual, objects, ops, report, safetensors, tensors):
    globals().update((name, item) for name, item in vars(_interface).items() if not name.startswith("_"))

allocate = tensors.allocate
allocate_manual = manual.allocate
