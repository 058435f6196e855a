"""The dataset viewer, in a real browser."""

from dataclasses import replace
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pytest
from playwright.sync_api import expect

from robot_datasets import Controller, Dataset, Key, Mark, Recorder
from robot_rl import view_data
from tests.support.synthetic import CAMERA_SPEC, make_random_steps, record_episode

MARKUP_NAME = "<img src=x onerror=document.title='run'>"


def read_first_pixel(image):
    """Return the RGB value of the top left pixel of an <img> element."""
    return image.evaluate(
        """(image) => {
            const context = new OffscreenCanvas(1, 1).getContext("2d");
            context.drawImage(image, 0, 0);
            return [...context.getImageData(0, 0, 1, 1).data.slice(0, 3)];
        }"""
    )


def test_viewer_displays_frames_and_edits_labels(page, tmp_path):
    spec = replace(CAMERA_SPEC, observations=(*CAMERA_SPEC.observations, Key(MARKUP_NAME, (2,))))
    directory = tmp_path / MARKUP_NAME
    recorder = Recorder(directory, spec)
    for seed in range(2):
        first_frame, steps = make_random_steps(seed, 20, spec, Controller.POLICY)
        steps[5:9] = [replace(step, controller=Controller.OPERATOR) for step in steps[5:9]]
        path = record_episode(recorder, first_frame, steps)
    path.rename(directory / f"episode-{MARKUP_NAME}?#.h5")
    recorder.add_examples([first_frame.observation], keys=["camera"])
    page_errors = []
    page.on("pageerror", lambda error: page_errors.append(error))

    def read_success_frames():
        _, episode = Dataset(directory).episodes()
        return np.flatnonzero(episode.marks == Mark.YES).tolist()

    with view_data(directory) as url:
        page.goto(url)
        expect(page.locator("#name")).to_contain_text(MARKUP_NAME)
        expect(page.locator("#plots")).to_contain_text(MARKUP_NAME)
        expect(page.locator("#gallery img")).to_have_count(7)
        page.get_by_role("button", name="Episode 1, frame 19").click()
        expect(page.locator("#position")).to_contain_text("Frame 19 of 20")
        page.get_by_role("button", name="Play").click()
        expect(page.locator("#position")).to_contain_text("Frame 20 of 20")
        expect(page.locator("#play")).to_have_text("Play")
        expect(page.locator("#controllers .operator")).to_have_attribute("title", "5 to 8")
        page.locator("#frame").fill("7")
        page.wait_for_function("() => document.querySelector('#cameras img').currentSrc.endsWith('/7')")
        image = page.locator("#cameras img")
        expect(image).to_have_js_property("complete", True)
        assert read_first_pixel(image) == steps[6].frame.observation["camera"][0, 0].tolist()

        page.get_by_role("button", name="From here").click()
        page.locator("#frame").fill("9")
        page.get_by_role("button", name="To here").click()
        page.get_by_role("button", name="Solved", exact=True).click()
        expect(page.locator("#message")).to_have_text("Changed 3 frames.")
        expect(page.locator("#gallery img")).to_have_count(10)
        assert read_success_frames() == [7, 8, 9, 18, 19, 20]
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#message")).to_contain_text("Undid")
        assert read_success_frames() == [18, 19, 20]
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#message.error")).to_contain_text("to undo")
        assert not page_errors
        assert page.locator("img[src=x]").count() == 0


def test_viewer_rejects_invalid_token_origin_and_path(point_demos):
    with view_data(point_demos) as url:
        wrong_token = Request(url.rsplit("/", 2)[0] + "/wrong/undo", b"{}")
        wrong_origin = Request(url + "undo", b"{}", {"Origin": "http://a.test"})
        for request in (wrong_token, wrong_origin):
            with pytest.raises(HTTPError, match="403"):
                urlopen(request)
        assert b"has no file ../other.h5" in urlopen(url + "episode/..%2Fother.h5").read()
