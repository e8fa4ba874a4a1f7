"""Solve Burgers' equation with a physics-informed network (Raissi, Perdikaris and Karniadakis, 2019).

u_t + u u_x = (0.01 / pi) u_xx for x in [-1, 1] and t in [0, 1], with u(x, 0) = -sin(pi x) and u(-1, t) = u(1, t) = 0.
The network never sees the solution: its loss is how badly it breaks the equation and these conditions.
"""

import itertools
import math
from pathlib import Path

import numpy as np
from options import new_parser, positive
from tqdm import tqdm

import autoflow
from autoflow import Tensor, nn

VISCOSITY = 0.01 / math.pi
ADAM_STEPS = 1000
EDGE_WEIGHT = 10
"""Slight errors at the start and at the walls move the shock, which is where most of the error then lies."""
RESTARTS = 4
"""In float32 a line search can stall for good; a fresh L-BFGS goes on."""


def exact(x: np.ndarray, t: np.ndarray) -> np.ndarray:
    """The Cole-Hopf solution: a ratio of two Gaussian integrals, here by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    angle = math.pi * (x[..., None] - np.sqrt(4 * VISCOSITY * t)[..., None] * nodes)
    heat = weights * np.exp(-np.cos(angle) / (2 * math.pi * VISCOSITY))
    return -(np.sin(angle) * heat).sum(-1) / heat.sum(-1)


class Solution(nn.Module):
    def __init__(self, depth: int, width: int = 20) -> None:
        super().__init__()
        sizes = [2, *[width] * depth, 1]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))
        for layer in self.layers:
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        hidden = autoflow.stack([x, 2 * t - 1], dim=-1)
        for layer in self.layers[:-1]:
            hidden = layer(hidden).tanh()
        return self.layers[-1](hidden).squeeze(-1)


def residual(model: Solution, x: Tensor, t: Tensor) -> Tensor:
    u = model(x, t)
    u_x, u_t = autoflow.autograd.grad(u.sum(), (x, t), create_graph=True)
    (u_xx,) = autoflow.autograd.grad(u_x.sum(), x, create_graph=True)
    return u_t + u * u_x - VISCOSITY * u_xx


def spread_points(count: int) -> tuple[Tensor, Tensor]:
    """A golden-ratio lattice. Unlike random points it leaves no gaps along the thin shock."""
    numbers = np.arange(count) + 0.5
    x, t = 2 * numbers / count - 1, numbers * (math.sqrt(5) - 1) / 2 % 1
    return autoflow.tensor(x, autoflow.float32).requires_grad_(), autoflow.tensor(t, autoflow.float32).requires_grad_()


def draw(x: np.ndarray, t: np.ndarray, found: np.ndarray, truth: np.ndarray, path: Path) -> None:
    figure = autoflow.plot.new_figure(9, 5.5)
    axes = figure.subplot_mosaic([["field"] * 3, [25, 50, 75]])
    figure.colorbar(axes["field"].pcolormesh(t, x, found, cmap="RdBu_r"), label="u")
    axes.pop("field").set(xlabel="t", ylabel="x", title="The network's solution")
    for column, ax in axes.items():
        ax.plot(x[:, column], truth[:, column], linewidth=3, alpha=0.5, label="exact")
        ax.plot(x[:, column], found[:, column], "--", label="network")
        ax.set(xlabel="x", ylabel="u", title=f"t = {t[0, column]:.2f}")
    axes[25].legend(frameon=False, loc="lower left")
    figure.savefig(path)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--full", action="store_true", help="8 layers and 10,000 points, in place of 4 and 4,000")
    parser.add_argument("--iterations", type=positive, metavar="N", help="of L-BFGS (default: 3,000; full: 8,000)")
    options = parser.parse_args()
    depth, points, iterations = (8, 10_000, 8000) if options.full else (4, 4000, 3000)

    autoflow.manual_seed(0)
    model, inside = Solution(depth), spread_points(points)
    parameters, line = list(model.parameters()), autoflow.linspace(0, 1, 100)
    edge_x = autoflow.cat([2 * line - 1, autoflow.ones(100), -autoflow.ones(100)])
    edge_t = autoflow.cat([0 * line, line, line])
    edge_u = -(math.pi * edge_x).sin()
    losses, bar = [], tqdm(unit="evaluation", desc="Adam")

    @autoflow.jit
    def closure(scale: float = 1.0) -> Tensor:
        model.zero_grad()
        edge_loss = nn.functional.mse_loss(model(edge_x, edge_t), edge_u)
        loss = residual(model, *inside).square().mean() + EDGE_WEIGHT * edge_loss
        (scaled := loss * scale).backward(inputs=parameters)
        losses.append(loss.item())
        bar.set_postfix(loss=losses[-1], refresh=False)
        bar.update()
        return scaled

    with bar:
        adam = autoflow.optim.Adam(parameters, lr=1e-3)
        for _ in range(ADAM_STEPS):
            adam.step(closure)
        bar.set_description("L-BFGS")
        each = math.ceil((options.iterations or iterations) / RESTARTS)
        for _ in range(RESTARTS):
            lbfgs = autoflow.optim.LBFGS(parameters, max_iter=each, line_search_fn="strong_wolfe")
            lbfgs.step(lambda: closure(1e4))  # its thresholds are absolute, so it would give up early on a tiny loss

    x, t = np.meshgrid(np.linspace(-1, 1, 256), np.arange(100) / 100, indexing="ij")
    with autoflow.no_grad():
        found, truth = model(autoflow.tensor(x).float(), autoflow.tensor(t).float()).numpy(), exact(x, t)
    curves = {"Adam": losses[:ADAM_STEPS], "L-BFGS": dict(enumerate(losses[ADAM_STEPS:], ADAM_STEPS))}
    autoflow.plot.loss_curves(curves, options.out / "pinn_loss.png")
    draw(x, t, found, truth, options.out / "pinn_solution.png")
    print(f"loss curve and solution in {options.out}")
    print(f"relative L2 error {np.linalg.norm(found - truth) / np.linalg.norm(truth):.2e}")


if __name__ == "__main__":
    main()
