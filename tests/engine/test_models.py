"""Names, state, initial weights, weights.bin and cached decoding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from backcheck import impl


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_parameters_are_found_in_attributes_lists_and_dicts():
    class Custom(impl.Sequential):
        def __init__(self):
            super().__init__(first=impl.Linear(2, 2, bias=False))
            self.scales = [impl.Parameter(np.ones(2, np.float32))]
            self.extras = {"norm": impl.LayerNorm(2)}

    names = ["first.weight", "scales.0", "extras.norm.weight", "extras.norm.bias"]
    assert list(Custom().named_parameters()) == names


def test_a_tied_head_is_one_parameter():
    model = impl.Decoder(impl.DecoderConfig(tied=True)).astype(np.float64)
    assert model.layers["head"].weight is model.layers["embedding"].weight
    assert "head.weight" not in model.state_dict()


def test_state_carries_running_statistics(rng):
    x = rng.random((4, 1, 16, 20), dtype=np.float32)
    trained, fresh = impl.cnn((16, 20), rng=rng), impl.cnn((16, 20), rng=rng)
    trained.forward(x)
    fresh.load_state_dict(trained.state_dict())
    assert_array_equal(fresh.eval().forward(x), trained.eval().forward(x))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [((2, 3), "lacks '2.bias'"), ((2, 3, 4, 5), "unexpected '4.bias'"), ((2, 3, 5), "has shape")],
)
def test_a_state_that_does_not_fit_changes_nothing(sizes, message):
    model = impl.mlp((2, 3, 4))
    before = model.state_dict()
    with pytest.raises(impl.InputError, match=message):
        model.load_state_dict(impl.mlp(sizes).state_dict())
    assert_equal(model.state_dict(), before)


@pytest.mark.parametrize(
    "option",
    [
        {"width": 30},
        {"layers": 0},
        {"vocab": 2.5},
        {"positions": "rotary"},
        {"dropout": 1},
        {"norm": "batch"},
        {"kv_heads": 3},
        {"kv_heads": 0},
        {"rope_base": 0},
        {"width": 12, "positions": "rope"},
    ],
)
def test_a_bad_config_names_its_option(option):
    with pytest.raises(impl.InputError, match=next(iter(option))):
        impl.DecoderConfig(**option)


@pytest.mark.parametrize(
    ("init", "shape", "variance"),
    [
        (impl.he, (200, 100), 2 / 100),
        (impl.he, (64, 32, 3, 3), 2 / 288),
        (impl.glorot, (200, 100), 2 / 300),
        (impl.glorot, (64, 32, 3, 3), 2 / (288 + 576)),
    ],
)
def test_initial_variance(rng, init, shape, variance):
    weights = init(shape, rng)
    assert weights.dtype == np.float32
    assert weights.var() == pytest.approx(variance, rel=0.05)


def test_lsuv_gives_unit_variance_and_leaves_statistics_alone(rng):
    model, x = impl.cnn(16, rng=rng), 7 * rng.random((8, 1, 16, 16), dtype=np.float32)
    impl.lsuv(model, x, rng)
    assert not model.layers["1"].running_mean.any()
    for layer in model.layers.values():
        x = layer.forward(x)
        if isinstance(layer, impl.Linear | impl.Conv2D):
            assert x.var() == pytest.approx(1, rel=1e-4)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    st.sampled_from(["none", "learned", "sinusoidal", "rope"]),
    st.sampled_from([1, 2]),
    st.sampled_from([1, 3, 40]),
    st.lists(st.sampled_from([1, 2, 5, 70]), min_size=1, max_size=4),
)
def test_cached_decoding_equals_a_full_forward(positions, kv_heads, batch, pieces):
    rng = np.random.default_rng(0)
    config = impl.DecoderConfig(
        11, sum(pieces), 2, width=8, heads=2, positions=positions, kv_heads=kv_heads
    )
    model = impl.Decoder(config, rng, init_std=0.5).astype(np.float64)
    ids = rng.integers(11, size=(batch, config.context))
    full, cache = model.forward(ids), model.start_cache()
    for count in pieces:
        logits = model.extend(ids[:, cache.length : cache.length + count], cache)
        assert_allclose(logits, full[:, cache.length - 1], atol=1e-10)
    with pytest.raises(ValueError, match="room for 0"):
        model.extend(ids[:, :1], cache)


@pytest.mark.parametrize("options", [{}, {"positions": "learned", "bias": True, "tied": True}])
def test_weights_bin_round_trip(tmp_path, rng, options):
    saved, loaded = (impl.Decoder(impl.DecoderConfig(**options)) for _ in range(2))
    for param in saved.parameters():
        param.data[...] = rng.standard_normal(param.data.shape)
    impl.save_weights_bin(saved, tmp_path / "weights.bin")
    impl.load_weights_bin(loaded, tmp_path / "weights.bin")
    assert_equal(loaded.state_dict(), saved.state_dict())


def test_weights_bin_interleaves_q_k_and_v_by_head(tmp_path):
    np.arange(264_448 // 4, dtype="<f4").tofile(tmp_path / "weights.bin")
    model = impl.Decoder()
    impl.load_weights_bin(model, tmp_path / "weights.bin")
    qkv = model.state_dict()["blocks.0.attention.heads.qkv.weight"]
    # After the embedding come the first head's q, k and v, then the second head's q.
    assert qkv[[0, 32, 64, 8], 0].tolist() == [8192, 8448, 8704, 8960]


def test_weights_bin_refuses_grouped_heads(tmp_path):
    with pytest.raises(impl.InputError, match="key/value heads"):
        impl.save_weights_bin(impl.Decoder(impl.DecoderConfig(kv_heads=2)), tmp_path / "w.bin")


def test_weights_bin_that_is_missing_or_of_the_wrong_size(tmp_path):
    path = tmp_path / "weights.bin"
    with pytest.raises(impl.InputError, match=r"cannot read .*weights\.bin"):
        impl.load_weights_bin(impl.Decoder(), path)
    path.write_bytes(bytes(10))
    with pytest.raises(impl.InputError, match=r"has 10 bytes.* 264,448"):
        impl.load_weights_bin(impl.Decoder(), path)
