"""Against a real server, in a process of its own."""

import asyncio
import io
import json
import random
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from resight.serving import intake
from resight.serving.batcher import Batcher
from resight.serving.intake import MOST_BYTES
from tests.pictures import noise, spotted

TOKEN = "a-long-enough-secret"


@contextmanager
def serving(run, folder, *flags):
    words = ["serve", shutil.copytree(run.path, folder / "run"), "--port", "0", "--json", *flags]
    with subprocess.Popen(
        [sys.executable, "-m", "resight", *words], stdout=subprocess.PIPE
    ) as server:
        try:
            url = json.loads(b"".join(server.stdout.readline() for _ in range(3)))["url"]
            url, _, token = url.partition("?token=")
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
                client.link, client.server = f"{url}?token={token}", server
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


def test_another_account_needs_the_printed_token(client):
    url = f"{client.base_url}identities"
    assert httpx.get(url, trust_env=False).status_code == 401
    assert (
        httpx.get(f"{url}?{httpx.URL(client.link).query.decode()}", trust_env=False).status_code
        == 200
    )


def test_every_name_that_can_be_enrolled_can_be_removed(client):
    own = files(saved(noise(7)))
    for name in ("a\nb", "unknown"):
        assert client.post("enroll", files=own, data={"name": name}).status_code == 400
    assert client.post("enroll", files=own, data={"name": "a/../b"}).status_code == 200
    assert client.delete("identities", params={"name": "a/../b"}).json() == {"removed": 1}


def test_a_phones_photo_is_taken(client):
    photo = saved(Image.new("L", (12000, 9000), 90), "JPEG")
    assert client.post("search", files=files(photo)).status_code == 200


def test_a_removal_reaches_the_run_and_a_stalled_upload_does_not_hold_up_a_stop(run, tmp_path):
    with serving(run, tmp_path) as client:
        assert client.delete("identities/0005").json() == {"removed": 4}
        assert b"0005" not in (tmp_path / "run/samples.json").read_bytes().partition(b"finger")[0]
        with socket.create_connection((client.base_url.host, client.base_url.port)) as stalled:
            stalled.sendall(
                f"POST /embed HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\nAuthorization: "
                f"{client.headers['Authorization']}\r\nContent-Type: multipart/form-data; "
                "boundary=x\r\n\r\n--x".encode()
            )
            client.get("health")
            client.server.terminate()
            client.server.wait(timeout=intake.MOST_SILENCE - 1)


def test_stalled_uploads_are_dropped_and_hold_only_so_much(monkeypatch):
    monkeypatch.setattr(intake, "MOST_SILENCE", 0.3)
    monkeypatch.setattr(intake, "MOST_WAIT", 0.1)

    async def app(scope, receive, send):
        await receive()

    async def upload(door, size):
        async def send(message):
            statuses.append(message.get("status"))

        statuses, scope = [], {"type": "http", "headers": [(b"content-length", b"%d" % size)]}
        try:
            await door(scope, asyncio.Event().wait, send)
        except intake.HTTPException as error:
            return error.status_code
        return statuses[0]

    async def ask():
        door = intake.Intake(app)
        first = await asyncio.gather(*(upload(door, size) for size in [MOST_BYTES] * 5 + [2**23]))
        return first, await upload(door, MOST_BYTES)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(asyncio.run, ask()).result() == ([408] * 3 + [429] * 2 + [408], 408)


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
    page.goto(client.link)
    page.reload()
    assert "token" not in page.url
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
    page.evaluate(drop, list(saved(noise(3))))
    page.fill("#name", name.upper())
    page.click("#enroll button")
    expect(page.locator("#answer")).to_contain_text(f"“{name.upper()}” the same as “{name}”")
    page.click("#same")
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


def test_the_server_and_its_page_match_keypoints_and_show_why(browser, spots, tmp_path):
    first, second, other = (
        files(saved(spotted(*each), "JPEG")) for each in [(80, 0), (80, 1), (81, 0)]
    )
    with serving(spots.run, tmp_path) as client:
        (id,) = client.post(
            "enroll", files=first, data={"name": "Ann", "detail": "side=top"}
        ).json()["ids"]
        assert client.post("search", files=second).json()["answers"][0]["name"] == "Ann"
        (answer,) = client.post("search?where=side=top", files=other).json()["answers"]
        assert (answer["known"], [each["id"] for each in answer["candidates"]]) == (False, [id])
        assert client.post("search?where=side", files=other).status_code == 400
        assert [
            client.post("verify?threshold=0.5", files=first + own).json()["same"]
            for own in (second, other)
        ] == [True, False]
        assert client.post(f"why?id={id + 1}", files=second).status_code == 404
        page = browser.new_page()
        page.goto(client.link)
        page.set_input_files("#photo", spots.later[0])
        page.click("text=Show why >> nth=0")
        expect(page.locator("#why")).to_have_js_property("naturalHeight", 480)
