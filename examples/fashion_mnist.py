"""Train a classifier on Fashion-MNIST, and plot its loss."""

import fashion_data
from options import new_parser, positive
from tqdm import tqdm

import autoflow
from autoflow import nn
from autoflow.utils.data import DataLoader, TensorDataset

EPOCHS = {"mlp": 10, "cnn": 4}


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10),
    )  # fmt: skip


@autoflow.no_grad()
def evaluate(model: nn.Module, batches: DataLoader) -> tuple[float, float]:
    """The mean loss and the accuracy."""
    model.eval()
    loss = correct = 0.0
    for images, labels in batches:
        logits = model(images)
        loss += nn.functional.cross_entropy(logits, labels, reduction="sum").item()
        correct += (logits.argmax(1) == labels).sum().item()
    return loss / len(batches.dataset), correct / len(batches.dataset)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--model", choices=EPOCHS, default="mlp")
    fashion_data.add_option(parser)
    parser.add_argument("--epochs", type=positive, metavar="N", help=f"default: {EPOCHS}")
    options = parser.parse_args()
    epochs = options.epochs or EPOCHS[options.model]

    autoflow.manual_seed(0)
    train, test = fashion_data.load(options.data)
    train_batches = DataLoader(TensorDataset(*train), batch_size=128, shuffle=True)
    test_batches = DataLoader(TensorDataset(*test), batch_size=250)
    model = mlp() if options.model == "mlp" else cnn()
    optimizer = autoflow.optim.Adam(model.parameters(), lr=2e-3)
    scheduler = autoflow.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(train_batches))

    @autoflow.jit
    def step(images: autoflow.Tensor, labels: autoflow.Tensor) -> autoflow.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        scheduler.step()
        return loss

    train_losses, test_losses = [], {}
    with tqdm(total=epochs * len(train_batches), unit="step", desc=options.model) as bar:
        for epoch in range(1, epochs + 1):
            model.train()
            for images, labels in train_batches:
                train_losses.append(step(images, labels).item())
                bar.update()
            test_losses[len(train_losses)], accuracy = evaluate(model, test_batches)
            bar.set_postfix(epoch=epoch, loss=train_losses[-1], accuracy=accuracy)

    autoflow.plot.loss_curves({"train": train_losses, "test": test_losses}, options.out / "loss.png")
    print(f"loss curve in {options.out / 'loss.png'}")
    print(f"test accuracy {accuracy:.4f}")


if __name__ == "__main__":
    main()
