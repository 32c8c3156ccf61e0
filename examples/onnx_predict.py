"""From a photograph to its label, with ONNX Runtime and Pillow alone: onnx_predict.py MODEL.onnx IMAGE"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
_, channels, height, width = session.get_inputs()[0].shape

image = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB" if channels == 3 else "L")
if metadata["resize"] == "crop":
    image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
elif metadata["resize"] == "pad":
    image = ImageOps.pad(image, (width, height), Image.Resampling.BILINEAR)
else:
    image = image.resize((width, height), Image.Resampling.BILINEAR)
pixels = np.atleast_3d(np.asarray(image, np.float32) / 255).transpose(2, 0, 1)

scores = session.run(["scores"], {"images": pixels[None]})[0][0]
print(f"{json.loads(metadata['classes'])[scores.argmax()]}\t{scores.max():.4f}")
