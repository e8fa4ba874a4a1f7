"""Import a frozen TensorFlow GraphDef, fine-tune it on Fashion-MNIST, and write it out again.

With no --model, a small network is first trained on negatives of the images and frozen, to stand for a pretrained one.
"""

from pathlib import Path

import fashion_data
from options import new_parser, positive
from tqdm import tqdm

import autoflow
from autoflow import nn

Data = tuple[autoflow.Tensor, autoflow.Tensor]

BATCH_SIZE = 50


def train(graph: autoflow.Graph, images: str, logits: str, data: Data, epochs: int) -> tuple[bytes, list[float]]:
    """Train a graph's variables. Returns the frozen model, which has none of the training ops, and the losses."""
    labels = graph.placeholder("training/labels", autoflow.int64, shape=(None,))
    loss = nn.functional.cross_entropy(graph.operation(logits).output(), labels)
    weights = graph.variables()
    gradients = graph.add_gradients(loss, weights)

    losses = []
    with autoflow.Session(graph) as session:
        runner = session.runner().fetch(loss)
        for weight, gradient in zip(weights, gradients, strict=True):
            runner.add_target(graph.assign(weight, weight - 0.1 * gradient))
        for _ in tqdm(range(epochs), unit="epoch"):
            for batch in autoflow.randperm(len(data[0])).split(BATCH_SIZE):
                losses.append(runner.feed(images, data[0][batch]).feed(labels, data[1][batch]).run()[0].item())
        return session.freeze([logits]).to_graph_def(), losses


def pretrained(data: Data) -> bytes:
    model = nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16 * 7 * 7, 10)
    )
    graph = autoflow.Graph()
    images = graph.placeholder("images", autoflow.float32, shape=(None, 28, 28, 1))
    graph.identity(model(images.permute(0, 3, 1, 2)), name="logits")
    return train(graph, "images", "logits", (1 - data[0], data[1]), epochs=2)[0]


def accuracy(model: bytes, images: str, logits: str, data: Data) -> float:
    graph = autoflow.Graph()
    graph.import_graph_def(model)
    with autoflow.Session(graph) as session:
        (scores,) = session.runner().feed(images, data[0]).fetch(logits).run()
    return (scores.argmax(1) == data[1]).float().mean().item()


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--model", type=Path, metavar="FILE", help="a GraphDef from (N, 28, 28, 1) to (N, 10)")
    parser.add_argument("--input", default="images", metavar="NAME", help="its input node (default: images)")
    parser.add_argument("--output", default="logits", metavar="NAME", help="its node of logits (default: logits)")
    parser.add_argument("--epochs", type=positive, default=5, metavar="N", help="default: 5")
    options = parser.parse_args()

    autoflow.manual_seed(0)
    data, test = ((images.permute(0, 2, 3, 1), labels) for images, labels in fashion_data.load())
    try:
        model = options.model.read_bytes() if options.model else pretrained(data)
        print(f"test accuracy before {accuracy(model, options.input, options.output, test):.4f}")
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None

    graph = autoflow.Graph()
    graph.import_graph_def(model, trainable=True)
    tuned, losses = train(graph, options.input, options.output, data, options.epochs)

    (options.out / "tuned.pb").write_bytes(tuned)
    autoflow.plot.loss_curves({"fine-tuning": losses}, options.out / "loss.png")
    print(f"model in {options.out / 'tuned.pb'}, loss curve in {options.out / 'loss.png'}")
    print(f"test accuracy {accuracy(tuned, options.input, options.output, test):.4f}")


if __name__ == "__main__":
    main()
