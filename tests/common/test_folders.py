from cartwheel.common.storage.local_files import scratch_folder


def test_scratch_is_swept_only_when_its_owner_is_gone(tmp_path):
    with scratch_folder(tmp_path) as first:
        (tmp_path / "left-by-a-kill" / "deep").mkdir(parents=True)
        with scratch_folder(tmp_path) as second:
            assert set(tmp_path.iterdir()) == {first, second}
    assert list(tmp_path.iterdir()) == []
