"""An agent's episodes, which grow longer as it learns."""

import pytest

from tests.support import alarms, finding, has, summary

EPISODES = 200


def episodes(form):
    """Each lasts 20 steps more than its number, or 50 if that is odd, at 5 ms a step, and earns 1 a step."""
    text, total = "", 0
    for episode in range(1, EPISODES + 1):
        length = 20 + episode + episode % 2 * 30
        total += length
        figures = {"time_s": length / 200, "elapsed_s": total / 200}
        text += form.format(episode=episode, length=length, total=total, **figures) + "\n"
    return text


@pytest.mark.parametrize("counter", ["Episode", "Game"])
def test_whole_scores_alone_are_a_training(counter):
    has(summary(episodes(counter + " {episode} Score {length}")), {"steps/last": 200, "score/last": 220})


def test_longer_episodes_are_no_slowdown_to_warn_of():
    report = summary(episodes("Episode {episode} | reward {length} | elapsed {elapsed_s:.2f}s"))
    finding(report, "slowdown", severity="note")


def test_a_time_that_follows_the_length_of_its_episode_is_no_one_steps():
    report = summary(episodes("timestep {total} | reward {length} | time {time_s:.3f}s"))
    has(report, {"latency/p50_ms": None})


def test_a_slowdown_of_epochs_that_are_called_ep_is_a_warning():
    rows = (
        f"ep {n} | val_score {n / 100} | elapsed {n if n < 50 else 3 * n - 100}.5s | loss {1 / n}\n"
        for n in range(1, 101)
    )
    assert "slowdown" in alarms(summary("".join(rows)))


def with_a_test(heading, reward):
    tested = "".join(f"Episode {n} reward {reward}.5\n" for n in range(1, 6))
    return episodes("Episode {episode} reward {length}.0") + heading + tested


def test_a_closing_test_is_no_training():
    report = summary(with_a_test("Testing the agent\n", 230))
    assert not report.trainings
    has(report, {"steps/last": 200, "score/last": 220})


@pytest.mark.parametrize(("heading", "reward"), [("", 230), ("Evaluating\n", 30)], ids=["no heading", "untrained"])
def test_last_episodes_that_may_be_another_training(heading, reward):
    assert len(summary(with_a_test(heading, reward)).trainings) == 2


@pytest.mark.parametrize(("counter", "is_told"), [("episode", False), ("step", True)])
def test_the_loss_of_an_agent_may_rise_beside_a_bare_score(counter, is_told):
    text = "".join(f"{counter} {n} score {n}.0 loss {0.1 + n / 50:.3f}\n" for n in range(1, 300))
    assert ("loss-climb" in alarms(summary(text))) == is_told
