"""robot-rl eval."""

import json
from statistics import NormalDist

import av
import numpy as np
import pytest

from robot_rl import evaluate
from robot_rl.control.evaluation_result import compute_wilson_interval
from tests.support.synthetic import PointEnv


def test_json_option_prints_one_object(cli, point_run):
    policy_path = point_run / "policy.onnx"
    status, stdout, _ = cli("eval", policy_path, "--task", "gym/Point-v0", "--episodes", 20, "--json")
    assert status == 0
    result = json.loads(stdout)
    assert result["episodes"] == 20
    assert result["interval"][0] < result["success_rate"] <= result["interval"][1] <= 1
    assert result["mean_return"] < 0


@pytest.mark.parametrize("filename", ["odd size.mp4", "clip.GIF"])
def test_video_records_custom_environment(point_run, tmp_path, filename):
    evaluate(point_run / "policy.onnx", PointEnv("rgb_array"), episodes=2, video=tmp_path / filename)
    with av.open(str(tmp_path / filename)) as video:
        assert len(list(video.decode(video=0))) == 40


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (1, 10), (45, 50), (100, 100)])
def test_wilson_interval_inverts_score_test(successes, trials):
    for bound in compute_wilson_interval(successes, trials):
        critical_deviation = NormalDist().inv_cdf(0.975) * np.sqrt(bound * (1 - bound) / trials)
        assert abs(successes / trials - bound) == pytest.approx(critical_deviation)
