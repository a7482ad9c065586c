"""Uses an export on raw input, where gputui cannot be imported: `predict_user.py EXPORT INPUT`.

The input is a CSV file, an .npz or images. The results go to found.npz in the export's folder.
"""

import json
import sys
from pathlib import Path

sys.modules["gputui"] = None

import keras  # noqa: E402
import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import tensorflow as tf  # noqa: E402
from PIL import Image  # noqa: E402

folder, given = map(Path, sys.argv[1:])
saved = tf.saved_model.load(str(folder / "saved_model"))
about = json.loads((folder / "about.json").read_text())
model = keras.saving.load_model(folder / "model.keras")
if given.is_dir():
    each = [saved.images(np.asarray(Image.open(x))[None]) for x in sorted(given.rglob("*.png"))]
    found = {key: np.concatenate([results[key] for results in each]) for key in each[0]}
elif given.suffix == ".npz":
    found = model(dict(np.load(given)))
elif "state_0" in about["inputs"]:
    sequence = {
        each["name"]: pd.read_csv(given)[each["name"]].to_numpy()[None] for each in about["table"]
    }
    found = saved.table(sequence, np.zeros((1, about["inputs"]["state_0"]["shape"][1]), "float32"))
else:
    table, columns, features = pd.read_csv(given), {}, []
    for column in about["table"]:
        cells = table[column["name"]]
        if "fill" in column:
            columns[column["name"]] = cells.to_numpy(float)
            features.append(cells.fillna(column["fill"]))
        else:
            columns[column["name"]] = cells = cells.fillna("").to_numpy(str)
            features += [np.char.strip(cells) == each for each in column.get("categories", ())]
            words = [cell.lower().replace(",", "").split() for cell in cells]
            features += [[each in row for row in words] for each in column.get("words", ())]
    found = saved.table(columns) | {"keras": model(np.array(features, float).T)}
found = {key: np.array(np.asarray(x).tolist()) for key, x in found.items()}
np.savez(folder / "found.npz", **found)
