"""The HTML report, in a real browser."""

import shutil

from playwright.sync_api import expect

from robot_rl import report, train
from tests.support.model_settings import get_small_model_settings
from tests.support.synthetic import SMALL_SETTINGS

MARKUP_NAME = "<img src=x onerror=document.title='run'>"


def test_report_groups_seeds_in_self_contained_file(page, point_run, tmp_path, cli, no_export):
    rce_run = shutil.copytree(point_run, tmp_path / MARKUP_NAME)
    with (rce_run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 50')  # a partial line, as in a run that is still training
    mbpo_runs = [tmp_path / "0", tmp_path / "1"]
    settings = SMALL_SETTINGS | get_small_model_settings("mbpo") | {"updates_per_step": 1}
    for seed, run in enumerate(mbpo_runs):
        train("mbpo", run, task="gym/Point-v0", steps=60, seed=seed, settings=settings)
    assert cli("report", rce_run, *mbpo_runs, "--out", tmp_path / "report.html", "--episodes", 5)[0] == 0

    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    run_table, settings_table = page.locator("table").all()
    for text in (MARKUP_NAME, "100%", "5 episodes", "0/policy.onnx"):
        expect(run_table).to_contain_text(text)
    expect(settings_table.locator("th")).to_have_text(
        ["", "1. rce on gym/Point-v0", "2. mbpo on gym/Point-v0"]
    )
    discount_cells = settings_table.locator("tr", has_text="update.discount").locator("td")
    expect(discount_cells).to_have_text(["update.discount", "0.98", "0.99"])
    expect(settings_table).not_to_contain_text("mix.batch_size")
    for title in ("Success rate with exploration", "critic_loss", "model_holdout_error"):
        assert page.get_by_alt_text(title).evaluate("(image) => image.naturalWidth") > 0
    expect(page.locator("video")).to_have_js_property("duration", 10)
    assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]
    assert report(rce_run, tmp_path / "single.html", episodes=0).stat().st_size < 500_000
