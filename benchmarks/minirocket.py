"""The rival on signals: minirocket.py TRAIN TEST SEED prints the accuracy of aeon's MiniRocket, as JSON."""

import importlib
import json
import sys
import time
from typing import Any

import numpy as np


def read(path: str) -> tuple[list[Any], Any]:
    if path.endswith(".ts"):
        signals, labels = importlib.import_module("aeon.datasets").load_from_ts_file(path)
        return list(signals), labels
    table = np.loadtxt(path)
    return list(table[:, None, 1:]), table[:, 0].astype(str)


if __name__ == "__main__":
    classifier = importlib.import_module("aeon.classification.convolution_based").MiniRocketClassifier
    start = time.perf_counter()
    (train, labels), (test, wanted) = map(read, sys.argv[1:3])
    # It needs equal lengths, and aeon pads with zeros.
    length = max(signal.shape[1] for signal in train + test)
    train_x, test_x = (np.stack([np.pad(x, [(0, 0), (0, length - x.shape[1])]) for x in of]) for of in (train, test))
    accuracy = classifier(random_state=int(sys.argv[3]), n_jobs=-1).fit(train_x, labels).score(test_x, wanted)
    print(json.dumps({"accuracy": accuracy, "seconds_without_imports": round(time.perf_counter() - start, 2)}))
