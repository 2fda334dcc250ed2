"""A model in ONNX Runtime behind FastAPI, with the bodies of `shoal serve`. It reads model.onnx.

It spares itself what it can: there is no validation by Pydantic and no thread pool, and orjson does the parsing.
"""

import numpy as np
import onnxruntime
import orjson
from fastapi import FastAPI, Request, Response

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
is_text = {each.name: each.type == "tensor(string)" for each in session.get_inputs()}
app = FastAPI()


async def predict(request: Request) -> Response:
    rows = orjson.loads(await request.body())["rows"]
    inputs = {
        name: np.array([row[name] or "" for row in rows], object)
        if text
        else np.array([row[name] for row in rows], np.float32)
        for name, text in is_text.items()
    }
    answer = {"predictions": session.run(["prediction"], inputs)[0]}
    return Response(orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


app.add_api_route("/predict", predict, methods=["POST"])
