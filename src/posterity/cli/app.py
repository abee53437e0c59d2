"""The table of commands. Each is the function of that name in the file of that name."""

from cyclopts import App

import posterity

app = App(
    name="posterity",
    help="From a simulator and data to a posterior, with a verdict on whether to trust it.",
    version=posterity.__version__,
    help_format="plaintext",
    suppress_keyboard_interrupt=False,
)
app.register_install_completion_command()

COMMANDS = {
    "demo": "Infer a small kinetic problem twice, and draw the results.",
    "infer": "Infer the posterior of a problem, and check it.",
    "priors": "Print and plot the priors of a problem.",
    "simulate": "Simulate a problem at given values or from its prior.",
    "fit": "Find the best parameters of a PEtab problem by multi-start optimisation.",
    "train": "Train an estimator once, for many datasets.",
    "apply": "Infer posteriors for new datasets with a trained estimator.",
    "check": "Judge an estimator, or another tool's posterior draws.",
    "compare": "Rank methods and estimators on the same simulations.",
}

for order, (name, summary) in enumerate(COMMANDS.items()):
    app.command(f"posterity.cli.{name}:{name}", name=name, help=summary, sort_key=order)
