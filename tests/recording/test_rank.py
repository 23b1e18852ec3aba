from runlog import StepLogger


def test_open_mpis_rank_comes_before_the_batch_scripts(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "5")
    with StepLogger("log{rank}.jsonl") as logger:
        assert str(logger.path) == "log5.jsonl"
