"""Starts `ranktape view`, and uses a timeline as a person would."""

import contextlib
from urllib.parse import parse_qs, urlsplit

from support.commands import RANKTAPE, started

# The address is written 150 ms after the last drawing, and each drawing sets `data-state`. The
# page's timers keep their order however late they fire, so this longer one comes after that one.
_ADDRESS_AT_REST = """timeline => new Promise((done, fail) => {
    let timer;
    const wait = () => {
        clearTimeout(timer);
        if (timeline.dataset.state == "ready") timer = setTimeout(() => done(location.href), 200);
    };
    new MutationObserver(wait).observe(timeline, { attributeFilter: ["data-state"] });
    requestAnimationFrame(wait);
    setTimeout(() => fail(new Error("the timeline never came to rest")), 30_000);
})"""


@contextlib.contextmanager
def viewing(*arguments, **options):
    """Gives the link. It must end cleanly, having said nothing of its insides."""
    with started(*RANKTAPE, "view", *arguments, **options) as server:
        link = server.stdout.readline().strip()
        assert link, server.stderr.read()
        yield link
        server.terminate()
        said = server.communicate(timeout=30)[1]
        assert "Traceback" not in said, said
        assert server.returncode == 0


def address_of(page):
    """Once the timeline has come to rest."""
    return page.locator(".timeline").evaluate(_ADDRESS_AT_REST)


class Timeline:
    def __init__(self, page):
        self.page = page
        self.settle()

    def settle(self):
        self.page.wait_for_selector(".timeline[data-state=ready]", state="attached")

    def line(self, label):
        return self.page.locator(".tl-labels > *", has=self.page.get_by_text(label))

    def labels(self):
        self.settle()
        return self.page.locator(".tl-labels .name").all_text_contents()

    def press(self, verb, label):
        """One of the buttons that a line shows under the pointer."""
        self.line(label).hover()
        self.line(label).locator(f"[data-verb={verb}]").click()
        self.settle()

    def point(self, label, across, down=0.5):
        """On the line with that label, as shares of its width and its height."""
        self.settle()
        line = self.line(label).bounding_box()
        canvas = self.page.locator(".timeline canvas").bounding_box()
        return canvas["x"] + across * canvas["width"], line["y"] + down * line["height"]

    def tip(self, *where):
        self.page.mouse.move(*self.point(*where))
        return self.page.text_content(".tl-tip")

    def _panel(self):
        self.page.wait_for_selector(".tl-panel[aria-busy=false]")
        self.settle()
        return self.page.locator(".tl-panel")

    def title(self):
        return self._panel().locator("h3").inner_text()

    def fields(self):
        terms, values = (self._panel().locator(it) for it in ("dt", "dd"))
        shown = values.evaluate_all("all => all.map(it => it.dataset.value)")
        return dict(zip(terms.all_inner_texts(), shown, strict=True))

    def table(self, subject, tab=None):
        """The values of each row's cells."""
        if tab:
            self._panel().get_by_role("button", name=tab, exact=True).click()
        lines = self._panel().locator(f"[data-subject={subject}] tbody tr:has([data-value])")
        return lines.evaluate_all("all => all.map(it => [...it.cells].map(it => it.dataset.value))")

    def totals(self):
        """Each name, with its count and its total time."""
        return [(name, int(count), int(total)) for name, count, total, *_ in self.table("name")]


def view_of(page):
    return [float(it) for it in parse_qs(urlsplit(address_of(page)).fragment)["t"][0].split(",")]
