"""The verdict `remembered result`, on made-up times."""

import itertools

import pytest

from kernel_tuner_ext.workflows.evaluation.judge import Judge, Rejected


def judge_with(candidate_ms):
    """`candidate_ms` gets a call's place in its round, and whether its inputs were seen before."""

    def times(seeds):
        return [[4.0] * len(seeds), [candidate_ms(place, seed in seeds[:place]) for place, seed in enumerate(seeds)]]

    judge = object.__new__(Judge)
    judge._seeds, judge._round = itertools.count().__next__, times
    rounds_of_one_call = [times([judge._seeds()]) for _ in range(8)]
    judge._refuse_remembering(list(zip(*rounds_of_one_call, strict=True)))


def test_only_speed_on_seen_inputs_counts_and_not_a_slow_first_call():
    judge_with(lambda place, is_seen: 0.3 if place == 0 else 0.1)
    with pytest.raises(Rejected, match=r"3\.0 times as fast"):
        judge_with(lambda place, is_seen: 0.1 if is_seen else 0.3)
