"""The steps from format 1 to format 2, by the package whose classes they concern."""

from posterity.archive.format_1 import estimators, methods, results, sequential

STEPS = estimators.STEPS | methods.STEPS | results.STEPS | sequential.STEPS
