"""Finding the tensors' bytes in the model's file."""

from pathlib import Path

from programs import job


def data_span() -> tuple[Path, int, int]:
    """The file, an offset and a size. In a safetensors file the tensors follow the header, with no gaps."""
    file = job.path("model")
    with file.open("rb") as opened:
        offset = 8 + int.from_bytes(opened.read(8), "little")
    if offset >= file.stat().st_size:
        raise RuntimeError(f"{file} is no safetensors file with tensors in it")
    return file, offset, file.stat().st_size - offset
