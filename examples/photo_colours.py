"""Quantise a photo to 64 colours: python examples/photo_colours.py [PHOTO] [OUTPUT.png]

Requires Pillow. PHOTO defaults to a sample image from scikit-learn.
"""

import sys

import numpy as np
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from steepest import MiniBatchKMeans


def main(input_path=None, output_path="64-colours.png"):
    if input_path is None:
        photo = load_sample_image("china.jpg")
    else:
        photo = np.asarray(ImageOps.exif_transpose(Image.open(input_path)).convert("RGB"))
    model = MiniBatchKMeans(64, random_state=0).fit(photo.reshape(-1, 3).astype(np.float32))
    quantized = Image.fromarray(model.labels_.reshape(photo.shape[:2]).astype(np.uint8))
    quantized.putpalette(model.cluster_centers_.round().astype(np.uint8).tobytes())
    with open(output_path, "xb") as file:
        quantized.save(file, "PNG")
    rmse = (model.inertia_ / photo.size) ** 0.5
    print(f"Wrote {output_path}. RMSE per channel: {rmse:.1f} on a scale of 0 to 255.")


if __name__ == "__main__":
    main(*sys.argv[1:])
