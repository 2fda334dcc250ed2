"""Runs an exported model in ONNX Runtime, on the rows of a frame."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd


def onnx_outputs(path, frame):
    onnx.checker.check_model(path, full_check=True)
    session, inputs = onnxruntime.InferenceSession(path), {}
    for each in session.get_inputs():
        column = frame[each.name]
        if each.type == "tensor(float)":
            inputs[each.name] = np.stack(column).astype(np.float32)
        elif len(each.shape) == 2:
            inputs[each.name] = column.fillna("").str.split("|", expand=True).fillna("").to_numpy(object)
        else:
            inputs[each.name] = np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))
