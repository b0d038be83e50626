"""ResNet-50's features of image files, as users of timm, ONNX Runtime and OpenVINO get them."""

import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks import workloads
from benchmarks.harness import serve

_BATCH = 4
_MEAN, _DEVIATION = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], "float32")


def _network(runtime: str) -> Callable[[np.ndarray], object]:
    model = timm.create_model(f"hf-hub:{workloads.WEIGHTS}", pretrained=True, num_classes=0).eval()
    if runtime == "timm":
        model = model.to(memory_format=torch.channels_last).requires_grad_(False)
        return lambda batch: model(torch.from_numpy(batch))
    example, file = (torch.zeros(_BATCH, 3, 224, 224),), io.BytesIO()
    torch.onnx.export(model, example, file, input_names=["images"], dynamo=False)
    if runtime == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(file.getvalue())
        return lambda batch: session.run(None, {"images": np.ascontiguousarray(batch)})
    import openvino

    core = openvino.Core()
    compiled = core.compile_model(core.read_model(file), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda batch: compiled(np.ascontiguousarray(batch))


def _load(path: str) -> np.ndarray:
    square = Image.open(path).convert("RGB").resize((256, 256), Image.Resampling.BILINEAR)
    return (np.asarray(square)[16:240, 16:240] - _MEAN) / _DEVIATION


def features(office31: str, runtime: str) -> Callable[[], object]:
    network, paths = _network(runtime), workloads.image_files(office31)

    def job() -> None:
        with ThreadPoolExecutor(2) as pool:
            images = np.stack([*pool.map(_load, paths)]).transpose(0, 3, 1, 2)
        for batch in np.split(images, len(images) // _BATCH):
            network(batch)

    return job


if __name__ == "__main__":
    serve({"features": features})
