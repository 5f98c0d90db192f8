"""Train a small convolutional network on scikit-learn's 8x8 handwritten digits."""

from sklearn.datasets import load_digits
from tqdm import trange

import aakaar as torch
from aakaar import nn
from aakaar.nn import functional as F
from aakaar.utils.data import DataLoader, TensorDataset
from common import make_parser, positive

TRAINING_ROWS = 1408  # of 1,797; the rest are held out


def network():
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def main(argv=None):
    parser = make_parser(__doc__)
    parser.add_argument("--epochs", type=positive, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)

    torch.manual_seed(options.seed)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32, device=options.device)[:, None] / 16
    labels = torch.tensor(digits.target, dtype=torch.int64, device=options.device)
    order = torch.randperm(len(labels), device=options.device)
    seen, held_out = order[:TRAINING_ROWS], order[TRAINING_ROWS:]
    loader = DataLoader(TensorDataset(images[seen], labels[seen]), batch_size=64, shuffle=True)

    model = network().to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in (progress := trange(options.epochs, unit="epoch")):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(inputs), targets)
            loss.backward()
            optimizer.step()
        progress.set_postfix(loss=loss.item())

    model.eval()
    with torch.no_grad():
        right = model(images[held_out]).argmax(1) == labels[held_out]
    print(f"{right.float().mean().item():.1%} right on {len(held_out)} held-out digits")


if __name__ == "__main__":
    main()
