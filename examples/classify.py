"""Say what a photo shows, with ResNet-18."""

import numpy as np
from PIL import Image, ImageOps

import aakaar as torch
from aakaar import nn
from aakaar.nn import functional as F
from common import load_json, load_weights, make_parser

REPOSITORY = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # its configuration names ImageNet's classes, and timm's does not


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride != 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x):
        inner = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(inner)) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self, classes=1000):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Linear(512, classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def pretrained():
    model = ResNet18()
    model.load_state_dict(load_weights(REPOSITORY))
    return model.eval()


def prepare(photo):
    """The middle of the photo as a batch of one, sized and scaled as in training."""
    config = load_json(REPOSITORY)["pretrained_cfg"]
    side = config["input_size"][-1]
    outer = int(side / config["crop_pct"])
    upright = ImageOps.exif_transpose(photo).convert("RGB")
    square = ImageOps.fit(upright, (outer, outer), Image.Resampling.BICUBIC)
    middle = slice((outer - side) // 2, (outer + side) // 2)
    pixels = torch.from_numpy(np.array(square))[middle, middle] / 255
    pixels = (pixels - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    return pixels.permute(2, 0, 1)[None]


def main(argv=None):
    parser = make_parser(__doc__)
    parser.add_argument("photo", help="an image file")
    options = parser.parse_args(argv)
    try:
        with Image.open(options.photo) as photo:
            pixels = prepare(photo).to(options.device)
    except (OSError, Image.DecompressionBombError) as error:
        parser.error(f"cannot read the photo {options.photo}: {error}")

    model, labels = pretrained().to(options.device), load_json(LABELS)["id2label"]
    with torch.no_grad():
        best = model(pixels)[0].softmax(0).topk(5)
    for probability, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        print(f"{probability:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
