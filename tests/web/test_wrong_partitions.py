"""A result that cannot be divided as was asked leads back to that field."""

import pytest

from cartwheel import JobFailed
from tests.web.results import job_writing, words_of


@pytest.mark.parametrize(
    ("column", "said"),
    [("dya", "there is no column 'dya' to partition by, only 'day', 'n'."), ("day", "day = ")],
)
def test_the_cause_is_named_with_its_field(site, consul, column, said):
    with pytest.raises(JobFailed) as failed:
        job_writing(consul, [{"day": "x" * 300, "n": 1}], output="out/", partition_by=column)
    words = words_of(site.get(f"/jobs/{failed.value.summary.job_id}"))
    assert f"The result cannot be divided as you asked: {said}" in words
    assert "Change “Divide the result by these columns”" in words
