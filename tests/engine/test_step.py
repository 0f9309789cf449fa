"""Optimizers and the training step."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from backcheck import impl

OPTIMIZERS = [
    lambda params: impl.SGD(params, 0.1, momentum=0.9, weight_decay=0.1),
    impl.Adam,
    impl.AdamW,
]


def trainer(model, optimizer=lambda params: impl.SGD(params, 0.1), **options):
    return impl.TrainStep(model, impl.CrossEntropy(), optimizer(model.parameters()), **options)


def decoder(**options):
    config = impl.DecoderConfig(7, 6, layers=1, width=8, heads=2, tied=True, **options)
    return impl.Decoder(config, np.random.default_rng(0), init_std=0.3).astype(np.float64)


def tokens():
    ids, targets = np.random.default_rng(1).integers(7, size=(2, 13, 6))
    targets[:5] = targets[7, 2:] = -100
    return ids, targets


def classifier():
    return impl.cnn(16, rng=np.random.default_rng(0)).astype(np.float64)


def images():
    rng = np.random.default_rng(1)
    return rng.random((13, 1, 16, 16)), rng.integers(10, size=13)


def assert_same_model(model, other):
    for name, values in model.state_dict().items():
        assert_allclose(values, other.state_dict()[name], atol=1e-10, err_msg=name)
    for param, twin in zip(model.parameters(), other.parameters(), strict=True):
        assert_allclose(param.grad, twin.grad, atol=1e-10)


@pytest.mark.parametrize(
    ("build", "batch"),
    [
        (decoder, tokens()),
        (classifier, images()),
        (lambda: impl.mlp((4, 5, 3), rng=np.random.default_rng(0)), (np.eye(4), np.arange(4) % 3)),
    ],
)
def test_a_step_is_the_plain_loop(build, batch):
    model, plain, loss = build(), build(), impl.CrossEntropy()
    step, optimizer = trainer(model, max_norm=0.1), impl.SGD(plain.parameters(), 0.1)
    for _ in range(2):
        plain.zero_grad()
        expected = loss.forward(plain.forward(batch[0]), batch[1])
        plain.backward(loss.backward())
        assert impl.clip_grad_norm(plain.parameters(), 0.1) > 0.1
        optimizer.step()
        assert step(*batch) == pytest.approx(expected)
    assert_same_model(model, plain)


def test_micro_batches_weigh_by_their_valid_targets():
    whole, pieces, (ids, targets) = decoder(), decoder(), tokens()
    batches = zip(np.split(ids, [2, 8]), np.split(targets, [2, 8]), strict=True)
    assert trainer(pieces).accumulate(batches) == pytest.approx(trainer(whole)(ids, targets))
    assert_same_model(pieces, whole)


@pytest.mark.parametrize("threads", [2, 3])
def test_a_split_step_equals_an_unsplit_one(threads):
    whole, split, batch = trainer(decoder()), trainer(decoder(), threads=threads), tokens()
    assert whole.threads_for(*batch) == 1
    expected = [whole(*batch) for _ in range(3)]
    assert split.threads_for(*batch) == threads
    assert [split(*batch) for _ in range(3)] == pytest.approx(expected)
    assert_same_model(split.model, whole.model)


def test_a_split_run_with_dropout_resumes_bit_for_bit():
    unbroken = trainer(decoder(dropout=0.3), threads=2)
    unbroken(*tokens())
    resumed = trainer(copy.deepcopy(unbroken.model), threads=2)
    assert resumed(*tokens()) == unbroken(*tokens())
    assert_equal(resumed.model.state_dict(), unbroken.model.state_dict())


def test_an_error_in_another_thread_reaches_the_caller_before_any_update():
    step, (ids, targets) = trainer(decoder(), threads=2), tokens()
    ids[-1, -1] = 99
    with pytest.raises(ValueError, match="token id 99"):
        step(ids, targets)
    assert_equal(step.model.state_dict(), decoder().state_dict())
    assert np.isfinite(step(*tokens()))


def test_a_subclass_is_neither_split_nor_bypassed():
    class Frozen(impl.Linear):
        def backward(self, dy):
            return dy @ self.weight.data

    step, batch = trainer(impl.Sequential(Frozen(4, 4)), threads=2), (np.eye(4), np.arange(4))
    step(*batch)
    assert step.threads_for(*batch) == 1
    assert not step.optimizer.params[0].grad.any()


@pytest.mark.parametrize(
    ("pools", "threads"), [([{"num_threads": 4}], 4), ([], 1)], ids=["openblas", "accelerate"]
)
def test_a_large_batch_is_split_only_if_blas_can_be_limited(monkeypatch, pools, threads):
    blas = SimpleNamespace(info=lambda: pools)
    monkeypatch.setattr("backcheck.impl.speed.threads._blas", lambda: blas)
    step = trainer(impl.mlp())
    assert step.threads_for(np.zeros((4096, 784)), np.zeros(4096, int)) == threads
    assert step.threads_for(np.zeros((64, 784)), np.zeros(64, int)) == 1


def test_batch_norm_is_never_split():
    assert trainer(classifier(), threads=2).threads_for(*images()) == 1


def test_a_watched_model_takes_the_same_path_as_any_other():
    model, returned = classifier(), []
    first = model.layers["0"]
    first.backward = lambda dy: returned.append(impl.Conv2D.backward(first, dy))
    trainer(model)(*images())
    model.backward(np.ones((13, 10)))
    assert returned[0] is None and returned[1].shape == images()[0].shape


def test_a_layer_that_threads_would_share_is_refused():
    model = decoder()
    model.layers["norm"].forward = lambda x: impl.LayerNorm.forward(model.layers["norm"], x)
    with pytest.raises(TypeError, match="threads=1"):
        trainer(model, threads=2)(*tokens())


def test_a_metric_and_an_empty_batch_are_refused():
    model, (ids, targets) = decoder(), tokens()
    with pytest.raises(TypeError, match="not Accuracy"):
        impl.TrainStep(model, impl.Accuracy(), impl.Adam(model.parameters()))
    with pytest.raises(ValueError, match="no target"):
        trainer(model)(ids[:5], targets[:5])


def test_training_a_subset_moves_nothing_else():
    model = decoder()
    before = model.state_dict()
    trainer(model, lambda params: impl.AdamW(params[-2:]))(*tokens())
    moved = [name for name, values in model.state_dict().items() if (values != before[name]).any()]
    assert moved == ["norm.weight", "norm.bias"]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizer_state_resumes_bit_for_bit(optimizer):
    unbroken, resumed = trainer(decoder(), optimizer), trainer(decoder(), optimizer)
    for _ in range(3):
        unbroken(*tokens())
    resumed.model.load_state_dict(unbroken.model.state_dict())
    resumed.optimizer.load_state_dict(unbroken.optimizer.state_dict())
    unbroken(*tokens())
    resumed(*tokens())
    assert_equal(resumed.model.state_dict(), unbroken.model.state_dict())


def test_an_optimizer_follows_parameters_that_another_has_packed():
    param = impl.Parameter(np.zeros(2, np.float32))
    first, second = impl.SGD([param], 1), impl.SGD([param], 2)
    param.grad[...] = 1
    first.step()
    second.step()
    assert_array_equal(param.data, [-3, -3])


def test_moments_follow_a_change_of_dtype():
    layer = impl.Linear(2, 2)
    optimizer = impl.Adam(layer.parameters())
    layer.astype(np.float64).weight.grad[...] = 1
    optimizer.step()
    assert optimizer.m[0].tolist() == [[1 - 0.9] * 2] * 2


def test_adamw_spares_the_exempt():
    decayed, exempt = (impl.Parameter(np.ones(1)) for _ in range(2))
    impl.AdamW([decayed, exempt], lr=0.5, weight_decay=0.5, no_decay=[exempt]).step()
    assert (decayed.data[0], exempt.data[0]) == (0.75, 1)


def test_a_moment_that_only_decays_reaches_zero_instead_of_staying_denormal():
    param = impl.Parameter(np.ones(1, np.float32))
    optimizer = impl.Adam([param])
    optimizer.m[0][...] = 1e-36
    for _ in range(200):
        optimizer.step()
    assert optimizer.m[0] == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [10, 1e30])
def test_clipping_survives_squares_that_overflow(size):
    param = impl.Parameter(np.zeros(2, np.float32))
    param.grad[...] = [0.6 * size, 0.8 * size]
    assert impl.clip_grad_norm([param], 1) == pytest.approx(size)
    assert param.grad == pytest.approx([0.6, 0.8])


def test_warmup_then_cosine():
    rates = [impl.warmup_cosine(step, 1, 4, 14, floor=0.2) for step in (0, 3, 4, 9, 14, 99)]
    assert rates == pytest.approx([0.25, 1, 1, 0.6, 0.2, 0.2])
