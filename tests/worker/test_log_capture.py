import asyncio
import os

import pytest

from cartwheel.model.redaction import Secrets
from cartwheel.worker.processes.log_capture import LogCapture

TEXT = "a sécret-value, and séc".encode()


def captured(chunks, secrets, **options):
    """Return the log and its tail, when the capture reads one chunk at a time."""

    async def capture():
        reading, writing = os.pipe()
        log = LogCapture(reading, **options)
        log.begin_attempt(Secrets(secrets))
        text = b""
        for chunk in chunks:
            os.write(writing, chunk)
            text += log.take(is_last=False)
        text += log.take(is_last=True)
        tail = log.tail()
        log.close()
        os.close(writing)
        return text.decode(), tail

    return asyncio.run(capture())


@pytest.mark.parametrize("cut", range(1, len(TEXT)))
def test_a_secret_is_hidden_wherever_a_read_cuts_it(cut):
    log, _ = captured([TEXT[:cut], TEXT[cut:]], ["sécret-value", "a"])
    assert log == "a ***, and séc"


def test_a_urls_password_is_hidden_though_a_read_cuts_it():
    log, _ = captured([b"at https://me:pass", b"word@host\n"], [""])
    assert log == "at https://***@host\n"


@pytest.mark.parametrize("kept", range(1, 12))
def test_no_part_of_a_secret_is_left_where_a_log_or_its_tail_is_cut(kept):
    secret = "ZYXWVUTSRQPO"
    text = " " * 50 + secret * 1000 + " " * kept
    log, tail = captured([text.encode()], [secret], attempt_bytes=50 + kept)
    assert "log ends at" in log
    assert not set(secret) & set(log + tail)
