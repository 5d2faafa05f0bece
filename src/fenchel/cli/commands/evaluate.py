"""`fenchel evaluate`."""

import json
from pathlib import Path

import numpy as np
import rich.table
from rich import box
from rich.console import Console

from fenchel.cli.models.metrics import score
from fenchel.cli.models.storage import load_model
from fenchel.cli.models.target import labelled_rows
from fenchel.cli.problem import counted, quoted
from fenchel.cli.tables.read import Source, read_table
from fenchel.cli.terminal import Reporter

_CLASS_ROWS = {
    "accuracy": "Accuracy",
    "macro_f1": "F1, mean over classes",
    "mean_list_size": "Mean list size",
    "coverage": "Coverage: true class on the list",
}
_LABEL_ROWS = {
    "accuracy": "Accuracy per label",
    "exact_match": "Rows with all labels right",
    "micro_f1": "F1, all labels pooled",
    "macro_f1": "F1, mean over labels",
    "mean_list_size": "Mean list size",
    "coverage": "Coverage: true labels on the list",
}


def run(model_path: Path, source: Source, as_json: bool, quiet: bool) -> None:
    reporter = Reporter(quiet)
    with reporter.working("Evaluating"):
        model = load_model(model_path)
        target = model.target
        table = read_table(source, [*target.columns, *model.features.columns])
        table = labelled_rows(table, table.find(target.columns), target.kind)
        truth, probabilities = target.encode(table), model.probabilities(table)
    reporter.say(*table.notes)

    commonest = int(model.frequencies.argmax())
    guess = model.frequencies > 0.5 if target.is_multilabel else np.arange(len(target.labels)) == commonest
    ours, baseline = score(probabilities, truth), score(np.broadcast_to(guess * 1.0, probabilities.shape), truth)
    if as_json:
        print(json.dumps({"rows": len(table), **ours, "baseline": baseline}, indent=2))
        return
    figures = rich.table.Table(counted(len(table), "row"), box=box.SIMPLE_HEAD)
    figures.add_column("Model", justify="right", style="bold")
    figures.add_column("Baseline", justify="right")
    for name, title in (_LABEL_ROWS if target.is_multilabel else _CLASS_ROWS).items():
        figures.add_row(
            title, *(format(of[name], ".2f" if name == "mean_list_size" else ".1%") for of in (ours, baseline))
        )
    Console().print(figures)
    if target.is_multilabel:
        print("The baseline always gives the labels that more than half of the training rows have.")
    else:
        print(f"The baseline always answers {quoted(target.labels[commonest])}, the commonest class in training.")
