"""The review page with accidental input, a second tab, a bad connection and a small screen."""

import socket
from threading import Thread

import pytest
import uvicorn
from browsing import PHONE, answer, chromium, expect_done, open_review, overflows, read
from corpora import TITLES, make_review_workspace
from playwright.sync_api import expect

from thaw.annotation.queue import AnnotationQueue
from thaw.annotation.server import create_app
from thaw.annotation.store import VoteStore
from thaw.stages.propose import read_review_tasks

IDS = {title: name for name, title in TITLES.items()}
DESCRIPTIONS = {name: f"<b>About {name}</b> {'x' * 80} {'and more ' * 500}" for name in TITLES}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return make_review_workspace(tmp_path_factory.mktemp("shop"), descriptions=DESCRIPTIONS)


@pytest.fixture
def store(workspace):
    store = VoteStore(workspace)
    store.path.unlink(missing_ok=True)
    store.create()
    return store


@pytest.fixture
def url(workspace, store, browser, tmp_path):
    app = create_app(AnnotationQueue(read_review_tasks(workspace), store, 3, tmp_path))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := Thread(target=server.run, args=([listener],))).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        for context in browser.contexts:
            context.close()
        server.should_exit = True
        thread.join()


@pytest.fixture
def page(browser, url):
    """The page, with its requests recorded in `sent`, so a test can assert none without waiting."""
    page = open_review(browser, url, "Tabber", viewport=PHONE)
    page.evaluate("""() => {
        const real = fetch;
        window.sent = [];
        window.fetch = (path, options) => (sent.push(path), real(path, options));
    }""")
    return page


def on_screen(page):
    return [IDS[title] for title in page.locator(".title").all_inner_texts()]


def choices(store):
    return [(vote["query"], vote["choice"]) for vote in store.votes()]


def lose_next_response(page):
    page.route("**/answer", lambda route: (route.fetch(), route.abort()), times=1)


def test_a_second_press_does_not_answer_a_task_that_has_just_appeared(page):
    page.keyboard.press("1")
    expect_done(page, 1)
    page.clock.run_for(300)
    for key in "120":
        page.keyboard.press(key)
    page.locator("#candidates button").first.click(force=True)
    assert page.evaluate("sent") == ["answer"]
    read(page)
    answer(page, 1, 2)


def test_space_and_enter_after_a_click_do_nothing(page):
    for button, done in (("#none", 1), ("#candidates button >> nth=0", 2), ("#undo", 1)):
        page.locator(button).click()
        expect_done(page, done)
        read(page)
        page.keyboard.press("Space")
        page.keyboard.press("Enter")
    assert page.evaluate("sent") == ["answer", "answer", "undo"]


def test_tab_and_enter_answer_one_task(page, store):
    source, first, *_ = on_screen(page)
    page.keyboard.press("Tab")
    answer(page, "Enter", 1)
    page.keyboard.press("Enter")
    assert (page.evaluate("sent"), choices(store)) == (["answer"], [(source, first)])


def test_undo_works_at_once_and_a_double_click_takes_back_one_answer(page, store):
    answer(page, 1, 1)
    page.keyboard.press("1")
    expect_done(page, 2)
    page.locator("#undo").click()
    expect_done(page, 1)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.keyboard.press("u")
    assert (page.evaluate("sent").count("undo"), len(choices(store))) == (1, 1)


def test_an_answer_that_is_changed_after_a_lost_response_stands(page, store):
    source, first, second, *_ = on_screen(page)
    lose_next_response(page)
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("did not confirm")
    assert choices(store) == [(source, first)]
    read(page)
    answer(page, 2, 1)
    assert choices(store) == [(source, second)]


def test_undo_after_a_lost_response_takes_back_the_unconfirmed_answer(page, store):
    answer(page, 1, 1)
    before = choices(store)
    lose_next_response(page)
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("did not confirm")
    page.keyboard.press("u")
    expect(page.get_by_role("alert")).to_be_hidden()
    assert choices(store) == before


def test_a_second_tab_changes_the_answer_and_says_so(browser, url, page, store):
    other = open_review(browser, url, "tabber")
    source, _, second, *_ = on_screen(other)
    answer(page, 1, 1)
    answer(other, 2, 1)
    assert choices(store) == [(source, second)]
    expect(other.get_by_role("alert")).to_contain_text("replaced your earlier")


def test_a_hung_server_shows_and_the_page_goes_on_when_it_answers(page, store):
    held = []
    page.route("**/answer", lambda route: held.append(route), times=1)
    page.locator("#none").click()
    read(page, seconds=5)
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    page.keyboard.press("2")
    while not held:
        page.wait_for_timeout(10)
    held[0].continue_()
    expect_done(page, 1)
    expect(page.get_by_role("alert")).to_be_hidden()
    assert [choice for _, choice in choices(store)] == [None]


def test_a_phone_shows_each_task_from_its_top_with_descriptions_as_text(page):
    page.locator("#none").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 0
    page.locator("#none").click()
    expect_done(page, 1)
    assert page.evaluate("scrollY") == 0
    shown = page.locator(".description").all_inner_texts()
    assert [text.split("</b>")[0] for text in shown] == [f"<b>About {x}" for x in on_screen(page)]
    assert max(map(len, shown)) <= 201
    assert not overflows(page)


def test_a_store_that_cannot_be_written_is_named_on_the_page(page, store):
    store.path.write_text("This is no database. " * 10)
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("review.sqlite cannot be used")
    expect_done(page, 0)
