"""Fine-tune an ImageNet ResNet-18 on Fashion-MNIST, and plot its curves."""

import fashion_data
from hub import add_model_option, model_file
from options import new_parser, positive
from resnet import ResNet18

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
    fashion_data.add_option(parser)
    parser.add_argument("--images", type=positive, default=2048, metavar="N", help="to train and test on at most")
    parser.add_argument("--size", type=positive, default=64, metavar="N", help="in pixels (default: 64; ImageNet: 224)")
    parser.add_argument("--epochs", type=positive, default=2, metavar="N")
    options = parser.parse_args()

    autoflow.manual_seed(0)
    train, test = (TensorDataset(*(x[: options.images] for x in part)) for part in fashion_data.load(options.data))
    train_batches = DataLoader(train, batch_size=min(32, len(train)), shuffle=True, drop_last=True)
    network = ResNet18()
    network.load_state_dict(autoflow.load(model_file(options.model, "model.safetensors")))
    network.fc = nn.Linear(network.fc.in_features, 10)
    model = nn.Sequential(LikeImageNet(options.size), network)
    optimizer = autoflow.optim.AdamW(model.parameters(), lr=1e-3)
    scheduler = autoflow.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(train_batches))
    history = autoflow.fit(
        model, nn.CrossEntropyLoss(), optimizer, train_batches, DataLoader(test, batch_size=100),
        epochs=options.epochs, metrics=["accuracy"], scheduler=scheduler, schedule_by="step",
    )  # fmt: skip

    autoflow.save(network.state_dict(), options.out / "resnet18.safetensors")
    history.plot(options.out / "loss.png")
    print(f"loss curves and weights in {options.out}")
    print(f"test accuracy {history['validation_accuracy'][-1]:.4f}")


if __name__ == "__main__":
    main()
