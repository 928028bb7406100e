"""Execute notebooks and store their outputs: `python tutorial/refresh.py [NOTEBOOK...]`."""

import io
import re
import sys
from base64 import b64decode, b64encode
from pathlib import Path

import nbclient
import nbformat
from PIL import Image

COLOR_COUNT = 256


def compress_image(encoded: str) -> str:
    image, content = Image.open(io.BytesIO(b64decode(encoded))).convert("RGB"), io.BytesIO()
    image = image.quantize(COLOR_COUNT, Image.Quantize.MAXCOVERAGE, kmeans=200)
    image.save(content, "png", optimize=True)
    return b64encode(content.getvalue()).decode()


def normalize_output(output: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Keep text as it is, and a plot or the last frame of an animation as a small PNG."""
    data = output.get("data", {})
    frames = re.findall(r'"data:image/png;base64,([^"]*)"', data.get("text/html", ""))
    if not (image := frames[-1] if frames else data.get("image/png")):
        return output
    return nbformat.v4.new_output("display_data", {"image/png": compress_image(image)})


def refresh_notebook(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    metadata = dict(notebook.metadata)  # the kernel would add its version
    nbclient.execute(notebook, str(path.parent), record_timing=False, coalesce_streams=True)
    notebook.metadata = metadata
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(map(normalize_output, cell.outputs))
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh_notebook(Path(name))
