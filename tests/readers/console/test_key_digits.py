"""Lines that differ only in the digits of their keys."""

import pytest

from tests.support import finding, has, load, summary

EPOCHS = range(1, 13)


def printed(block):
    return "".join(block(epoch) for epoch in EPOCHS)


@pytest.mark.parametrize("order", [(1, 5), (5, 1)])
def test_top_1_is_the_score_wherever_it_stands(order):
    def block(epoch):
        return f"Epoch {epoch} loss {2 / epoch:.4f}\n" + "".join(f"val top{k}: {10 * k + epoch:.2f}\n" for k in order)

    report = summary(printed(block))
    assert report.score.key == "val top1"
    has(report, {"score/best": 22, "score/last": 22})


def test_each_cut_off_keeps_its_own_values():
    def block(epoch):
        cuts = (f"test Recall@{k}: {k / 200 + epoch / 1000:.4f}, NDCG@{k}: {k / 400:.4f}\n" for k in (5, 20, 100))
        return f"Epoch {epoch} loss {2 / epoch:.4f}\n" + "".join(cuts)

    text = printed(block)
    for key, last in {"test Recall@5": 0.037, "test Recall@20": 0.112, "test Recall@100": 0.512}.items():
        has(summary(text, {"score": f"{key}:max"}), {"score/last": last})


def test_the_scores_of_one_closing_report():
    text = printed(lambda epoch: f"Epoch {epoch} loss {2 / epoch:.4f}\n") + "BLEU-1 14.7800\nBLEU-4 1.0600\n"
    has(summary(text), {"score/last": 1.06})


def test_numbered_losses_are_rivals_and_not_one_curve():
    report = summary(printed(lambda epoch: f"Epoch {epoch}\nloss1: {2 / epoch:.4f}\nloss2: {9 / epoch:.4f}\n"))
    has(report, {"loss/last": None, "steps/count": 12})
    assert "loss1 or loss2" in " ".join(report.notes)


@pytest.mark.parametrize("ruined", [1, 2])
def test_a_nan_belongs_to_the_loss_that_printed_it(ruined):
    def block(epoch):
        values = {k: "nan" if k == ruined and epoch > 8 else f"{k * k / epoch:.4f}" for k in (1, 2)}
        return f"Epoch {epoch}\n" + "".join(f"loss{k}: {value}\n" for k, value in values.items())

    text = printed(block)
    assert load(text).fields["train_loss"]["key"] == f"loss{ruined}"
    assert finding(summary(text), "non-finite", severity="error").step == 9


def test_a_count_that_is_glued_to_a_letter_makes_no_series():
    text = printed(lambda epoch: "".join(f"S{k}00 loss={9 / (4 * epoch + k):.4f} lr=0.001\n" for k in range(1, 5)))
    has(summary(text), {"steps/count": 48, "loss/last": 0.1731})


def test_a_fold_in_a_key_makes_no_series():
    lines = (f"Epoch {epoch} model{fold}_loss {fold / epoch:.4f}\n" for fold in (1, 2, 3) for epoch in EPOCHS)
    report = summary("".join(lines))
    assert (len(report.trainings), report.metrics["loss/last"]) == (3, 0.25)


def test_a_numbered_label_before_the_loss_makes_no_series():
    text = "".join(f"step {step} shard{step % 5} loss: {9 / step if step < 90 else 700:.4f}\n" for step in range(1, 99))
    report = summary(text)
    has(report, {"steps/count": 98, "loss/last": 700})
    finding(report, "loss-spike", step=90)


def test_a_numbered_checkpoint_before_the_score_makes_no_series():
    text = "".join(f"Epoch {n} loss {2 / n:.4f}\nval ckpt{n} accuracy: {0.5 + n / 50:.2f}\n" for n in range(1, 7))
    has(summary(text), {"score/last": 0.62})
