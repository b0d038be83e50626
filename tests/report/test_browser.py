"""The report in Chromium, as its readers use it."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest

DESKTOP, PHONE, PAPER = (1280, 720), (360, 740), (700, 1000)
OVERFLOWING = """[...document.querySelectorAll("main *")].filter(e => e.checkVisibility() && (
    e.getBoundingClientRect().right > document.documentElement.clientWidth + 1 ||
    (e.matches("td, th, pre") && e.scrollWidth > e.clientWidth + 1))).map(e => e.outerHTML)"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        names = ("chromium", "google-chrome", playwright.chromium.executable_path)
        if not (program := next(filter(None, map(shutil.which, names)), None)):
            pytest.skip("no Chromium: install it, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(browser):
    contexts, problems = [], []

    def open_report(run, size=DESKTOP, **options):
        viewport = dict(zip(("width", "height"), size, strict=True))
        contexts.append(browser.new_context(viewport=viewport, offline=True, **options))
        page = contexts[-1].new_page()
        for event in ("pageerror", "console", "dialog", "requestfailed"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto((run / "report.html").absolute().as_uri())
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert problems == []


def download(page, sheet, folder):
    """Returns the sheet's own command, pointed at the file."""
    with page.expect_download() as started:
        page.click(f"#{sheet} .download")
    started.value.save_as(folder / (name := started.value.suggested_filename))
    words = shlex.split(page.text_content(f"#{sheet} code"))[1:]
    return [word.replace(name, str(folder / name)) for word in words], folder / name


def answer(page, typed):
    page.keyboard.type(typed)
    page.keyboard.press("Enter")


@pytest.mark.parametrize(
    ("size", "media"), [(DESKTOP, "screen"), (PHONE, "screen"), (PAPER, "print")]
)
def test_nothing_is_cut_off(open_report, unlabelled_run, finished_run, size, media):
    for run in (unlabelled_run, finished_run):
        page = open_report(run, size)
        page.emulate_media(media=media)
        if media == "screen":
            page.evaluate("document.querySelectorAll('details').forEach(e => e.open = true)")
        assert page.evaluate("document.querySelector('#every-class td').checkVisibility()")
        assert page.evaluate(OVERFLOWING) == []
        command = page.locator("#decision pre").first.bounding_box()
        assert command["y"] + command["height"] < size[1]


def test_it_reads_without_javascript_in_light_and_dark(open_report, unlabelled_run):
    pictures = set()
    for scheme in ("light", "dark"):
        page = open_report(unlabelled_run, java_script_enabled=False, color_scheme=scheme)
        pictures.add(page.screenshot())
        assert not page.locator(".start").first.is_visible()
        page.click("#sample summary")
        assert "webcam/" in page.inner_text("#sample figcaption")
    assert len(pictures) == 2


@pytest.mark.parametrize("size", [DESKTOP, PHONE])
def test_from_labelling_to_verify(open_report, unlabelled_run, tfuda_command, tmp_path, size):
    images = json.loads((unlabelled_run / "metrics.json").read_text())["spot_check"][:4]
    assert len(images) == 4
    page = open_report(unlabelled_run, size)
    page.click("#spot_check .start")
    assert page.locator("#asked").bounding_box()["width"] > 180
    assert page.locator("#options [aria-selected]").count() == 0
    page.keyboard.type("PE")
    assert page.locator("#options li:visible").all_inner_texts() == ["pen"]
    assert page.inner_text("#example-name") == "Training example of pen"
    page.keyboard.press("Enter")
    # That was a slip, so go back.
    page.keyboard.press("ArrowLeft")
    for image in images[:2]:
        answer(page, image["adapted"])
    page.reload()
    assert page.inner_text("#spot_check .progress").startswith("2 of")
    page.click("#spot_check .start")
    answer(page, images[2]["baseline"])
    answer(page, "none")
    page.keyboard.press("Escape")

    command, _ = download(page, "spot_check", tmp_path)
    status, output = tfuda_command(*command)
    assert status == 0, output
    assert "Of the 4 labelled, the adapted model is right on 2 and the baseline on 1." in output


def test_the_other_sheets_go_to_evaluate_and_train_with_names_as_text(
    open_report, unlabelled_run, awkward_class, tfuda_command, tmp_path
):
    page = open_report(unlabelled_run)
    page.click("#to_label .start")
    for _ in range(3):
        page.keyboard.press("ArrowDown")
        assert page.inner_text("#options [aria-selected]") == awkward_class
        page.keyboard.press("Enter")
    page.keyboard.press("Escape")

    command, file = download(page, "sample", tmp_path)
    with file.open(encoding="utf-8-sig", newline="") as table:
        assert {row["true_class"] for row in csv.DictReader(table)} == {"", f"'{awkward_class}"}
    assert "from 3 labels" in tfuda_command(*command)[1]

    command, _ = download(page, "to_label", tmp_path)
    assert "given 3 target images' labels" in tfuda_command(*command, "--steps=3")[1]
    # The next run's download keeps the labels that this one was given.
    page = open_report(Path("runs/my shop-taught"))
    page.click("#to_label .start")
    answer(page, "bike")
    page.keyboard.press("Escape")
    lines = download(page, "to_label", tmp_path)[1].read_text("utf-8").splitlines()[1:]
    assert sum(not line.endswith(',""') for line in lines) == 4
