"""The stored names in the package, and those in the samples."""

import functools
import importlib
import json
import pkgutil
import zipfile

from stored_formats import samples

import posterity as po
from posterity import archive
from posterity.archive import migrations, registry


def sample_files(number):
    return sorted(samples(number).glob("*.posterity"))


def header(path, migrated=False):
    with zipfile.ZipFile(path) as file:
        tree = json.loads(file.read(archive.HEADER))
    if migrated:
        migrations.migrate(tree, tree["format"])
    return tree


def names_in(tree):
    nodes = []
    json.loads(json.dumps(tree), object_hook=lambda node: nodes.append(node.get("part")))
    return set(nodes) - {None}


@functools.cache
def stored_classes():
    """Every class of the package that can be stored, by its name."""
    for module in pkgutil.walk_packages(po.__path__, "posterity."):
        if module.name != "posterity.__main__":
            importlib.import_module(module.name)
    classes = registry._classes.items()
    return {name: cls for name, cls in classes if cls.__module__.startswith("posterity.")}
