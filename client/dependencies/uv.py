"""Runs uv on the client, with the user's settings."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from cartwheel.client.dependencies.index_config import Indexes
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets

_ENV = {"NO_COLOR": "1", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1", "UV_PYTHON_DOWNLOADS": "never"}


def run_uv(
    arguments: Sequence[str | Path],
    folder: Path,
    indexes: Indexes,
    failure: str,
    env: Mapping[str, str] = {},
) -> None:
    """Run uv in the folder. If it fails, refuse the job with `failure` and uv's own reason."""
    try:
        subprocess.run(
            [find_uv_bin(), *arguments, *indexes.arguments],
            cwd=folder,
            env={**os.environ, **indexes.env, **_ENV, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=LIMITS.build_s,
            check=True,
        )
        return
    except subprocess.TimeoutExpired:
        reason = f"nothing, in {LIMITS.build_s:.0f} s"
    except subprocess.CalledProcessError as error:
        reason = error.stderr.strip()[-LIMITS.error_chars :]
    raise InvalidRequest(f"{failure}. uv said:\n{Secrets(()).hide(reason)}")
