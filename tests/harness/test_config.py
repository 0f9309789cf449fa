import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backcheck.common.errors import InputError
from backcheck.conformance import config
from backcheck.conformance.cache import spelled
from backcheck.conformance.cases.conventions import CONVENTIONS, toml_line
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.config import models, trainer
from backcheck.conformance.trainer.cases import trainer_operation

LINEAR = "[sequential]\ninput = [2, 3]\nlayers = [{op = 'linear', weight = [4, 3]}"


def load(text):
    Path("backcheck.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return config.load(None, Path())


@pytest.mark.parametrize(
    "text",
    [
        'image_layout = "NHWC"\nnorm_eps = 0.001\n',
        '\ufeffimage_layout = "NHWC"\r\nnorm_eps = 1E-3\r\n\r\n',
        "Image-Layout='nhwc'  # mine\nNORM_EPS=1e-3",
    ],
)
def test_settings_as_people_type_them(text):
    assert load(text).conventions == {"image_layout": "NHWC", "norm_eps": 0.001}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("weights_layout = 'in_out'", "did you mean weight_layout"),
        ("reduction = 'summ'", "did you mean sum"),
        ("dtype = float64", "not valid TOML.*line 1"),
        ("norm_eps = nan", "must be a number"),
        ("norm_eps = 1e30", "a wrong engine could pass"),
        ("mse.mse_factor = 0", "a wrong engine could pass"),
        ("max_input = 0", "a wrong engine could pass"),
        (LINEAR + ", {op = 'rms_norm', weight = [4], eps = 1e30}]", "a wrong engine could pass"),
        ("references = 'absent.py'", "no such file"),
        ("dtype = 'float64'".encode("utf-16"), "UTF-8"),
        ("[trainer]\nreduction = 'sum'", "above the first"),
        ("[trainer]\nstep = 3", "did you mean steps"),
        ("[trainer]\nwidth = 30", "multiple of heads"),
        ("[trainer]\nwidth = 1000000", "limit"),
        ("[trainer]\nblocks = 1000000000", "limit"),
        ("[trainer]\ncontext = 8000\nvocab = 9000", "one step holds more"),
        ("[trainer]\ntokens = [1, 255]", "targets must be whole numbers"),
        ("[trainer]\nlosses_file = '../x'", "inside the program's working folder"),
        ("[trainer]\nbeta1 = 0.5", "not an option of sgd"),
        (LINEAR + ", {op = 'rleu'}]", "did you mean relu"),
        (LINEAR + ", {op = 'max_pool2d'}]", "needs kernel"),
        (LINEAR.replace("4, 3", "99999, 99999") + "]", "limit"),
        ("#" * (2 << 20), "limit"),
    ],
    ids=lambda text: str(text)[:30],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(InputError, match=f"backcheck.toml.*{words}"):
        load(text)


@pytest.mark.parametrize(
    "more",
    [
        "{op = 'linear', weight = [2, 5]}",
        "{op = 'embedding', weight = [3, 2]}",
        "{op = 'max_pool2d', kernel = 0}",
    ],
)
def test_layers_that_do_not_fit_are_a_plain_error(check, more):
    load(f"{LINEAR}, {more}]")
    result = check("def sequential(params): pass")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "do not fit" in result.err


def test_every_printed_line_reads_back():
    for name, convention in CONVENTIONS.items():
        for choice in (own for own in convention.choices if own != math.inf):
            assert load(toml_line(name, choice)).conventions == {name: choice}


KEYS = [
    *CONVENTIONS,
    *(f"trainer.{key}" for key in trainer.KEYS),
    *(f"{op}.{key}" for op in ("mlp", "cnn", "decoder") for key in models.keys_of(op)),
    "trainer",
    "mse",
    "mse.reduction",
    "pytest.seed",
]
KEYS += ["sequential.input", "sequential.layers", "sequential.loss"]
VALUES = [
    "0",
    "-1",
    "2",
    "1e400",
    "0.5",
    "true",
    "''",
    "'sum'",
    "[]",
    "[1]",
    "[[1], 2]",
    "{}",
    "[{op = 1}]",
    "2020-01-01",
]


@given(
    st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), max_size=2),
    st.binary(max_size=1),
)
def test_any_file_is_usable_or_refused(table, junk):
    try:
        loaded = load("\n".join(f"{key} = {value}" for key, value in table.items()).encode() + junk)
    except InputError:
        return
    operation, settings = trainer_operation(loaded)
    assert spelled(Trial(operation, operation.cases[0], settings, 0).layers)
