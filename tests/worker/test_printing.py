import asyncio
import os

import pytest

from cartwheel.model.secrets import Secrets
from cartwheel.worker.printing import Printing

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
