"""Puts the recorder's parts together, once torch is imported."""

from collections.abc import Callable

from rankcheck._probe.digests import endings, models
from rankcheck._probe.digests.batches import Batches
from rankcheck._probe.digests.files import Files
from rankcheck._probe.digests.gradients import ParameterTable
from rankcheck._probe.digests.passes import Passes
from rankcheck._probe.digests.shuffles import Shuffles
from rankcheck._probe.digests.steps import Steps
from rankcheck._probe.digests.weights import Weights


def install(begin_training: Callable[[], None]) -> None:
    """Lasts for the rest of the process. It calls `begin_training` ahead of each pass and step."""
    table = ParameterTable()
    batches = Batches()
    passes = Passes(table, batches, begin_training)
    shuffles = Shuffles(batches)
    files = Files()
    weights = Weights(table, files)
    steps = Steps(table, batches, passes, shuffles, weights)
    for part in (models, batches, passes, shuffles, steps, files, weights):
        part.install()
    # In this order, as the table then lets go of the models that the script has dropped.
    endings.summaries += [weights.record_final, table.record_unserved]
