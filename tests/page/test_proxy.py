"""The command itself behind nginx, with TLS, a token and a prefix, as docs/server.md sets it up."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.helpers.commands import served
from tests.page.acting import button, card, drop, status

MANUAL = Path(__file__).parents[2] / "docs/server.md"
AROUND = """daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {}
http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
scgi_temp_path .; %s }"""


@contextmanager
def proxy(upstream, folder):
    """The manual's own server block, on a free loopback port."""
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=parts.test -keyout key.pem -out certificate.pem"
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    block = re.search(r"```nginx\n(.*?)```", MANUAL.read_text("utf-8"), re.S)[1]
    block = block.replace("listen 443", f"listen 127.0.0.1:{port}").replace("http://127.0.0.1:8000/", upstream)
    (folder / "nginx.conf").write_text(AROUND % block)
    command = ["nginx", "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as nginx:
        try:
            assert "[notice]" in (line := nginx.stderr.readline()), line  # it listens before it logs
            yield port
        finally:
            nginx.kill()


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is absent")
def test_the_page_works_behind_a_tls_proxy_with_its_token_and_only_under_its_name(
    page, classifier_file, photo, tmp_path
):
    options = ("--token", "secret", "--allow-host", "parts.test")
    with served(shutil.copy(classifier_file, tmp_path), *options) as (upstream, _), proxy(upstream, tmp_path) as port:
        assert page.goto(f"https://other.test:{port}/fewsight/").status == 400
        page.goto(f"https://parts.test:{port}/fewsight/")
        token = page.get_by_label("This server needs its token")
        token.fill("пароль")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("The server did not accept that token.")
        token.fill("secret")
        page.keyboard.press("Enter")
        expect(card(page, "class20").locator("img[src]")).to_have_count(5)
        drop(card(page, "class20"), photo(20, 7))
        expect(status(page)).to_have_text("Added 1 photo to class20.")
        button(page, "Live camera").click()  # which needs the TLS
        expect(page.locator(".camera .verdict")).to_be_visible()

        page.goto(f"https://parts.test:{port}/fewsight/#export")
        expect(page.get_by_text("curl")).to_contain_text(f"https://parts.test:{port}/fewsight/api/predict")
        with page.expect_download() as download:
            button(page, "Download four.fewsight").click()
        assert download.value.path().read_bytes() == (tmp_path / "four.fewsight").read_bytes()
