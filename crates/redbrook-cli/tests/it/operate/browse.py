"""Opens every page of a console in Chromium: browse.py URL TOKEN MARKUP."""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

URL, TOKEN, MARKUP = sys.argv[1:]
# Each page, and a text that it must show.
PAGES = {
    "jobs": "shop-revenue",
    "job?name=shop-revenue": "4 tasks",
    "job?name=shop-revenue&tab=output": "Lisbon",
    "job?name=copy&tab=letters": "<script>window.ran=1</script>",
    "job?name=copy&tab=versions": MARKUP,
    "job?name=copy&tab=audit": MARKUP,
    "workers": "shop-revenue",
    "topics": MARKUP,
    "topics/letters?topic=mail&group=sender": MARKUP,
    "services": MARKUP,
    "config": MARKUP,
    "config/history?group=default&id=greeting": MARKUP,
    "cluster": "noeviction",
}


def chromium() -> str | None:
    found = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    return os.environ.get("REDBROOK_CHROMIUM") or next(filter(None, found), None)


def visit(page: Page, number: int, path: str, text: str) -> None:
    page.goto("about:blank")
    page.goto(f"{URL}#/{path}")
    expect(page.locator("main")).to_contain_text(text)
    expect(page.locator("main img, main script, [role=alert]")).to_have_count(0)
    assert page.evaluate("window.ran") is None, path
    if folder := os.environ.get("REDBROOK_SCREENSHOTS"):
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder) / f"{number:02}-{scheme}.png", full_page=True)


def replay(page: Page, path: str) -> None:
    page.goto(f"{URL}#/{path}")
    page.get_by_role("button", name="Replay", exact=True).click()
    if page.evaluate("!sessionStorage.token"):
        page.get_by_label("token").fill(TOKEN)
        page.get_by_role("button", name="Continue").click()
    expect(page.get_by_role("status")).to_have_text("1 replayed.")
    expect(page.locator("main")).to_contain_text("No dead letters.")


with sync_playwright() as playwright:
    expect.set_options(timeout=60_000)
    page = playwright.chromium.launch(executable_path=chromium()).new_page(viewport={"width": 1280, "height": 720})
    faults: list[str] = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: None if request.url.startswith(URL) else faults.append(request.url))
    for number, (path, text) in enumerate(PAGES.items()):
        visit(page, number, path, text)
    replay(page, "job?name=copy&tab=letters")
    replay(page, "topics/letters?topic=mail&group=sender")
    page.goto(f"{URL}#/job?name=shop-revenue")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".badge")).to_have_text("paused")
    assert not faults, faults
