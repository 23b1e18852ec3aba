"""Rules about what a framework said in passing, in a job that did not fail."""

from collections.abc import Iterator
from dataclasses import replace

from runlog.model.finding import Place
from runlog.model.units import excerpt
from runlog.rules.defect import Defect, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.ending import steps_to_go
from runlog.timeline.run import Run


def _check_it_printed(run: Run) -> None:
    if not run.surviving.size:
        raise Skipped("no training steps")
    if not (run.log.line_kinds or run.log.remarks):
        raise Skipped("no console output")


@rule(
    "cpu-fallback",
    finds="CUDA failed to start, and training went on.",
    why="A script that picks its device by torch.cuda.is_available() then trains on the CPU, many times slower.",
    hint="Run nvidia-smi on that machine, and match the driver to the framework's CUDA version. "
    "Make the script fail when it finds no GPU.",
    method="PyTorch or TensorFlow said so before the last attempt's first step, and no later line names a GPU as the "
    "device. It is a note if the machine has no driver at all.",
    false_alarms="A job that is meant for the CPU; a helper process that fails to start CUDA while the trainer uses "
    "the GPU.",
    live="once",
)
def cpu_fallback(context: Context) -> Iterator[Defect]:
    _check_it_printed(context.run)
    log = context.run.log
    if (remark := log.remark("no-cuda")) and not log.remark("on-gpu"):
        message = f"CUDA failed to start, so training most likely ran on the CPU: {excerpt(remark.text, 200)}"
        yield replace(
            single(Place(remark.file, remark.line), message),
            is_mild="Found no NVIDIA driver" in remark.text,
            headline="CUDA failed to start, so it most likely trained on the CPU.",
        )


@rule(
    "data-exhausted",
    finds="A trainer that ran out of data and stopped early.",
    why="Keras then fills its bar and exits with 0, so a part of the training looks like the whole.",
    hint="Repeat the data set, or leave steps_per_epoch unset.",
    method="The trainer printed that it ran out of data, no later epoch follows, and it did not continue after an "
    "earlier such message. It is a note in the last epoch. Keras 3 prints it as a UserWarning and usually continues, "
    "so that is a note in the first epoch and in watch.",
    false_alarms="Validation data that ran out, in a log that is read before the next epoch ends.",
    live="once",
)
def data_exhausted(context: Context) -> Iterator[Defect]:
    run = context.run
    _check_it_printed(run)
    if remark := run.log.remark("out-of-data"):
        step = int(run.surviving["step"][-1])
        where = f"{run.step_unit} {step:,}" + (f" of {run.total_steps:,}" if run.total_steps else "")
        may_go_on = "UserWarning" in remark.text and (context.is_live or run.surviving.size == 1)
        yield replace(
            single(Place(remark.file, remark.line, step, step), f"the trainer ran out of data at {where}"),
            is_mild=may_go_on or steps_to_go(run) == 0,
            headline=f"It ran out of data at {where}, and stopped.",
        )


@rule(
    "caught-error",
    finds="An error that the script caught and logged after its last step, without a traceback.",
    why="The script may then exit with 0 and print that it is done, though it stopped early or saved no model.",
    hint="Check that the training went as far as planned and that the model was saved. Log the traceback too.",
    method="A message such as `Error during training:` or `Error saving model:` stands below the last step of a run "
    "that is not known to have died. So does Slurm's `Exceeded step memory limit at some point`, which alone shows no "
    "death. A vaguer one, such as `An error occurred:`, counts only if the run stopped short "
    "of its total. So do 20 messages such as `Error in batch 7:`, if far fewer stand below any other step.",
    false_alarms="An error that the script then mended; a log that is read while the job still runs.",
    live="end",
)
def caught_error(context: Context) -> Iterator[Defect]:
    run = context.run
    _check_it_printed(run)
    if (remark := run.log.remark("caught-error")) and not run.ending:
        message = f"the script logged an error after its last step: {excerpt(remark.text, 200)}"
        yield replace(single(Place(remark.file, remark.line), message), headline="It ends in an error that it caught.")
