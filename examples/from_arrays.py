"""Trains on arrays, then predicts and embeds others."""

import numpy as np

import fashion
import flashcaps

summary = flashcaps.train(fashion.read("train"), width=16, epochs=3, batch_size=32)
model = flashcaps.load(summary["run"])

images, labels = fashion.read("t10k")
predicted = [int(prediction["label"]) for prediction in model.predict(images)]
print(f"embedding {model.embed(images).shape}, report in {summary['report']}")
print(f"test accuracy {np.mean(labels == predicted):.3f}")
