import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from backcheck.impl.data.pictures import Framing, read_picture

pytestmark = pytest.mark.usefixtures("no_plots")
TRAIN = "train mnist --epochs 4 --batch-size 16 --lr 0.01 --out model.st --data"
IMAGES, LABELS = Path("mnist/train-images-idx3-ubyte.gz"), Path("mnist/train-labels-idx1-ubyte.gz")


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_trains_and_evaluates(backcheck, model):
    trained = backcheck(f"{TRAIN} mnist --model {model} --json new/result.json")
    result = json.loads(Path("new/result.json").read_text())
    assert (result["format"], result["test_accuracy"], result["images"]) == (1, 1.0, 30)
    assert [row["step"] for row in result["history"]] == [6, 12, 18, 24]
    assert "validation accuracy" in trained.err and "left" in trained.err
    assert "\r" not in trained.err

    IMAGES.unlink()
    assert backcheck("evaluate model.st --data mnist").out == trained.out


def test_the_test_images_do_not_touch_the_model(backcheck, idx_bytes):
    backcheck(f"{TRAIN} mnist")
    first = Path("model.st").read_bytes()
    Path("mnist/t10k-labels-idx1-ubyte.gz").write_bytes(idx_bytes(np.zeros(30, np.uint8)))
    assert "33.33%" in backcheck(f"{TRAIN} mnist --overwrite").out
    assert Path("model.st").read_bytes() == first


def test_every_form_of_the_same_images_gives_the_same_model(backcheck, shapes):
    backcheck(f"{TRAIN} mnist")
    expected = Path("model.st").read_bytes()

    Path("kaggle/train-images-idx3-ubyte").mkdir(parents=True)
    for path in Path("mnist").iterdir():
        Path("kaggle", path.stem.replace("-idx", ".idx")).write_bytes(
            gzip.decompress(path.read_bytes())
        )
    Path("tables").mkdir()
    for name, count in (("MNIST_Train.CSV", 90), ("mnist_test.csv", 30)):
        images, labels = shapes(count, seed=count)
        np.savetxt(f"tables/{name}", np.c_[labels, images.reshape(count, -1)], "%d", ";", "\r\n")

    for folder in ("kaggle", "tables"):
        assert "(30 images" in backcheck(f"{TRAIN} {folder} --overwrite").out
        assert Path("model.st").read_bytes() == expected


def test_without_labelled_test_images_a_tenth_is_held_out(backcheck):
    Path("contest").mkdir()
    shutil.copy("digits.csv", "contest/train.csv")
    Path("contest/test.csv").write_text("pixel0,pixel1,pixel2,pixel3\n0,0,0,0\n")
    trained = backcheck(f"{TRAIN} contest").out
    assert "(6 images: a held-out tenth of train.csv)" in trained
    assert backcheck("evaluate model.st --data contest/train.csv").out == trained

    Path("new.csv").write_text("".join(Path("digits.csv").read_text().splitlines(True)[:20]))
    assert "(20 images: new.csv)" in backcheck("evaluate model.st --data new.csv").out


@pytest.mark.parametrize(
    ("data", "output"),
    [
        ("contest", "contest/test.csv"),  # read, and found to have no labels
        ("contest", "contest/new-train.csv"),  # the next run would find two training files
        ("mnist", "mnist/train-labels-idx1-ubyte"),  # would be read in place of the .gz file
    ],
)
def test_no_output_takes_the_name_of_a_data_file(backcheck, refused, data, output):
    Path("contest").mkdir()
    shutil.copy("digits.csv", "contest/train.csv")
    Path("contest/test.csv").write_text("pixel0,pixel1,pixel2,pixel3\n0,0,0,0\n")
    assert "also an input" in refused(f"{TRAIN} {data} --overwrite --out {output}")
    backcheck(f"{TRAIN} {data} --json {data}/result.json")
    assert "also an input" in refused(f"evaluate model.st --data {data} --json {output}")


@pytest.mark.parametrize(
    ("path", "array", "cause"),
    [
        (IMAGES, np.zeros(90, "u1"), "swapped"),
        (LABELS, np.zeros((90, 16, 16), "u1"), "swapped"),
        (IMAGES, np.zeros((89, 16, 16), "u1"), f"89 images, but {LABELS} has 90 labels"),
        (IMAGES, np.zeros((90, 16, 16), "f4"), "expected unsigned bytes"),
        (LABELS, np.full(90, 10**9, "i4"), "from 0 to 9999"),
        (LABELS, np.zeros(90, "u1"), "every label is 0"),
        ("mnist/t10k-images-idx3-ubyte.gz", np.zeros((30, 8, 8), "u1"), "8 x 8 pixels"),
        ("mnist/t10k-labels-idx1-ubyte.gz", np.full(30, 3, "u1"), "has the label 3"),
    ],
)
def test_files_that_do_not_belong_together(refused, idx_bytes, path, array, cause):
    Path(path).write_bytes(idx_bytes(array))
    line = refused(f"{TRAIN} mnist")
    assert str(path) in line and cause in line


def test_data_that_is_not_there(refused):
    assert "nowhere" in refused(f"{TRAIN} nowhere")
    assert "no training images" in refused(f"{TRAIN} .")
    assert "give the folder" in refused(f"{TRAIN} {IMAGES}")
    LABELS.unlink()
    assert "no matching labels" in refused(f"{TRAIN} mnist")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,1,2,3\n1,1,2,3\n" * 9, "do not make a square"),
        ("0,1,2,3,4\n1,1,2,3,4\n", "too few images"),
        ("0,1,2,3,4\n1,1,2,3,4\n" * 9, "at least 16"),
    ],
)
def test_tables_that_cannot_be_trained_on(refused, text, cause):
    Path("odd.csv").write_text(text)
    line = refused(f"{TRAIN} odd.csv --model cnn")
    assert "odd.csv" in line and cause in line


def draw(label, mode, paper, ink):
    """A large drawing, far from the centre."""
    picture = Image.new(mode, (400, 300), paper)
    if label != 1:
        ImageDraw.Draw(picture).rectangle((70, 30, 89, 129), fill=ink)
    if label != 0:
        ImageDraw.Draw(picture).rectangle((30, 70, 129, 89), fill=ink)
    return picture


def test_classifies_pictures_as_people_save_them(backcheck, shapes):
    backcheck(f"{TRAIN} mnist")
    expected = {}
    for label, image in enumerate(shapes(3)[0]):
        pictures = {
            "exact.png": Image.fromarray(image),
            "inverted.png": Image.fromarray(255 - image),
            "deep.png": Image.fromarray(image.astype(np.uint16) * 200 + 300),
            "pen.png": draw(label, "RGB", "white", "blue"),
            "palette.png": draw(label, "P", "white", "black"),
            "black on nothing.png": draw(label, "RGBA", (0, 0, 0, 0), "black"),
            "white on nothing.png": draw(label, "RGBA", (255, 255, 255, 0), "white"),
            "photo.jpg": draw(label, "RGB", (190, 185, 170), (70, 70, 80)),
            "dim photo.jpg": draw(label, "RGB", (110, 105, 100), (20, 20, 30)),
        }
        for name, picture in pictures.items():
            picture.save(f"{label} {name}")
            expected[f"{label} {name}"] = str(label)
    lines = backcheck("classify model.st", *expected).out.splitlines()
    assert dict(line.split("\t")[:2] for line in lines) == expected


def test_a_picture_takes_the_background_of_the_training_images(tmp_path, shapes):
    images = 255 - shapes(9)[0]
    assert Framing.of(images) == Framing(16, 16, extent=10, light_background=True)
    for image in (images[2], 255 - images[2]):
        Image.fromarray(image).save(tmp_path / "p.png")
        assert np.array_equal(read_picture(tmp_path / "p.png", Framing.of(images)), images[2])


def test_bad_pictures(backcheck, refused):
    backcheck(f"{TRAIN} mnist")
    Image.new("L", (9, 9)).save("blank.png")
    Image.new("1", (9000, 9000)).save("huge.png")
    draw(2, "L", 255, 0).save("whole.png")
    Path("cut.png").write_bytes(Path("whole.png").read_bytes()[:-60])
    assert "blank.png: the picture is blank" in refused("classify model.st blank.png")
    assert "huge.png: the picture is over the limit" in refused("classify model.st huge.png")
    assert "cut.png: the picture is damaged" in refused("classify model.st cut.png")
    assert "plays.txt: not a PNG" in refused("classify model.st plays.txt")
    assert "trained on images, not on text" in refused("sample model.st")
