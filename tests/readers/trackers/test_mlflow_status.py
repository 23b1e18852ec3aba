import time

import pytest

from tests.support import load, write


@pytest.mark.parametrize(("silent_s", "status"), [(60, "running"), (86_400, None)])
def test_a_run_that_fell_silent_is_not_called_running(silent_s, status):
    last_ms = 1000 * int(time.time() - silent_s)
    folder = write("run_id: abc\nstatus: 1\n", "mlruns/0/abc/meta.yaml").parent
    write(
        "".join(f"{last_ms - 1000 * (9 - step)} {3 - step / 9} {step}\n" for step in range(10)), folder / "metrics/loss"
    )
    run = load(folder)
    assert run.status == status and any("logged nothing" in note for note in run.notes) == (status is None)
