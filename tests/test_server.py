"""Against a real server, in a process of its own."""

import asyncio
import io
import json
import random
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from resight.serving.batcher import Batcher
from resight.serving.guard import MOST_BYTES
from tests.pictures import noise

TOKEN = "a-long-enough-secret"


@contextmanager
def serving(run, folder, *flags):
    words = ["serve", shutil.copytree(run.path, folder / "run"), "--port", "0", "--json", *flags]
    with subprocess.Popen(
        [sys.executable, "-m", "resight", *words], stdout=subprocess.PIPE
    ) as server:
        try:
            url = json.loads(b"".join(server.stdout.readline() for _ in range(3)))["url"]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.terminate()
    assert [file.name for file in folder.glob("run/gallery*")] == ["gallery.db"]


@pytest.fixture(scope="module")
def client(run, tmp_path_factory):
    with serving(run, tmp_path_factory.mktemp("open")) as client:
        yield client


@pytest.fixture(scope="module")
def locked(run, tmp_path_factory):
    with serving(run, tmp_path_factory.mktemp("locked"), "--token", TOKEN) as client:
        yield client


def saved(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def files(*contents):
    return [("files", ("photo.png", content)) for content in contents]


@pytest.fixture(scope="module")
def photo(beetles):
    return beetles / "0001" / "0001_c1_0.jpg"


def test_each_endpoint(client, run, photo):
    known, new = photo.read_bytes(), saved(noise(1))
    assert client.base_url.host == "127.0.0.1"
    assert client.get("health").json() == {"status": "ok"}
    assert {"/embed", "/search", "/verify", "/enroll"} < client.get("openapi.json").json()[
        "paths"
    ].keys()
    embeddings = client.post("embed", files=files(known, new)).json()["embeddings"]
    np.testing.assert_allclose(embeddings[0], run.embeddings[0], atol=1e-5)
    assert client.post("verify", files=files(known, known)).json()["same"]
    assert not client.post("verify", files=files(known, new)).json()["same"]

    def names():
        return [a["name"] for a in client.post("search", files=files(known, new)).json()["answers"]]

    assert names() == ["0001", "unknown"]
    first, again = (client.post("enroll", files=files(new), data={"name": "a/b"}) for _ in range(2))
    assert first.json() == again.json()
    assert names() == ["0001", "a/b"]
    assert client.delete("identities/a/b").json() == {"removed": 1}
    assert (names(), client.delete("identities/a/b").status_code) == (["0001", "unknown"], 404)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.test"},
    ],
)
def test_other_sites_are_refused(client, photo, headers):
    for response in (
        client.get("identities", headers=headers),
        client.delete("identities/0002", headers=headers),
        client.post("enroll", files=files(photo.read_bytes()), data={"name": "x"}, headers=headers),
    ):
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers


def test_a_token_guards_all_but_the_page(locked):
    for header, status in [("", 401), ("Bearer wrong", 401), (f"Bearer {TOKEN}", 200)]:
        assert locked.get("identities", headers={"Authorization": header}).status_code == status
    assert locked.get("").status_code == locked.get("health").status_code == 200


def bad_requests(photo):
    good, boundary = photo.read_bytes(), {"Content-Type": "multipart/form-data; boundary=x"}
    return [
        (400, {"files": files(b"")}),
        (400, {"files": files(good[:700])}),
        (400, {"files": files(str(photo).encode())}),
        (400, {"files": files(saved(noise(0), "EPS"))}),
        (400, {"content": b"rubbish", "headers": boundary}),
        (413, {"files": files(saved(Image.new("1", (9000, 9000))))}),
        (413, {"files": files(saved(Image.new("1", (14000, 14000))))}),
        (413, {"files": files(*[good] * 65)}),
        (422, {"data": {"files": str(photo)}}),
        (422, {"json": {"files": [photo.as_uri()]}}),
        (422, {"files": files(good), "params": {"k": 0}}),
        (422, {"files": files(good), "params": {"far": "nan"}}),
    ]


def test_bad_uploads_get_a_4xx_and_no_path_is_read(client, photo):
    requests = bad_requests(photo)
    assert [client.post("search", **r).status_code for _, r in requests] == [s for s, _ in requests]
    assert (
        client.post("enroll", files=files(photo.read_bytes()), data={"name": " "}).status_code
        == 400
    )
    assert client.post("embed", files=files(bytes(MOST_BYTES))).status_code == 413
    head = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n'
    endless = iter([head, *[bytes(2**20)] * 70])
    kind = {"Content-Type": "multipart/form-data; boundary=x"}
    assert client.post("embed", content=endless, headers=kind).status_code == 413


def test_a_mixed_load_gives_no_5xx_and_each_client_its_own_answer(client, photo):
    bad = bad_requests(photo)

    def session(seed):
        rng, name, own = random.Random(seed), f"load {seed}", files(saved(noise(100 + seed)))
        assert client.post("enroll", files=own, data={"name": name}).status_code == 200
        for _ in range(8):
            status, request = rng.choice(bad)
            assert client.post("search", **request).status_code == status
            assert client.post("search", files=own).json()["answers"][0]["name"] == name
        return client.delete(f"identities/{name}").json()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(session, range(32))) == [{"removed": 1}] * 32


def test_concurrent_requests_share_a_batch():
    sizes = []

    async def ask():
        batcher = Batcher(lambda rows: sizes.append(len(rows)) or 2 * rows)
        return await asyncio.gather(*(batcher(np.full(n, n)) for n in (1, 2, 3)))

    with ThreadPoolExecutor(1) as pool:  # the browser's loop may be running in this thread
        answers = pool.submit(asyncio.run, ask()).result()
    assert ([part.tolist() for part in answers], sizes) == ([[2], [4, 4], [6, 6, 6]], [6])


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_finds_and_enrols(browser, client, photo, width):
    page, name = browser.new_page(viewport={"width": width, "height": 800}), f"<b>{width}</b>"
    page.goto(str(client.base_url))
    page.set_input_files("#photo", photo)
    expect(page.locator("#answer")).to_have_text("0001")
    expect(page.locator("#matches img")).to_have_count(5)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    drop = """bytes => { const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "a.png"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer })); }"""
    page.evaluate(drop, list(saved(noise(2))))
    expect(page.locator("#answer")).to_have_text(re.compile("Nobody I know|Not sure"))
    page.click("#matches button >> nth=1")
    expect(page.locator("#name")).to_have_value(re.compile(r"00\d\d"))
    page.fill("#name", name)
    page.click("#enroll button")
    expect(page.locator("#answer")).to_have_text(name)
    page.evaluate(drop, [1, 2, 3])
    expect(page.locator("#detail")).to_contain_text("not a whole image")
    client.delete(f"identities/{name}")


def test_the_page_asks_for_the_token(browser, locked, photo):
    page = browser.new_page()
    page.goto(str(locked.base_url))
    page.set_input_files("#photo", photo)
    page.fill("#token", TOKEN)
    page.click("#login button")
    expect(page.locator("#answer")).to_have_text("0001")


def test_another_page_in_the_browser_cannot_enrol(browser, client, locked, photo):
    page = browser.new_page(bypass_csp=True)
    page.goto(str(locked.base_url))  # another origin, with its own policy lifted
    send = """([url, bytes]) => { const body = new FormData();
        body.append("name", "planted");
        body.append("files", new File([new Uint8Array(bytes)], "a"));
        return fetch(url, { method: "POST", body, mode: "no-cors" }).catch(() => {}); }"""
    with page.expect_request("**/enroll"):
        page.evaluate(send, [f"{client.base_url}enroll", list(photo.read_bytes())])
    assert "planted" not in client.get("identities").text
