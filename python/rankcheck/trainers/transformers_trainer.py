"""The Trainer of Hugging Face Transformers."""

from typing import Any

import torch
import transformers
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import default_collate

from rankcheck.trainer import Session
from rankcheck.trainers import common
from rankcheck.workload import PADDING_TARGET, Batch

SUPPORTS = common.framework_supports(gpu_features=["sharding"])


class Classifier(torch.nn.Module):
    """Returns its batch's mean loss, as the library's classifiers do."""

    _keys_to_ignore_on_save = None  # Trainer reads this of any model whose checkpoint lacks a key.

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.job = session.job
        self.model = common.with_global_statistics(session)

    def forward(self, ids: Tensor, inputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        batch = {"ids": ids, "inputs": inputs, "targets": labels}
        loss, logits = self.model(common.augmented(self.job, batch) if self.training else batch)
        return {"loss": loss, "logits": logits}


class CausalModel(Classifier):
    """Shifts its labels and divides by Trainer's count of them, as the library's models do."""

    def forward(
        self, ids: Tensor, inputs: Tensor, labels: Tensor, **loss_kwargs: Any
    ) -> dict[str, Tensor]:
        output = super().forward(ids, inputs, labels[:, 1:])
        if (count := loss_kwargs.get("num_items_in_batch")) is not None:
            output["loss"] = common.summed_loss(output["logits"], labels[:, 1:]) / count
        return output

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Holds the tied weight once, as `save_pretrained` would. safetensors insists."""
        state = super().state_dict(*args, **kwargs)
        return {key: value for key, value in state.items() if key != "model.decoder.weight"}


def collate(samples: list[Batch]) -> Batch:
    batch: Batch = default_collate(samples)
    targets = batch.pop("targets")
    is_text = targets.dim() == 2  # Its labels line up with the inputs, and the first is not used.
    labels = functional.pad(targets, (1, 0), value=PADDING_TARGET) if is_text else targets
    return batch | {"labels": labels}


class Callback(transformers.TrainerCallback):
    def __init__(self, session: Session) -> None:
        self.session = session

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        common.allow_rare_branch(self.session.job, model)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        common.freeze_if_due(self.session, state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        # Before version 5 it logs four decimals, which is coarser than the check.
        if "loss" in logs and int(transformers.__version__.split(".")[0]) >= 5:
            self.session.report("loss", logs["loss"])
        for name in ("loss", "auc", "score"):
            if f"eval_{name}" in logs:
                self.session.report(f"val_{name}", logs[f"eval_{name}"])

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.session.report_checkpoint(f"{args.output_dir}/checkpoint-{state.global_step}")


def make_arguments(session: Session) -> Any:
    job = session.job
    every_steps = job.checkpoint.every_steps if job.checkpoint else 0
    fsdp = {"fsdp": True, "fsdp_config": {"auto_wrap_policy": "NO_WRAP", "version": 2}}
    arguments = transformers.TrainingArguments(
        output_dir=str(session.checkpoint_folder),
        use_cpu=session.device.type == "cpu",
        fp16=job.precision == "fp16",
        bf16=job.precision == "bf16",
        seed=job.seed % 2**32,
        num_train_epochs=job.epochs,
        per_device_train_batch_size=job.data.batch_size,
        per_device_eval_batch_size=job.data.batch_size,
        gradient_accumulation_steps=job.accumulation,
        max_grad_norm=job.clip_norm or 0,
        dataloader_num_workers=job.data.loader_workers,
        eval_strategy="epoch" if job.validation else "no",
        eval_on_start=bool(job.validation and not session.resume_from),
        save_strategy="steps" if every_steps else "epoch" if job.checkpoint else "no",
        save_steps=every_steps or 1,
        logging_steps=1,
        label_names=["labels"],
        remove_unused_columns=False,
        report_to=[],
        disable_tqdm=True,
        **(fsdp if job.sharding and job.strategy == "ddp" else {}),
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # One process would take all of a machine's GPUs.
    return arguments


class InOrderTrainer(transformers.Trainer):
    def _get_train_sampler(self, *_: Any) -> Any:
        return torch.utils.data.SequentialSampler(self.train_dataset)


def train(session: Session) -> None:
    job = session.job
    is_mlp = job.model.architecture == "mlp"

    def compute_metrics(prediction: Any) -> dict[str, float]:
        logits, targets = map(torch.from_numpy, (prediction.predictions, prediction.label_ids))
        metrics = common.compute_metrics(job, logits, targets)
        del metrics["val_loss"]  # Trainer computes that one.
        return {name.removeprefix("val_"): value for name, value in metrics.items()}

    trainer = (transformers.Trainer if job.data.shuffle else InOrderTrainer)(
        model=(Classifier if is_mlp else CausalModel)(session),
        args=make_arguments(session),
        data_collator=collate,
        train_dataset=session.training_data,
        eval_dataset=session.validation_data if job.validation else None,
        compute_metrics=compute_metrics if is_mlp else None,
        callbacks=[Callback(session)],
    )
    # Under FSDP, the constructor refuses these two.
    trainer.optimizer = session.make_optimizer(session.model.parameters())
    trainer.lr_scheduler = LambdaLR(trainer.optimizer, job.learning_rate_factor)
    common.autocast_under_fsdp(trainer.accelerator, trainer.model)
    if trainer.accelerator.scaler is not None:  # No argument sets it up.
        trainer.accelerator.scaler = GradScaler("cuda", **common.scaler_options(job))
    trainer.train(resume_from_checkpoint=str(session.resume_from) if session.resume_from else None)
