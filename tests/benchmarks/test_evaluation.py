from tests.benchmarks import evaluation


def test_faults_are_found_and_healthy_runs_left_alone(tmp_path):
    missed, false_alarms = evaluation.detection(tmp_path)
    assert len(missed) <= 0.05 * evaluation.RUNS_OF_EACH_KIND
    assert len(false_alarms) <= 0.02 * evaluation.RUNS_OF_EACH_KIND


def test_compare_is_calibrated_for_correlated_steps(tmp_path):
    assert evaluation.calibration(tmp_path, slowdown=1)["regressed"] <= 0.01 * evaluation.PAIRS
    assert evaluation.calibration(tmp_path, slowdown=1.15)["regressed"] >= 0.95 * evaluation.PAIRS
