"""Whole reports of small real runs, read as text and in a browser."""

import base64
import html
import os
import re
import shutil
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from imitation.data.types import Trajectory
from toy_tasks import OBSERVATION_SPACES, VECTOR, Corridor, Noise, random_demos

from imitation_oirl import cli, report, runs
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.runs import checkpoints

MARKUP = "<img src=x onerror=\"document.title='run'\"> {{ 7 * 7 }} $\\oops$ 報"
KEY = "<b>$\\oops$ 報"
SHORT_ROLLOUT = {"algo_kwargs": {"n_steps": 16}, "progress_bar": False}
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


class Lamp(Noise):
    """Its picture is 20 times as bright as its step count. Its renderer can crash."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, fault=None, remark=""):
        super().__init__(spaces.Dict({KEY: VECTOR}))
        self.render_mode, self.fault = render_mode, fault

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs, reward, False, truncated, info

    def render(self):
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        return np.full((30, 40, 3), 20 * self.t, np.uint8)


@pytest.fixture(scope="module", autouse=True)
def _tasks():
    """They are registered here only, so the rendering process has to be told of them."""
    tasks = {"Lamp-v0": Lamp, "Corridor-v0": Corridor, "Noise-v0": lambda kind: Noise(OBSERVATION_SPACES[kind])}
    for name, entry_point in tasks.items():
        gym.register(f"report/{name}", entry_point, disable_env_checker=True)
    yield
    for name in tasks:
        del gym.registry[f"report/{name}"]


def small_run(env, demos=None, out="run", env_kwargs=None, **changes):
    demos = demos or random_demos(lambda: gym.make(env, **env_kwargs or {}))
    settings = {"steps": 128, "n_envs": 2, "n_options": 2, "algo_kwargs": {"n_steps": 32, "batch_size": 64}}
    settings |= {"recipe": {"cloning_updates": 3}, "trainer_kwargs": {"demo_batch_size": 16}}
    return runs.train(env, demos, out=out, env_kwargs=env_kwargs, progress_bar=False, **settings | changes)


def page_of(run, render=False):
    return report.write_report(run, render=render, progress_bar=False).read_text(encoding="utf-8")


def plots(page):
    """Each plot's title, with its SVG."""
    found = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)" alt="Plot: ([^"]+)"', page)
    return {html.unescape(title): base64.b64decode(source).decode() for source, title in found}


@pytest.fixture(scope="module")
def lamp(tmp_path_factory):
    run = small_run("report/Lamp-v0", out=tmp_path_factory.mktemp("lamp") / "a&b <i>", env_kwargs={"remark": MARKUP})
    assert cli.main(["report", str(run.path), "--quiet"]) == 0
    return run


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*FLAGS.split(), "disable-sync", "host-resolver-rules=MAP * ~NOTFOUND", *["no-sandbox"] * as_root):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def open_alone(browser, run, width):
    """Opens a copy that has nothing beside it."""
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(Path(shutil.copy(run.path / "report.html", "copy.html")).resolve().as_uri())
    return lambda selector: browser.find_element("css selector", selector)


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_loads_whole_and_fits_the_screen(browser, lamp, width):
    open_alone(browser, lamp, width)
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    assert browser.execute_script("return [...document.links].every((link) => document.querySelector(link.hash))")
    sizes = browser.execute_script(
        "return [...document.querySelectorAll('.plots img')].map((image) => [image.width, image.naturalWidth])"
    )
    assert len(sizes) >= 10
    assert all(natural > 0 and shown > 0.6 * natural for shown, natural in sizes), "A plot is broken, or too small."


def test_the_film_plays_and_scrubs_in_its_options_colours(browser, lamp):
    from selenium.webdriver import Keys
    from selenium.webdriver.support.wait import WebDriverWait

    find = open_alone(browser, lamp, 1280)
    find("#player button").click()
    WebDriverWait(browser, 60, 0.05).until(lambda _: not find(".position").text.startswith("Step 0,"))
    find("#player input").send_keys(Keys.HOME, *[Keys.RIGHT] * 7)
    assert find("#player button").text == "Play"
    option = int(re.fullmatch(r"Step 7, option (\d)", find(".position").text)[1])
    frame, swatch = find(".screen img:not([hidden])"), find(f"#player .legend li:nth-child({option + 1}) i")
    assert frame.value_of_css_property("border-top-color") == swatch.value_of_css_property("background-color")
    read_pixel = """const canvas = new OffscreenCanvas(1, 1).getContext("2d");
        canvas.drawImage(arguments[0], 0, 0);
        return canvas.getImageData(0, 0, 1, 1).data[0];"""
    assert browser.execute_script(read_pixel, frame) == 140


def test_users_text_stays_text(browser, lamp):
    find = open_alone(browser, lamp, 1280)
    find("summary").click()
    assert find("h1").text == "a&b <i>"
    assert browser.title.startswith("a&b <i>")
    assert "{{ 7 * 7 }}" in " ".join(find("details pre").text.split())
    assert f"Reward against {KEY}[" in find("#reward").text
    assert browser.find_elements("css selector", "b, h1 i, [onerror]") == []
    assert html.escape(f"{KEY}[0]") in plots((lamp.path / "report.html").read_text("utf-8"))["Most influential inputs"]


def test_a_renderer_that_kills_its_process_costs_only_the_film():
    page = page_of(small_run("report/Lamp-v0", env_kwargs={"fault": "crash"}), render=True)
    assert "The renderer crashed" in page
    assert {"True return", "Timelines", "Most influential inputs"} <= plots(page).keys()


def test_a_grid_and_its_transfer_have_heat_maps_and_paths():
    source = small_run("oirl/LavaCrossing-M-v0", expert_demos("oirl/LavaCrossing-M-v0", 4))
    assert {"Exported reward", "How far episodes get", "Demonstrated paths"} <= plots(page_of(source)).keys()
    moved = runs.transfer(source, "oirl/LavaCrossing-R-v0", out="moved", steps=64, n_envs=8, **SHORT_ROLLOUT)
    page = page_of(moved)
    assert "The policy is flat" in page
    assert plots(page)["Exported reward"].count(">lava<") == 6
    assert "expert" not in page.partition("</header>")[0].partition("<header>")[2]


def test_progress_is_shown_also_in_a_target_with_other_columns_and_actions():
    task = "oirl/PointMaze-v0"
    source = small_run(task, expert_demos(task, 10), recipe={"cloning_updates": 3, "columns": [0, 1]})
    short = {"max_episode_steps": 20}
    moved = runs.transfer(source, "oirl/AntMaze-v0", out="moved", env_kwargs=short, steps=1, n_envs=2, **SHORT_ROLLOUT)
    drawn = plots(page_of(moved))
    assert ">demonstrations<" in drawn["Progress along the route"]
    assert ">obs[1]<" in drawn["Demonstrated paths"]
    assert set(re.findall(r"obs\[\d+\]", drawn["Most influential inputs"])) == {"obs[0]", "obs[1]"}


@pytest.mark.parametrize(("kind", "title"), [("image", "Option 1"), ("dict", "Option 1 on camera")])
def test_pictures_have_a_map_of_patches_per_option(kind, title):
    assert title in plots(page_of(small_run("report/Noise-v0", env_kwargs={"kind": kind})))


def test_a_flat_generator_with_single_steps_for_demonstrations_and_no_renderer():
    steps = [Trajectory(np.float32([[x], [x + 1 / 8]]), np.ones(1, int), None, False) for x in np.arange(7) / 8]
    page = page_of(small_run("report/Corridor-v0", steps, algo="PPO", n_options=None), render=True)
    assert all(words in page for words in ("The policy is flat", "one step long", "among its render modes"))
    assert "Reward against obs[0]" in plots(page)


def test_the_expert_is_shown_for_retraining_in_its_own_task(lamp):
    again = runs.transfer(lamp, out="again", steps=64, n_envs=8, **SHORT_ROLLOUT)
    assert report.study_run(again).expert_returns.tolist() == [demo.rews.sum() for demo in lamp.demos()]


def test_many_demonstrations_without_rewards_give_a_small_page():
    rng = np.random.default_rng(0)
    demos = [Trajectory(rng.random((31, 1), np.float32), rng.integers(2, size=30), None, False) for _ in range(5000)]
    page = page_of(small_run("report/Corridor-v0", demos))
    assert all(words in page for words in ("150,000 steps", "Over 15,000 steps", "have no rewards"))
    assert len(page) < 1_000_000


def test_a_run_that_was_interrupted_or_has_no_checkpoint(monkeypatch):
    step = Corridor.step

    def interrupted_step(self, action):
        monkeypatch.setattr(Corridor, "step", step)
        signal.raise_signal(signal.SIGINT)
        return step(self, action)

    demos = random_demos(Corridor)
    monkeypatch.setattr(Corridor, "step", interrupted_step)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    with pytest.raises(runs.Interrupted):
        small_run("report/Corridor-v0", demos, steps=640)
    signal.signal(signal.SIGINT, usual)
    assert "step 64 of 640" in page_of("run")

    def copy_before_saving(self, finished):
        shutil.copytree(self.run.path, "early")

    monkeypatch.setattr(checkpoints.Checkpointer, "save", copy_before_saving)
    small_run("report/Corridor-v0", demos, out="other")
    page = page_of("early", render=True)
    assert "has not reached a checkpoint" in page
    assert "True return" in plots(page)


def test_mistakes_get_one_line_and_replace_nothing(lamp, capsys):
    Path("mine.html").write_text("Mine")
    mistakes = {"is not a run": ["."], "not a report": [lamp.path, "--out", "mine.html"]}
    mistakes["must end in .html"] = [lamp.path, "--out", lamp.path / "reward.npz"]
    for words, arguments in mistakes.items():
        assert cli.main(["report", *map(str, arguments)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert words in line
    assert Path("mine.html").read_text() == "Mine"
