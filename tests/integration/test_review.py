"""The review page, served by the real command and driven in headless Chromium."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
import requests
from browsing import answer, chromium, expect_done, open_review, read
from corpora import TITLES, make_review_workspace
from matplotlib.image import imsave
from mock_server import serving
from playwright.sync_api import expect

import thaw
from thaw.annotation.store import VoteStore
from thaw_core.errors import InputError

HOSTILE = {name: f"<script>window.ran=1</script><b>{title}" for name, title in TITLES.items()}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "shop").mkdir()
    for path in (tmp_path / "shop/picture.png", tmp_path / "outside.png"):
        imsave(path, [[0, 1, 2]])
    images = {name: "picture.png" if "tent" in name else "../outside.png" for name in TITLES}
    return make_review_workspace(tmp_path / "shop", HOSTILE, images)


@pytest.fixture
def start(workspace):
    with ExitStack() as stack:

        def started(port=0, votes=3):
            command = [
                "-m",
                "thaw",
                "review",
                workspace.path.text,
                f"--port={port}",
                f"--votes={votes}",
            ]
            server = subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True)
            stack.enter_context(server)
            stack.callback(server.kill)
            server.url, server.port = re.search(r"(\S+:(\d+))/", server.stdout.readline()).groups()
            return server

        yield started


def on_screen(page):
    """The ids of the source and of the four candidates."""
    ids = {title: name for name, title in HOSTILE.items()}
    return [ids[title] for title in page.locator(".title").all_inner_texts()]


def choices(workspace):
    return {(vote["query"], vote["choice"]) for vote in VoteStore(workspace).votes()}


def post(server, path, **body):
    return requests.post(f"{server.url}/{path}", json={"name": "test"} | body, timeout=30)


def test_keys_mouse_and_undo_store_what_was_on_the_screen(browser, start, workspace):
    page, wanted = open_review(browser, start().url, "<i>first"), set()
    for done, key in enumerate([1, 2, 3, 4, 0, 2, 0], start=1):
        source, *candidates = on_screen(page)
        wanted.add((source, [None, *candidates][key]))
        if done <= 5:
            page.keyboard.press(str(key))
        else:
            page.locator(f"#candidates button:nth-child({key})" if key else "#none").dblclick()
        expect_done(page, done)
        read(page)
    assert choices(workspace) == wanted
    answer(page, "u", 6)
    assert on_screen(page) == [source, *candidates]
    assert choices(workspace) == wanted - {(source, None)}
    page.get_by_role("button", name="Undo").click()
    expect_done(page, 5)
    page.reload()
    for done in range(5, 13):
        expect_done(page, done)
        read(page)
        page.keyboard.press("1")
    expect(page.locator("#finished")).to_be_visible()
    votes = VoteStore(workspace).votes()
    assert sum(vote["query"] in vote["candidates"] for vote in votes) == 1
    assert {(vote["reviewer"], vote["labelled_by"]) for vote in votes} == {
        ("<i>first", "automation")
    }
    assert page.evaluate("window.ran") is None
    assert page.locator("main b, main script, header i").count() == 0


def test_a_killed_server_loses_no_confirmed_answer(browser, start, workspace):
    page = open_review(browser, (server := start()).url, "first")
    for done in (1, 2, 3):
        answer(page, 2, done)
    server.kill()
    server.wait()
    waiting = on_screen(page)
    page.keyboard.press("4")
    expect(page.get_by_role("alert")).to_contain_text("did not confirm")
    assert (on_screen(page), len(choices(workspace))) == (waiting, 3)
    post(start(server.port), "next")
    read(page)
    answer(page, 4, 4)
    assert (waiting[0], waiting[4]) in choices(workspace)


def test_another_page_can_neither_read_nor_post(browser, start, workspace):
    server = start()
    given = {"name": "intruder", "task": post(server, "next").json()["task"], "key": 1}
    attempts = """async ([url, answer]) => {
        const body = JSON.stringify(answer), headers = {"Content-Type": "application/json"};
        const tries = [[url], [url + "/answer", {method: "POST", body, headers}],
                       [url + "/answer", {method: "POST", body, mode: "no-cors"}]];
        const read = (each) => fetch(...each).then((reply) => reply.text(), () => "");
        return Promise.all(tries.map(read));
    }"""
    page = browser.new_context().new_page()
    with serving(lambda *_: (200, {})) as other:
        page.goto(other.url)
        assert page.evaluate(attempts, [server.url, given]) == ["", "", ""]
    assert not choices(workspace)
    page.goto(server.url)
    assert "thaw review" in page.evaluate(attempts, [server.url, given])[0]
    assert len(choices(workspace)) == 1


def test_it_listens_on_loopback_and_only_under_its_own_name(start, workspace):
    server = start()
    assert {each.laddr.ip for each in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
    for headers in ({"Host": "rebound.invalid"}, {"Origin": "http://127.0.0.1:1"}):
        reply = requests.post(f"{server.url}/next", json={"name": "x"}, headers=headers, timeout=30)
        assert reply.status_code == 403
    assert "frame-ancestors 'none'" in post(server, "next").headers["Content-Security-Policy"]
    assert post(server, "answer", task="unknown", key=1).status_code == 409
    assert (
        post(server, "answer", task=post(server, "next").json()["task"], key=5).status_code == 422
    )
    with pytest.raises(InputError, match="give --port another"):
        thaw.review(workspace.path.text, port=int(server.port))


def test_reviewers_at_once_are_blind_and_share_out_the_tasks(start, workspace):
    server, shown = start(votes=4), []

    def review(name):
        view = post(server, "next", name=name).json()
        while task := view["task"]:
            shown.append(view)
            for key in (1, 2):  # the second replaces the first
                view = post(server, "answer", name=name, task=task, key=key).json()
        return view["done"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(review, "abcd")) == [13] * 4
    assert review("late") == 0
    votes = VoteStore(workspace).votes()
    assert [vote["candidates"].index(vote["choice"]) for vote in votes] == [1] * 52
    assert len({tuple(vote["candidates"]) for vote in votes}) > 2 * 13
    assert not re.search("tfidf|bm25|random|check|tent-", str(shown))
    pictures = {item["title"]: item["image"] for view in shown for item in view["items"]}
    assert all(bool(image) == ("tent" in title) for title, image in pictures.items())
    image = next(filter(None, pictures.values()))
    assert requests.get(f"{server.url}/{image}", timeout=30).content.startswith(b"\x89PNG")
