"""Off loopback, the token never travels in clear."""

import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from flask import Flask
from playwright.sync_api import expect

from cartwheel.common.net.addresses import Address
from cartwheel.model.errors import InvalidRequest
from cartwheel.web.security import AccessGuard
from cartwheel.web.server import Entrance
from tests.support.commands import invoke
from tests.support.processes import started, wait_for
from tests.web.serving import link_of_ui
from tools.consul_agent import free_ports

# What a proxy's own manual suggests: the host's name is not passed on.
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; client_max_body_size 1g;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {keys}/cert.pem; ssl_certificate_key {keys}/key.pem;
        location /cartwheel/ {{ proxy_pass http://127.0.0.1:{ui_port}; }}
    }}
}}
"""


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    new_key = "-algorithm EC -pkeyopt ec_paramgen_curve:P-256"
    for command in (
        f"genpkey {new_key} -out key.pem",
        f"genpkey {new_key} -out other.pem",
        "pkey -in key.pem -aes128 -passout pass:secret -out locked.pem",
        "req -x509 -key key.pem -subj /CN=ui -addext subjectAltName=DNS:localhost -out cert.pem",
        "req -x509 -key key.pem -subj /CN=ui -addext subjectAltName=DNS:*.ui.test -out wild.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--listen=0.0.0.0:0", "would cross the network in clear"),
        ("--listen=0.0.0.0:0 --allow-host=jobs.invalid", "would cross the network in clear"),
        ("--listen=0.0.0.0:0 --behind-proxy=http://jobs.invalid", "such as https://"),
        ("--listen=0.0.0.0:0 --behind-proxy=", "such as https://"),
        ("--tls-key=key.pem", "Give --tls-cert too"),
        ("--tls-cert=key.pem", "holds no certificate"),
        ("--tls-cert=cert.pem", "does not hold the private key"),
        ("--tls-cert=cert.pem --tls-key=other.pem", "does not hold the private key"),
        ("--tls-cert=cert.pem --tls-key=locked.pem", "has a passphrase"),
    ],
)
def test_it_refuses_to_start_without_a_way_to_keep_the_token_secret(keys, flags, message):
    done = invoke("ui", *flags.split(), cwd=keys)
    assert done.returncode == 2
    assert message in done.stderr
    assert done.stdout == ""


def test_it_serves_tls_under_its_certificates_name(keys, shared_cluster, site):
    flags = "--listen=0.0.0.0:0", f"--tls-cert={keys}/cert.pem", f"--tls-key={keys}/key.pem"
    with link_of_ui(shared_cluster, *flags) as link, requests.Session() as visitor:
        assert link.startswith("https://localhost:")
        url = link.partition("/?")[0]
        visitor.trust_env = False
        visitor.verify = str(keys / "cert.pem")
        with pytest.raises(requests.ConnectionError):
            visitor.get(link.replace("https:", "http:"))
        with socket.create_connection(("127.0.0.1", urlsplit(link).port)):  # and says nothing
            assert visitor.get(link).url == f"{url}/"
        assert [cookie.secure for cookie in visitor.cookies] == [True]
        line = b"x" * 3_000_000
        page = visitor.post(
            f"{url}/launch/kinds",
            {"option:times": "1", "format": "tsv"},
            files={"input:": ("long.txt", line)},
            headers={"Sec-Fetch-Site": "same-origin"},
        )
        assert wait_for(lambda: visitor.get(f"{page.url}/result")).content.startswith(line + b"\t")


def test_a_wildcard_certificate_stands_for_the_names_directly_below_it(keys):
    entrance = Entrance(Address("127.0.0.1", 0), keys / "wild.pem", keys / "key.pem", None)
    with entrance.listener:
        assert entrance.url(["other.test", "jobs.ui.test"]).hostname == "jobs.ui.test"
        with pytest.raises(InvalidRequest, match=r"\(Address already in use\)$"):
            Entrance(Address(*entrance.listener.getsockname()), None, None, None)
    app = Flask(__name__)
    AccessGuard(app, entrance.names)
    for host, status in {"any.ui.test": 401, "a.b.ui.test": 400, "ui.test": 400}.items():
        assert app.test_client().get("/", headers={"Host": host}).status_code == status


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("nginx"), reason="there is no nginx on PATH")
def test_a_job_is_launched_and_downloaded_through_nginx(keys, shared_cluster, site, browser, write):
    port, ui_port = free_ports(2)
    public = f"https://localhost:{port}/cartwheel"
    config = write("nginx.conf", NGINX.format(port=port, ui_port=ui_port, keys=keys))
    with (
        started(["nginx", "-p", ".", "-c", config, "-e", "stderr"]) as nginx,
        link_of_ui(
            shared_cluster, f"--listen=0.0.0.0:{ui_port}", f"--behind-proxy={public}"
        ) as link,
        browser.new_context(ignore_https_errors=True) as context,
    ):
        assert link.startswith(f"{public}/?token=")
        wait_for(Path("nginx.pid").exists)
        page = context.new_page()
        page.goto(link)
        assert [(each["secure"], each["path"]) for each in context.cookies()] == [
            (True, "/cartwheel")
        ]
        page.get_by_role("link", name="Launch", exact=True).click()
        page.get_by_role("link", name="kinds").click()
        page.locator("input[type=file]").first.set_input_files(write("text", "through"))
        page.locator("[name='option:times']").fill("1")
        page.get_by_role("button", name="Run").click()
        expect(page.locator("h1 .badge")).to_have_text("succeeded")
        assert page.url.startswith(f"{public}/jobs/")
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        assert "through" in download.value.path().read_text()
        nginx.terminate()
