"""Images a second in training a ResNet-50 recipe, against a plain AMP loop.

python -m benchmarks.throughput MARKET [--device cuda] [--seconds 60]

Both take 16 × 4 images of 256 × 128, with last stride 1 and the losses and augmentation of
bag-of-tricks. The first third of each one's time is not counted, so compiling is left out.
"""

import argparse
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import timm
import torch
from PIL import Image
from pytorch_metric_learning import losses, miners, samplers
from torch import nn
from torchvision import transforms

import resight
from benchmarks.measure import machine, print_header, print_row
from resight.events import Stepped

BATCH = 64


class Stopwatch:
    """Raises TimeoutError once it has seen enough steps."""

    def __init__(self, seconds):
        self.seconds, self.marks = seconds, []

    def mark(self, step):
        self.marks.append((time.perf_counter(), step))
        if len(self.marks) > 3 and self.marks[-1][0] - self.marks[0][0] > self.seconds:
            raise TimeoutError

    @property
    def rate(self):
        (began, first), (ended, last) = self.marks[len(self.marks) // 3], self.marks[-1]
        return BATCH * (last - first) / (ended - began)


class Photos(torch.utils.data.Dataset):
    steps = transforms.Compose(
        [
            transforms.Resize((256, 128)),
            transforms.RandomHorizontalFlip(),
            transforms.RandomCrop((256, 128), padding=10),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            transforms.RandomErasing(),
        ]
    )

    def __init__(self, market):
        self.paths = sorted(market.glob("bounding_box_train/*.jpg"))
        self.labels = torch.tensor([int(p.name[:4]) for p in self.paths]).unique(
            return_inverse=True
        )[1]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.steps(Image.open(self.paths[row])), self.labels[row]


def plain_loop(market, device, watch):
    photos, body = Photos(market), timm.create_model("resnet50", num_classes=0)
    body.layer4[0].conv2.stride = body.layer4[0].downsample[0].stride = (1, 1)
    head = nn.Sequential(nn.BatchNorm1d(2048), nn.Linear(2048, int(photos.labels.max()) + 1))
    optimizer = torch.optim.Adam(nn.ModuleList([body, head]).to(device).parameters(), 3.5e-4)
    scaler = torch.amp.GradScaler(device.type, enabled=device.type == "cuda")
    triplet, miner = losses.TripletMarginLoss(0.3), miners.BatchHardMiner()
    sampler = samplers.MPerClassSampler(photos.labels, 4, BATCH, 10**6)
    workers = min(16, len(os.sched_getaffinity(0)))
    loader = torch.utils.data.DataLoader(
        photos, BATCH, sampler=sampler, num_workers=workers, pin_memory=device.type == "cuda"
    )
    for step, batch in enumerate(loader):
        images, labels = (part.to(device, non_blocking=True) for part in batch)
        with torch.autocast(device.type, enabled=device.type == "cuda"):
            features = body(images)
            loss = nn.functional.cross_entropy(head(features), labels, label_smoothing=0.1)
        loss = loss + triplet(features.float(), labels, miner(features.float(), labels))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        watch.mark(step)


def ours(market, device, watch):
    def listen(event):
        if isinstance(event, Stepped):
            watch.mark(event.step)

    with tempfile.TemporaryDirectory() as out:
        settings = {"recipe": "bag-of-tricks", "pretrained": False, "device": str(device)}
        resight.train(market, out, on_event=listen, **settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market", type=Path)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    print(machine(options.device))
    print_header("Loop", "Images per second")
    for name, loop in {"Plain": plain_loop, "resight": ours}.items():
        watch = Stopwatch(options.seconds)
        with suppress(TimeoutError):
            loop(options.market, options.device, watch)
        print_row(name, f"{watch.rate:,.1f}")


if __name__ == "__main__":
    main()
