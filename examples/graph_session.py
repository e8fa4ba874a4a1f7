"""Train a Fashion-MNIST classifier with a Graph, addGradients and a Session, and plot its loss."""

import math

import fashion_data
from options import new_parser, positive
from tqdm import tqdm

import autoflow
from autoflow import nn

BATCH_SIZE, LEARNING_RATE, MOMENTUM = 100, 0.1, 0.9


def build_graph() -> autoflow.Graph:
    """Takes "images", "labels" and "rate". Gives "loss" and "accuracy", and learns when "train" is run."""
    graph = autoflow.Graph()
    images = graph.placeholder("images", autoflow.float32, shape=(None, 1, 28, 28))
    labels = graph.placeholder("labels", autoflow.int64, shape=(None,))
    rate = graph.placeholder("rate", autoflow.float32, shape=())

    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    logits = model(images)
    loss = graph.identity(nn.functional.cross_entropy(logits, labels), name="loss")
    graph.identity((logits.argmax(1) == labels).float().mean(), name="accuracy")

    weights, train = graph.variables(), graph.op_builder("NoOp", "train")
    for weight, gradient in zip(weights, graph.addGradients([loss], weights), strict=True):
        velocity = graph.variable(autoflow.zeros(weight.shape))
        step = graph.assign(velocity, MOMENTUM * velocity + gradient)
        train.add_control_input(graph.assign(weight, weight - rate * step))
    train.build()
    return graph


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--epochs", type=positive, default=10, metavar="N", help="default: 10")
    options = parser.parse_args()

    autoflow.manual_seed(0)
    (images, labels), (test_images, test_labels) = fashion_data.load()
    batches = [batch for _ in range(options.epochs) for batch in autoflow.randperm(len(images)).split(BATCH_SIZE)]

    losses = []
    with autoflow.Session(build_graph()) as session:
        for step, batch in enumerate(tqdm(batches, unit="step")):
            rate = LEARNING_RATE * (1 + math.cos(math.pi * step / len(batches))) / 2
            runner = session.runner().feed("images", images[batch]).feed("labels", labels[batch]).feed("rate", rate)
            (loss,) = runner.fetch("loss").add_target("train").run()
            losses.append(loss.item())
        (accuracy,) = session.runner().feed("images", test_images).feed("labels", test_labels).fetch("accuracy").run()

    autoflow.plot.loss_curves({"train": losses}, options.out / "loss.png")
    print(f"loss curve in {options.out / 'loss.png'}")
    print(f"test accuracy {accuracy.item():.4f}")


if __name__ == "__main__":
    main()
