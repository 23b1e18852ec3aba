"""A tracker's series that count different things."""

import pytest

from tests.formats import event, event_file
from tests.printed import loss_at
from tests.support import has, summary, write


@pytest.mark.parametrize(("count", "best_step"), [(lambda step: step // 20, 60), (lambda step: step - 1, 59)])
def test_a_validation_by_epoch_is_moved_to_its_step(count, best_step):
    events = []
    for step in range(1, 101):
        events.append(event("Loss/train", step, loss_at(step), 1.7e9 + step))
        if step % 20 == 0:
            events.append(event("Loss/val", count(step), 2 + abs(step - 60) / 100, 1.7e9 + step + 0.5))
    has(summary(write(event_file(*events), "run/events.out.tfevents.1")), {"loss/val_best_step": best_step})
