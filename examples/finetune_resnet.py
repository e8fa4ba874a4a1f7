"""Fine-tune an ImageNet ResNet-18 on Fashion-MNIST, and plot its curves."""

from pathlib import Path

import fashion_data
from fashion_mnist import evaluate
from hub import add_model_option, model_file
from options import new_parser, positive
from resnet import ResNet18
from tqdm import tqdm

import autoflow
from autoflow import Tensor, nn
from autoflow.utils.data import DataLoader, TensorDataset

MODEL = "timm/resnet18.a1_in1k"


class LikeImageNet(nn.Module):
    """Turns small grey images into what the network was trained on: larger, in colour, and standardised."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("mean", autoflow.tensor([0.485, 0.456, 0.406]).reshape(3, 1, 1), persistent=False)
        self.register_buffer("std", autoflow.tensor([0.229, 0.224, 0.225]).reshape(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (nn.functional.interpolate(images, (self.size, self.size), mode="bilinear") - self.mean) / self.std


def main() -> None:
    parser = new_parser(__doc__)
    add_model_option(parser, MODEL)
    parser.add_argument(
        "--data", type=Path, default=fashion_data.SAMPLE, metavar="DIR",
        help="the folder of Fashion-MNIST's four IDX files (default: a sample)",
    )  # fmt: skip
    parser.add_argument("--images", type=positive, default=2048, metavar="N", help="to train and test on at most")
    parser.add_argument("--size", type=positive, default=64, metavar="N", help="in pixels (default: 64; ImageNet: 224)")
    parser.add_argument("--epochs", type=positive, default=2, metavar="N")
    options = parser.parse_args()

    autoflow.manual_seed(0)
    train, test = (TensorDataset(*(x[: options.images] for x in part)) for part in fashion_data.load(options.data))
    train_batches = DataLoader(train, batch_size=min(32, len(train)), shuffle=True, drop_last=True)
    test_batches = DataLoader(test, batch_size=100)
    network = ResNet18()
    network.load_state_dict(autoflow.load(model_file(options.model, "model.safetensors")))
    network.fc = nn.Linear(network.fc.in_features, 10)
    model = nn.Sequential(LikeImageNet(options.size), network)
    steps = options.epochs * len(train_batches)
    optimizer = autoflow.optim.AdamW(model.parameters(), lr=1e-3)
    scheduler = autoflow.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    @autoflow.jit
    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        scheduler.step()
        return loss

    train_losses, test_losses = [], {}
    with tqdm(total=steps, unit="step") as bar:
        for epoch in range(1, options.epochs + 1):
            model.train()
            for images, labels in train_batches:
                train_losses.append(step(images, labels).item())
                bar.update()
            test_losses[len(train_losses)], accuracy = evaluate(autoflow.jit(model), test_batches)
            bar.set_postfix(epoch=epoch, accuracy=accuracy)

    autoflow.save(network.state_dict(), options.out / "resnet18.safetensors")
    autoflow.plot.loss_curves({"train": train_losses, "test": test_losses}, options.out / "loss.png")
    print(f"loss curves and weights in {options.out}")
    print(f"test accuracy {accuracy:.4f}")


if __name__ == "__main__":
    main()
