"""robot-rl demo."""

import av
import numpy as np
from PIL import Image

from robot_datasets import Dataset


def test_demo_writes_outputs_to_unused_directory(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("robot_rl.training.config.chunk_rules.MAX_CLONING_STEPS", 500)
    (tmp_path / "runs/demo").mkdir(parents=True)
    status, stdout, _ = cli("demo", "--steps", 400)
    output_directory = tmp_path / "runs/demo-2"
    assert status == 0
    assert "100 episodes" in stdout
    assert Dataset(output_directory / "dataset").info().episodes == 20
    assert (output_directory / "run/policy.onnx").exists()
    assert np.asarray(Image.open(output_directory / "curve.png")).std() > 5
    with av.open(str(output_directory / "video.mp4")) as video:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in video.decode(video=0)]
    assert len(frames) == 500
    assert np.abs(frames[0] - frames[20]).mean() > 1
