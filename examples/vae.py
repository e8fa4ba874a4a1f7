"""Train a variational autoencoder (Kingma and Welling, 2014) on Fashion-MNIST, and draw what it imagines."""

from pathlib import Path

import fashion_data
from options import new_parser, positive

import autoflow
from autoflow import Tensor, nn

LATENT = 12


class VAE(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 400), nn.ReLU(), nn.Linear(400, 2 * LATENT))
        self.decoder = nn.Sequential(nn.Linear(LATENT, 400), nn.ReLU(), nn.Linear(400, 784))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of each image's pixels, and how far its code is from a standard normal, in nats."""
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        code = mean + autoflow.randn_like(mean) * (log_variance / 2).exp()
        return self.decoder(code), (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2


def divergence(output: tuple[Tensor, Tensor], images: Tensor) -> Tensor:
    return output[1].mean()


def negative_elbo(output: tuple[Tensor, Tensor], images: Tensor) -> Tensor:
    reconstruction = 784 * nn.functional.binary_cross_entropy_with_logits(output[0], images.flatten(1))
    return reconstruction + divergence(output, images)


@autoflow.no_grad()
def draw(model: VAE, images: Tensor, path: Path) -> None:
    rows = {
        "test images": images,
        "reconstructed": model(images)[0].sigmoid(),
        "imagined": model.decoder(autoflow.randn(len(images), LATENT)).sigmoid(),
    }
    figure = autoflow.plot.new_figure(9, 3.3)
    for ax, (title, row) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        ax.imshow(row.reshape(-1, 28, 28).transpose(0, 1).reshape(28, -1).numpy(), cmap="gray_r", vmin=0, vmax=1)
        ax.set_title(title, loc="left")
        ax.set_axis_off()
    figure.savefig(path)


def main() -> None:
    parser = new_parser(__doc__)
    fashion_data.add_option(parser)
    parser.add_argument("--epochs", type=positive, default=40, metavar="N")
    options = parser.parse_args()

    autoflow.manual_seed(0)
    (train, _), (test, _) = fashion_data.load(options.data)
    model = VAE()
    optimizer = autoflow.optim.Adam(model.parameters(), lr=2e-3)
    history = autoflow.fit(
        model, negative_elbo, optimizer, (train, train), (test, test),
        epochs=options.epochs, batch_size=100, metrics=[divergence],
        scheduler=autoflow.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs),
    )  # fmt: skip

    history.plot(options.out / "vae_loss.png")
    draw(model, test[:12], options.out / "vae_images.png")
    print(f"loss curve and images in {options.out}")
    print(f"test loss {history['validation_loss'][-1]:.1f}")


if __name__ == "__main__":
    main()
