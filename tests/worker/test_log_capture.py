import asyncio
import os

import pytest

from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets
from cartwheel.worker.processes.log_capture import Printing

TEXT = "a sécret-value, and séc".encode()


@pytest.mark.parametrize("cut", range(1, len(TEXT)))
def test_a_secret_is_hidden_wherever_a_read_cuts_it(cut):
    async def log():
        reading, writing = os.pipe()
        printing = Printing(reading)
        printing.begin_attempt(Secrets(["sécret-value", "a"]))
        os.write(writing, TEXT[:cut])
        first = printing.take(is_last=False)
        os.write(writing, TEXT[cut:])
        rest = printing.take(is_last=True)
        printing.close()
        os.close(writing)
        return first + rest

    assert asyncio.run(log()).decode() == "a ***, and séc"


def printed(chunks, secret):
    """The log, and the last words."""

    async def log():
        reading, writing = os.pipe()
        printing = Printing(reading)
        printing.begin_attempt(Secrets([secret]))
        text = b""
        for chunk in chunks:
            os.write(writing, chunk.encode())
            text += printing.take(is_last=False)
        result = (text + printing.take(is_last=True)).decode(), printing.last_words()
        printing.close()
        os.close(writing)
        return result

    return asyncio.run(log())


def test_a_urls_password_is_hidden_though_a_read_cuts_it():
    assert printed(["at https://me:pass", "word@host\n"], "")[0] == "at https://***@host\n"


@pytest.mark.parametrize("kept", range(1, 12))
def test_no_part_of_a_secret_is_left_where_a_log_or_last_words_are_cut(kept, monkeypatch):
    monkeypatch.setitem(vars(LIMITS), "attempt_log_bytes", 50 + kept)
    secret = "ZYXWVUTSRQPO"
    log, last_words = printed([" " * 50 + secret * 1000 + " " * kept], secret)
    assert "log ends at" in log
    assert not set(secret) & set(log + last_words)
