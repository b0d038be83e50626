"""TransNorm and the input pipeline as a PyTorch user would write them."""

import itertools
import os
from collections.abc import Callable

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional
from torchvision.transforms import v2

from benchmarks import workloads
from benchmarks.harness import serve


class TransNorm(torch.nn.BatchNorm2d):
    """The native fused batch norm on each half, then one multiplication by alpha.

    At momentum 1 the native kernel hands back the batch's statistics, so alpha costs no extra
    pass over the activations.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.register_buffer("moving", torch.zeros(2, 2, channels), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        means, variances = ([torch.zeros(x.shape[1]) for _ in range(2)] for _ in range(2))
        halves = [
            functional.batch_norm(half, mean, variance, self.weight, self.bias, True, 1.0, self.eps)
            for half, mean, variance in zip(x.chunk(2), means, variances, strict=True)
        ]
        with torch.no_grad():
            count = x.numel() // (2 * x.shape[1])
            mean, variance = torch.stack(means), torch.stack(variances) * (count - 1) / count
            self.moving.lerp_(torch.stack([mean, variance]), 0.1)
            source, target = mean / (variance + self.eps).sqrt()
            closeness = 1 / (1 + (source - target).abs())
            gain = 0.5 * (1 + closeness / closeness.mean())
        return torch.cat(halves).mul_(gain[:, None, None])


def forward_backward(memory_format: str, values_path: str = "") -> Callable[[], object]:
    layout = getattr(torch, memory_format)
    model = torchvision.models.resnet50(norm_layer=TransNorm)
    model.load_state_dict(load_file(hf_hub_download(workloads.WEIGHTS, "model.safetensors")))
    model.fc = torch.nn.Identity()
    model = model.to(memory_format=layout).train()
    images = (
        torch.from_numpy(workloads.images(16)).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    )

    def step() -> torch.Tensor:
        model.zero_grad()
        features = model(images)
        features.square().sum().backward()
        return features.detach()

    if values_path:
        features = step()
        gradient = model.conv1.weight.grad.permute(2, 3, 1, 0)
        np.savez(values_path, features=features.numpy(), first_kernel_gradient=gradient.numpy())
    return step


def pipeline(office31: str, workers: str) -> Callable[[], object]:
    """Stops at float32 pixels, as ours does: normalizing is the model's first layer there."""
    transform = v2.Compose(
        [
            v2.ToImage(),
            v2.Resize((256, 256)),
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32),
        ]
    )
    count = workloads.PIPELINE_BATCH * workloads.PIPELINE_STEPS
    loaders = []
    for name in ("amazon", "webcam"):
        images = torchvision.datasets.ImageFolder(os.path.join(office31, name, "images"), transform)
        loaders.append(
            torch.utils.data.DataLoader(
                images,
                workloads.PIPELINE_BATCH,
                sampler=torch.utils.data.RandomSampler(images, num_samples=count),
                num_workers=int(workers),
                persistent_workers=int(workers) > 0,
            )
        )
    return lambda: sum(1 for _ in itertools.zip_longest(*loaders))


if __name__ == "__main__":
    serve({job.__name__: job for job in (forward_backward, pipeline)})
