"""Every job option reaches the job, by each way of giving it, and is kept when it is run again."""

import html
import os
from urllib.parse import urlsplit

import pytest

from cartwheel.client.request.keywords import ResumeKeywords, SubmitKeywords
from cartwheel.model.job.options import OPTIONS, JobOptions
from tests.support.commands import invoke
from tests.support.jobs import WORDCOUNT

# For each option, a value that is not its default
EXAMPLES = {
    "name": "example",
    "maps": 1,
    "reducers": 1,
    "max_tasks": 2,
    "memory": 3 << 20,
    "encoding": "cp1252",
    "format": "jsonl.gz",
    "partition_by": ("key",),
    "part_rows": 5,
    "limit": 6,
    "reuse": True,
    "reuse_dir": "memory://kept",
    "skip_bad": 4,
    "task_timeout": 50.0,
}
RESUMABLE = {name for name, spec in OPTIONS.items() if spec.resume_may_change}


def flag(name, value):
    name = f"--{name.replace('_', '-')}"
    value = ",".join(value) if isinstance(value, tuple) else value
    return name if value is True else f"{name}={value}"


@pytest.fixture
def options_of(consul):
    """`options_of(job)` waits for the job, and returns the options that its master stored."""

    def options_of(job):
        consul.wait(job)
        with consul._chosen_cluster().master() as master:
            return vars(master.view(job).history.request.options)

    return options_of


def job_on(page):
    return urlsplit(page.url).path.removeprefix("/jobs/")


def test_each_option_has_an_example_that_is_not_its_default():
    assert EXAMPLES.keys() == OPTIONS.keys()
    assert not EXAMPLES.items() & vars(JobOptions()).items()


def test_the_typed_keywords_name_each_option():
    assert SubmitKeywords.__annotations__.keys() >= OPTIONS.keys()
    assert ResumeKeywords.__annotations__.keys() & OPTIONS.keys() == RESUMABLE


def test_resume_has_a_flag_for_just_the_options_that_it_may_change():
    words = invoke("resume", "--help").stdout.split()
    assert {name for name in OPTIONS if flag(name, True) in words} == RESUMABLE


def test_each_flag_reaches_the_job(shared_cluster, options_of, write):
    flags = [flag(name, value) for name, value in EXAMPLES.items()]
    cluster = f"--cluster={shared_cluster.url}"
    done = invoke("run", WORDCOUNT, write("text", "a"), "-oout", "--detach", cluster, *flags)
    assert options_of(done.stdout.strip()) == EXAMPLES


def test_each_keyword_reaches_the_job_its_page_and_run_again(site, consul, options_of, write):
    job = consul.submit(WORDCOUNT, write("text", "a"), output="out", **EXAMPLES).job_id
    assert options_of(job) == EXAMPLES

    page = html.unescape(site.get(f"/jobs/{job}").text)
    assert "<title>example: " in page
    assert "<dt>Format</dt><dd>jsonl.gz</dd>" in page
    assert "<dt>Partitioned by</dt><dd>key</dd>" in page
    assert "<dt>Memory</dt><dd>3 MiB</dd>" in page
    for name in OPTIONS.keys() - {"name", "format"}:
        assert f"<dt>{OPTIONS[name].label}</dt>" in page

    assert options_of(job_on(site.post(f"/jobs/{job}/again"))) == EXAMPLES


def test_each_field_of_the_form_reaches_the_job(site, options_of, write):
    fields = {name: EXAMPLES[name] for name, spec in OPTIONS.items() if spec.form}
    form = site.get("/launch/kinds").text
    for name in fields:
        assert f'name="{name}"' in form
    required = {"option:times": "1", "input:": os.path.abspath(write("text", "a"))}
    job = job_on(site.post("/launch/kinds", required | fields))
    assert options_of(job).items() >= fields.items()
