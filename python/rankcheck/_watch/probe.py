"""Puts the probe's parts together, once torch is imported."""

from rankcheck._watch import endings, models, ranks, stores
from rankcheck._watch.batches import Batches
from rankcheck._watch.files import Files
from rankcheck._watch.gradients import Ledger
from rankcheck._watch.passes import Passes
from rankcheck._watch.shuffles import Shuffles
from rankcheck._watch.steps import Steps
from rankcheck._watch.weights import Weights


def install() -> None:
    """Lasts for the rest of the process."""
    ledger = Ledger()
    batches = Batches()
    passes = Passes(ledger, batches)
    shuffles = Shuffles(batches)
    files = Files()
    weights = Weights(ledger, files)
    steps = Steps(ledger, batches, passes, shuffles, weights)
    for part in (ranks, stores, models, batches, passes, shuffles, steps, files, weights):
        part.install()
    # In this order, as the ledger then lets go of the models that the script has dropped.
    endings.summaries += [weights.record_final, ledger.record_unserved]
