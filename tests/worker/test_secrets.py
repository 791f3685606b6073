"""No part of an `--env` value shows, wherever a job's words end up."""

import json
import random
import string
import traceback
from pathlib import Path

import pytest

import cartwheel
from tests.support.package_index import reporting, said

LONG = "".join(random.Random(0).choices(string.ascii_letters + string.digits, k=164))
SHORT = "Zä9qX7w"
ENV = {"LONG": LONG, "SHORT": SHORT}


def parts_in(text):
    parts = (LONG[at : at + 6] for at in range(len(LONG) - 5))
    return [part for part in (*parts, "Zä", "9qX", "X7w") if part in text]


def test_a_key_that_is_hot_is_hidden(inline, write):
    source = """
        import os

        def Map(source, line):
            return [((os.environ["LONG"], os.environ["SHORT"].encode()), 1)] * 1000

        def Reduce(key, values):
            return len(values)
        """
    summary = inline.submit(write("job.py", source), write("text", "x"), env=ENV)
    assert summary.stats["stages"][1]["hot_keys"][0]["key"] == "('***', b'***')"
    assert list(summary.results()) == [((LONG, SHORT.encode()), 1000)]


def test_a_value_in_the_name_of_a_step_is_hidden(local, write):
    source = """
        import os
        import cartwheel

        @cartwheel.step(name="ask " + os.environ["SHORT"])
        def Map(source, line):
            yield line, 1

        def Reduce(key, values):
            return sum(values)
        """
    summary = local.submit(write("job.py", source), write("text", "x"), env=ENV)
    assert summary.stats["stages"][0]["name"] == "ask ***"


@pytest.mark.parametrize("before", range(51, 58))
def test_a_value_across_the_cut_of_a_long_line_is_hidden(inline, write, before):
    text = write("text", "." * before + SHORT + "." * 100)
    with pytest.raises(ZeroDivisionError) as caught:
        inline.submit(write("job.py", reporting("1 / 0")), text, env=ENV)
    assert "Z" not in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("expression", "kind"),
    [
        ("int(os.environ['LONG'] * 2)", ValueError),
        ("{}[os.environ['SHORT'].encode(), 1]", KeyError),
        ("open(os.environ['LONG'])", cartwheel.JobFailed),  # which has more than its arguments
    ],
)
def test_inline_hides_values_in_what_it_raises_and_prints(inline, write, capsys, expression, kind):
    printing = "print(os.environ['LONG']), print(json.dumps(os.environ['SHORT']), file=sys.stderr)"
    plugin = write("job.py", reporting(f"{printing}, {expression}", "json", "os", "sys"))
    with pytest.raises(kind, match=r"\*\*\*") as caught:
        said(inline, plugin, env=ENV)
    printed = capsys.readouterr()
    assert printed.out == "***\n"
    assert not parts_in(printed.err + "".join(traceback.format_exception(caught.value)))


def test_counters_that_are_named_after_values_stay_apart(inline, write):
    names = ["english", "german", "german", "*** (SOURCE)", "http://a/b?c=1", "http://a/b?c=2"]
    plugin = write("job.py", reporting(f"list(map(cartwheel.count, {names}))", "cartwheel"))
    env = {"SOURCE": "english", "TARGET": "german"}
    assert inline.submit(plugin, write("text", "x"), env=env).counters == {
        "*** (SOURCE)": 1,
        "*** (SOURCE) #2": 1,
        "*** (TARGET)": 2,
        "http://a/b?***": 1,
        "http://a/b?*** #2": 1,
    }


def test_a_dead_process_leaves_no_part_in_the_error_or_the_store(local, write, home):
    source = """
        import cartwheel, json, os

        def Map(source, line):
            cartwheel.count(os.environ["LONG"])
            yield os.environ["LONG"], 1

        def Reduce(key, values):
            print(key * 100, json.dumps(os.environ["SHORT"]))
            os._exit(3)
        """
    with pytest.raises(cartwheel.JobFailed, match=r"status 3, at key '\*\*\*'") as caught:
        local.submit(write("job.py", source), write("text", "x"), env=ENV, report="report.json")
    job = caught.value.summary.job_id
    stored = [p for p in home.glob("store/**/*") if job in str(p) and p.is_file()]
    assert len(stored) >= 4
    assert json.loads(Path("report.json").read_text())["counters"] == {"*** (LONG)": 1}
    for path in [Path("report.json"), *stored]:
        assert not parts_in(path.read_text()), path

    write("job.py", source.replace("os._exit(3)", "return 1"))
    resumed = local.resume(job)
    assert resumed.counters == {"*** (LONG)": 1}
    assert resumed.stats["stages"][0]["kept"] == (0,)


def test_inline_hides_a_value_that_is_streamed_or_exited_with(inline, write, capsys):
    streaming = "[print(c, end='', flush=True) for c in os.environ['LONG']]"
    source = reporting(f"{streaming}, sys.exit('bad key: ' + os.environ['LONG'])", "os", "sys")
    with pytest.raises(SystemExit) as caught:
        said(inline, write("job.py", source), env=ENV)
    assert caught.value.code == "bad key: ***"
    assert capsys.readouterr().out == "***"
