"""What a job's page says of its progress, its stages, their skew and its bad records."""

import html
import json
import re
from pathlib import Path

import pytest

import cartwheel
from tests.support.commands import invoke
from tests.support.processes import wait_for

NUMBERS = "".join(f"{number}\n" for number in range(2000))


def text_of(site, path):
    markup = site.get(path).text
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def once_it_says(site, job, words):
    return wait_for(lambda: words in (text := text_of(site, f"/jobs/{job}")) and text)


def cancelled(site, job):
    site.post(f"/jobs/{job}/cancel")
    return once_it_says(site, job, "it was cancelled")


def bad_lines(site, job):
    lines = site.get(f"/jobs/{job}/rejects").text.splitlines()
    return [json.loads(line)["line"] for line in lines]


SKEWED = """
import ctypes, os
from gates import hold

def Map(source, line):
    yield os.environ["KEY"] if int(line) % 10 < 7 else f"z{int(line) % 50}", 1

def Reduce(key, values):
    if key == os.environ["KEY"]:
        HOT
    return 1
"""


@pytest.mark.parametrize(
    ("hot", "percent"),
    [
        pytest.param("[hold() for n, _ in enumerate(values) if n == 399]", 50, id="iterating"),
        pytest.param("list(values), hold()", 30, id="after list"),
        pytest.param("ctypes.PyDLL(None).pause()", 30, id="holding the GIL"),
    ],
)
def test_a_hot_key_is_named_while_it_runs_and_after_a_cancel(
    site, consul, write, gates, request, hot, percent
):
    plugin = write("job.py", SKEWED.replace("HOT", hot))
    settings = {"env": {"KEY": "hunter-two"}, "reducers": 4, "output": "out", "detach": True}
    job = consul.submit(plugin, write("numbers", NUMBERS), **settings).job_id
    request.addfinalizer(lambda: site.post(f"/jobs/{job}/cancel"))  # no gate ends a pause
    once_it_says(site, job, f"reduce running at {percent}%")
    live = once_it_says(site, job, "× the median")  # noqa: RUF001
    assert "Slowest task 0: running for" in live
    assert "100%" not in live
    assert f"{50 + percent // 2}%" in text_of(site, f"/?q={job}")
    stored = cancelled(site, job)
    assert f"reduce stopped at {percent}%" in stored
    assert "Slowest task 0: stopped after" in stored
    for text in (live, stored):
        assert "Hot keys '***' has 70% of the values Slowest" in text
        assert "hunter" not in text


def test_start_up_is_not_counted_as_a_tasks_time(site, consul, write):
    source = """
        import functools, time

        @functools.cache
        def model():
            time.sleep(2)

        def Map(source, line):
            yield line, model()

        Reduce = None
    """
    job = consul.submit(write("job.py", source), write("numbers", NUMBERS), maps=8).job_id
    text = text_of(site, f"/jobs/{job}")
    assert "Tasks of map" in text
    assert "the median" not in text


PARSING = """
from gates import hold

def Map(source, line):
    if line == "wait":
        hold()
    if line == "exit":
        raise SystemExit
    yield int(line), 1

Reduce = None
"""


def lines_with(bad):
    return "".join(f"{bad.get(number, number)}\n" for number in range(1, 401))


def test_too_many_bad_records_between_tasks_are_listed_and_a_resume_can_allow_them(
    site, consul, shared_cluster, write, gates
):
    numbers = write("numbers", lines_with({5: "x", 395: "y"}))
    with pytest.raises(cartwheel.JobFailed, match="One is in numbers, line 5:") as caught:
        consul.submit(write("job.py", PARSING), numbers, maps=4, skip_bad=1, output="out")
    job = caught.value.summary.job_id
    assert caught.value.summary.rejects
    assert "2 found so far, 1 allowed" in text_of(site, f"/jobs/{job}")
    assert bad_lines(site, job) == [5, 395]
    assert "no failed task" in invoke("replay", job, f"--cluster={shared_cluster.url}").stderr
    assert consul.resume(job, skip_bad=2).rejected == 2


def test_too_many_bad_records_in_one_task_are_listed_and_a_replay_shows_the_last(
    site, shared_cluster, write, gates
):
    # The first task never ends, so the master cannot number the lines of the last.
    write("numbers", lines_with({1: "wait", 390: "x", 395: "y", 399: "z"}))
    cluster = f"--cluster={shared_cluster.url}"
    run = invoke("run", write("job.py", PARSING), "numbers", "--maps=2", "--skip-bad=1", cluster)
    assert "at numbers, line 395: 'y'" in run.stderr
    assert "(2 bad so far)" in run.stderr
    job = re.search(r"Job (\S+) failed", run.stderr)[1]
    assert "numbers, line 390 ValueError" in text_of(site, f"/jobs/{job}")
    assert bad_lines(site, job) == [390, 395]
    assert "at numbers, line 395: 'y'" in invoke("replay", job, cluster).stderr


def test_bad_records_show_while_their_task_runs_and_until_they_are_mended(
    site, consul, write, gates
):
    numbers = write("numbers", lines_with({3: "x", 4: "wait"}))
    settings = {"maps": 1, "skip_bad": 5, "output": "out", "detach": True}
    job = consul.submit(write("job.py", PARSING), numbers, **settings).job_id
    once_it_says(site, job, "numbers, line 3 ValueError")
    assert bad_lines(site, job) == [3]
    assert "numbers, line 3 ValueError" in cancelled(site, job)
    assert bad_lines(site, job) == [3]
    gates.open()
    consul.resume(job, write("job.py", PARSING.replace("int(line)", "line")))
    assert "line 3" not in once_it_says(site, job, "succeeded")
    assert not site.get(f"/jobs/{job}/rejects").ok


def test_bad_records_are_kept_after_another_failure(site, consul, write, gates):
    numbers = write("numbers", lines_with({3: "x", 4: "exit"}))
    with pytest.raises(cartwheel.JobFailed, match="SystemExit") as caught:
        consul.submit(write("job.py", PARSING), numbers, maps=1, skip_bad=5)
    assert bad_lines(site, caught.value.summary.job_id) == [3]


def test_records_that_cannot_be_read_are_counted_on_inline_when_they_are_too_many(inline, write):
    plugin = cartwheel.Plugin(lambda source, line: [(line, 1)], None)
    with pytest.raises(cartwheel.JobFailed, match="line 3") as caught:
        inline.submit(plugin, write("text", b"a\n\xff\n\xff\n\xff\n"), maps=1, skip_bad=1)
    assert caught.value.summary.rejected == 2


def test_lines_too_far_in_for_a_task_to_count_are_numbered_by_the_master(
    inline, write, monkeypatch
):
    monkeypatch.setattr("cartwheel.engine.readers.base._QUICKLY_RECOUNTED_BYTES", 0)
    plugin = cartwheel.Plugin(lambda source, line: [(int(line), 1)], None)
    numbers = write("numbers", lines_with({205: "x", 395: "y"}))
    summary = inline.submit(plugin, numbers, maps=4, skip_bad=2)
    lines = Path(summary.rejects).read_text().splitlines()
    assert [json.loads(line)["line"] for line in lines] == [205, 395]


NAMES = ["東京" * 30, "W" * 60]
NAMED = f"""
from cartwheel import Sum, step

@step(name={NAMES[0]!r}, memory="300M")
def first(source, line):
    yield int(line) % 7, 1

@step(name={NAMES[1]!r})
def second(key, values):
    return len(values)

def Flow(numbers):
    return numbers.read().map(first).reduce(second)
"""


@pytest.mark.browser
def test_long_names_and_the_notes_on_stages_fit_a_phone(page, site, consul, write):
    plugin, numbers = write("job.py", NAMED), write("numbers", NUMBERS + "x" * 300)
    jobs = [consul.submit(plugin, numbers, maps=2, reuse=True, skip_bad=1) for _ in range(2)]
    assert "Not reused: " in text_of(site, f"/jobs/{jobs[0].job_id}")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site.url}/jobs/{jobs[1].job_id}")
    assert page.locator(".node strong").all_inner_texts() == NAMES
    notes = page.locator(".notes").first.inner_text()
    assert "Each task reserves 1 CPU, 300 MiB of memory" in notes
    assert "2 of 2 tasks reused" in notes
    fitting = page.locator("html, .node, .scroll:has(.stage-figures, .rejects)")
    assert fitting.evaluate_all("all => all.map(e => e.scrollWidth - e.clientWidth)") == [0] * 5
    boxes = page.locator(".node")
    assert boxes.evaluate_all("all => all.map(e => e.scrollHeight - e.clientHeight)") == [0, 0]
