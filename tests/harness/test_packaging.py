import tomllib


def test_every_package_is_listed_under_the_one_name(root):
    setup = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([name, *path.parent.relative_to(root / folder).parts])
        for name, folder in setup["package-dir"].items()
        for path in (root / folder).rglob("__init__.py")
        if not any(parent.is_symlink() for parent in path.parents[:3])
    }
    assert found == set(setup["packages"])
    assert {name.partition(".")[0] for name in found} == {"backcheck"}
