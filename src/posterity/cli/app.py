"""The table of commands. Each is the function of that name in the file of that name."""

from importlib import import_module

from cyclopts import App

from posterity.version import VERSION

COMMANDS = (
    "demo",
    "init",
    "infer",
    "priors",
    "simulate",
    "fit",
    "profile",
    "predict",
    "plot",
    "summary",
    "train",
    "apply",
    "check",
    "compare",
    "compare_models",
)

app = App(
    name="posterity",
    help="From a simulator and data to a posterior, with a verdict on whether to trust it.",
    version=VERSION,
    help_format="plaintext",  # Markdown is slow to import, so only the commands use it.
    suppress_keyboard_interrupt=False,
)
app.register_install_completion_command()

for order, name in enumerate(COMMANDS):
    command = getattr(import_module(f"posterity.cli.{name}"), name)
    app.command(command, sort_key=order, help_format="markdown")
