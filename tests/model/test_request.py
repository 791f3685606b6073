import re

from cartwheel.model.job.request import JOB_ID, new_job_id


def test_ids_sort_by_time_within_a_second_too(monkeypatch):
    moments = [1_800_000_000 * 10**9 + step * 10**7 for step in range(300)]
    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", iter(moments).__next__)
        ids = [new_job_id() for _ in moments]
    assert ids == sorted(ids)
    assert all(re.fullmatch(JOB_ID, each) for each in ids)
