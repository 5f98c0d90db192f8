"""Find wrong labels among scikit-learn's digits, by the size of each example's own gradient."""

from sklearn.datasets import load_digits

import aakaar as torch
from aakaar import nn
from aakaar.func import functional_call, grad, vmap
from aakaar.nn import functional as F
from common import make_parser, positive

WRONG = 50  # labels to spoil, of 1,797


def gradient_norms(model, images, labels):
    def loss(parameters, image, label):
        return F.cross_entropy(functional_call(model, parameters, image[None]), label[None])

    parameters = {name: weight.detach() for name, weight in model.named_parameters()}
    gradients = vmap(grad(loss), in_dims=(None, 0, 0))(parameters, images, labels)
    return sum(batch.flatten(1).square().sum(1) for batch in gradients.values()).sqrt()


def main(argv=None):
    parser = make_parser(__doc__)
    parser.add_argument("--steps", type=positive, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)

    torch.manual_seed(options.seed)
    digits, device = load_digits(), options.device
    images = torch.tensor(digits.data, dtype=torch.float32, device=device) / 16
    labels = torch.tensor(digits.target, dtype=torch.int64, device=device)
    spoiled = torch.randperm(len(labels), device=device)[:WRONG]
    labels[spoiled] = (labels[spoiled] + torch.randint(1, 10, (WRONG,), device=device)) % 10

    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    for _ in range(options.steps):
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()

    suspects = gradient_norms(model, images, labels).topk(WRONG).indices
    found = torch.isin(suspects, spoiled).sum().item()
    print(f"{found} of the {WRONG} largest gradients belong to the {WRONG} wrong labels")


if __name__ == "__main__":
    main()
