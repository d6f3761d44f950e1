"""Hands rankcheck's jobs to your training code. docs/trainers.md has the whole contract."""

from rankcheck.trainer import Session, Supports

# A case that needs anything else is skipped, and each run ends with a list of what that was.
SUPPORTS = Supports(
    precisions=["fp32"],  # Also "fp16" and "bf16", for autocast.
    features=[
        "dropout",  # Any trainer takes the model. With "resume", it tests the saved random state.
        # "accumulation",  # job.accumulation micro-batches make a step.
        # "clipping",  # To job.clip_norm, unless that is None.
        # "schedule",  # job.learning_rate_factor(update), as LambdaLR takes it.
        # "uneven-data",  # The ranks need not divide a data set.
        # "validation",  # If job.validation is set.
        # "checkpoints",  # If job.checkpoint is set.
        # "resume",  # From session.resume_from, unless that is None.
    ],
)


def train(session: Session) -> None:
    """Runs on each rank, with the default process group already up.

    Give your trainer these:
        session.model, on session.device. model(batch).loss is the mean over the batch's targets.
        session.training_data and .validation_data. A sample has "ids", "inputs" and "targets".
        session.make_optimizer(model.parameters())
        session.job.epochs, .seed, .data.batch_size and .data.shuffle
        session.checkpoint_folder

    Report these from its logging hooks:
        session.report("loss", loss) at a step, and session.report("val_loss", loss)
        session.report_checkpoint(path) after a save
    """
    raise NotImplementedError("call your training code from train(), in rankcheck_adapter.py")
