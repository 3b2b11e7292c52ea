"""See what a model learned: one HTML page, and each of its plots as a function that returns a matplotlib figure."""

from orbitpool.report.collection import write_collection_report
from orbitpool.report.objects import plot_objects
from orbitpool.report.page import write_report
from orbitpool.report.plots import plot_calibration, plot_confusion, plot_training, plot_turning
from orbitpool.report.sheets import plot_canonical, plot_dictionary, plot_evidence, plot_overlay, plot_regions

__all__ = [
    "plot_calibration",
    "plot_canonical",
    "plot_confusion",
    "plot_dictionary",
    "plot_evidence",
    "plot_objects",
    "plot_overlay",
    "plot_regions",
    "plot_training",
    "plot_turning",
    "write_collection_report",
    "write_report",
]
