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
        figures = {"loss": 0.5 + episode / 7, "time_s": length / 200, "elapsed_s": total / 200}
        text += form.format(episode=episode, length=length, total=total, **figures) + "\n"
    return text


@pytest.mark.parametrize("counter", ["Episode", "Game"])
def test_whole_scores_alone_are_a_training(counter):
    has(summary(episodes(counter + " {episode} Score {length}")), {"steps/last": 200, "score/last": 220})


def test_longer_episodes_are_no_slowdown_to_warn_of():
    report = summary(episodes("Episode {episode} | reward {length} | elapsed {elapsed_s:.2f}s"))
    finding(report, "slowdown", severity="note")


def test_an_agents_loss_may_grow_with_its_score():
    assert not alarms(summary(episodes("Episode {episode} | score {length} | loss {loss:.4f}")))


def test_episodes_without_a_reward_are_judged_by_their_loss():
    assert "loss-climb" in alarms(summary(episodes("Episode {episode} | loss {loss:.4f}")))


@pytest.mark.parametrize("more", ["", " loss {loss:.4f}"])
def test_a_few_episodes_below_a_closing_tests_heading_are_no_training(more):
    tested = "Testing...\n" + "".join(f"Episode {n} reward: 500.0\n" for n in (1, 2, 3))
    report = summary(episodes("Episode {episode} reward: {length}.0" + more) + tested)
    has(report, {"steps/last": 200, "steps/resumes": 0})
    assert not report.trainings


def test_a_time_that_follows_the_length_of_its_episode_is_of_all_its_steps():
    report = summary(episodes("timestep {total} | reward {length} | time {time_s:.3f}s"))
    has(report, {"latency/p50_ms": 5}, rel=0.01)
