"""Train on Fashion-MNIST with several processes: mpiexec -n 2 python examples/distributed.py"""

import fashion_data
from fashion_mnist import mlp
from options import new_parser, positive

import autoflow


def main() -> None:
    parser = new_parser(__doc__)
    fashion_data.add_option(parser)
    parser.add_argument("--epochs", type=positive, default=10, metavar="N")
    options = parser.parse_args()

    group = autoflow.distributed.init()
    autoflow.manual_seed(0)
    train, test = fashion_data.load(options.data)
    model = mlp()
    optimizer = autoflow.optim.Adam(model.parameters(), lr=2e-3)
    # fit synchronizes the model, and gives each rank its share of every batch of 128.
    history = autoflow.fit(
        model, autoflow.nn.CrossEntropyLoss(), optimizer, train, test,
        epochs=options.epochs, batch_size=128, metrics=["accuracy"],
        scheduler=autoflow.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs),
    )  # fmt: skip

    if group.rank == 0:
        history.plot(options.out / "distributed_loss.png")
        print(f"{group.size} rank(s) of {autoflow.get_num_threads()} thread(s); loss curve in {options.out}")
        print(f"test accuracy {history['validation_accuracy'][-1]:.4f}")


if __name__ == "__main__":
    main()
