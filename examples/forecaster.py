"""Train an LSTM to forecast a chaotic series: the Mackey-Glass equation (1977) with a delay of 17."""

from pathlib import Path

import numpy as np
from options import new_parser, positive

import autoflow
from autoflow import Tensor, nn

PAST, FUTURE = 60, 40


def mackey_glass(length: int, delay: int = 17, substeps: int = 10) -> np.ndarray:
    """By Euler's method, with one value for each unit of time."""
    values = [1.2] * (delay * substeps + 1)
    for _ in range((length + 200) * substeps):
        delayed = values[-delay * substeps - 1]
        values.append(values[-1] + (0.2 * delayed / (1 + delayed**10) - 0.1 * values[-1]) / substeps)
    return np.array(values[::substeps][-length:])


def windows(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every stretch of the past, with the future that followed it."""
    both = np.lib.stride_tricks.sliding_window_view(series, PAST + FUTURE)
    return both[:, :PAST].copy(), both[:, PAST:].copy()


class Forecaster(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, width, batch_first=True), nn.Linear(width, FUTURE)

    def forward(self, past: Tensor) -> Tensor:
        states, _ = self.lstm(past.unsqueeze(-1))
        return self.head(states[:, -1])


def draw(series: np.ndarray, forecasts: np.ndarray, path: Path) -> None:
    figure = autoflow.plot.new_figure(9, 3.5)
    ax = figure.subplots()
    ax.plot(series[: PAST + 8 * FUTURE], linewidth=3, alpha=0.5)
    for start in range(0, 8 * FUTURE, FUTURE):
        ax.plot(range(start + PAST, start + PAST + FUTURE), forecasts[start], "--o", color="C1", markevery=[0])
    figure.legend(["test series", f"forecast {FUTURE} steps ahead"], loc="outside upper right", ncols=2, frameon=False)
    autoflow.plot.label_axes(ax, "time", "standardised value")
    figure.savefig(path)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--epochs", type=positive, default=30, metavar="N")
    options = parser.parse_args()

    autoflow.manual_seed(0)
    series = mackey_glass(4000)
    train, validation, test = np.split((series - series[:3000].mean()) / series[:3000].std(), [3000, 3500])
    model = Forecaster()
    optimizer = autoflow.optim.Adam(model.parameters(), lr=1e-2)
    history = autoflow.fit(
        model, nn.MSELoss(), optimizer, windows(train), windows(validation),
        epochs=options.epochs, batch_size=64, clip=1.0, patience=8,
        scheduler=autoflow.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs),
    )  # fmt: skip

    past, future = windows(test)
    with autoflow.no_grad():
        forecasts = model(autoflow.tensor(past, autoflow.float32)).numpy()
    history.plot(options.out / "forecaster_loss.png")
    draw(test, forecasts, options.out / "forecaster_forecast.png")
    print(f"loss curve and forecast in {options.out}")
    print(f"repeating the last value would be off by {np.sqrt(np.mean((past[:, -1:] - future) ** 2)):.3f}")
    print(f"test RMS error {np.sqrt(np.mean((forecasts - future) ** 2)):.3f}")


if __name__ == "__main__":
    main()
