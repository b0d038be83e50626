"""The other keywords of `tfuda.train`. `python tools/describe.py` writes this file."""

import os
from typing import TypedDict


class OtherSettings(TypedDict, total=False):
    data_dir: str | os.PathLike | None
    source_range: str | tuple[float, float] | None
    target_range: str | tuple[float, float] | None
    balance_source: bool | None
    norm: str | None
    weights: str | os.PathLike | None
    feature_layer: str | None
    pixel_range: str | None
    channel_order: str | None
    image_size: int | None
    resize_to: int | None
    resize: str | None
    target_statistics: bool | None
    int8_features: bool | None
    train_from: str | None
    preserve_outputs: bool | None
    warm_start: bool | None
    max_minutes: float | None
    target_holdout: float | None
    batch_size: int | None
    seed: int | None
    augment: str | None
    stretch_schedules: bool | None
    strategy: str | None
    sync_norm: bool | None
    precision: str | None
    bfloat16_features: bool | None
    xla: bool | None
    checkpoint_every: int | None
    cache_limit_gb: float | None
    cache_dir: str | os.PathLike | None
    export_dir: str | os.PathLike | None
    target_classes: str | None
    source_classes: str | None
    target_imbalance: float | None
    target_share: float | None
    labelled_share: float | None
    holdout: float | None
    ten_crop: bool | None
    alpha: str | None
    learning_rate: float | None
    backbone_rate: float | None
    first_layer_rate: float | None
    weight_decay: float | None
    bottleneck_units: int | None
    dropout: float | None
    transfer_weight: float | None
    entropy_weight: float | None
    teacher_weight: float | None
    head_blocks: int | None
    radius: float | None
    warmup_steps: int | None
    delta_r: float | None
    max_norm: float | None
    adversary_units: int | None
    entropy_conditioning: bool | None
    random_map: bool | None
    temperature: float | None
    margin: float | None
    even_target: bool | None
    plugin: str | os.PathLike | None
