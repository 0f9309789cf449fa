"""backcheck check examples/numpy_engine/adapter.py"""

import engine


def _run(layer, x):
    return layer.forward(x), lambda dy: {"x": layer.backward(dy), **layer.grads}


def linear(x, weight, bias):
    return _run(engine.Dense(weight=weight, bias=bias), x)


def relu(x):
    return _run(engine.Relu(), x)


def flatten(x):
    return _run(engine.Flatten(), x)


def conv2d(x, weight, bias, stride):  # it takes no padding, so those cases are unsupported
    return _run(engine.Conv(stride, weight=weight, bias=bias), x)


def max_pool2d(x, kernel):
    return _run(engine.MaxPool(kernel), x)


def cross_entropy(logits, targets):
    loss, gradient = engine.softmax_loss(logits, targets)
    return loss, lambda dy: {"logits": dy * gradient}


def sequential(params, lr):
    """The model that backcheck.toml describes. Its layers are named by their position."""
    layers = [
        engine.Conv(1, weight=params["0.weight"], bias=params["0.bias"]),
        engine.Relu(),
        engine.MaxPool(2),
        engine.Flatten(),
        engine.Dense(weight=params["4.weight"], bias=params["4.bias"]),
    ]

    def step(x, targets, tap):
        for i, layer in enumerate(layers):
            x = tap(f"{i}.output", layer.forward(x))
        loss, dy = engine.softmax_loss(x, targets)
        dy, grads = tap("loss.grad.x", dy), {}
        for i, layer in reversed(list(enumerate(layers))):
            dy = tap(f"{i}.grad.x", layer.backward(dy))
            for name, grad in layer.grads.items():
                grads[f"{i}.{name}"] = grad.copy()
                layer.params[name] -= lr * grad
                grad.fill(0)
        return {"loss": loss, "grads": grads, "params": params}

    return step
