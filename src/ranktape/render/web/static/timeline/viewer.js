// The page of `ranktape view`.

import { byId, element } from "ranktape/dom.js";
import { themeButton } from "ranktape/theme.js";
import { followAddress } from "ranktape/timeline/address.js";
import { Freshness } from "ranktape/timeline/freshness.js";
import { followKeys } from "ranktape/timeline/keys.js";
import { server } from "ranktape/timeline/remote.js";
import { SearchBox } from "ranktape/timeline/search.js";
import { showVerdict } from "ranktape/timeline/verdict.js";
import { Widget } from "ranktape/timeline/widget.js";

let isUntouched = !location.hash;
for (const type of ["pointerdown", "keydown", "wheel"]) {
  addEventListener(type, () => {
    isUntouched = false;
  });
}

const freshness = new Freshness();
const widget = new Widget(await freshness.first(), server);
byId("timeline").append(widget.element);
const search = new SearchBox(widget);
widget.tools.prepend(search.element);
followKeys(widget, document.body);
followAddress(widget, () => search.set(widget.query));

const refresh = freshness.button(
  async (outline) => {
    const { view } = widget;
    const [wasWhole, wasAtEnd] = [view.start <= view.limits.start, view.end >= view.limits.end];
    widget.replace(outline);
    search.set(widget.query);
    const { start, end } = outline;
    // A monitored job drops its oldest events, which may be those that were in view.
    if (wasAtEnd || view.end < start)
      view.show({ start: wasWhole ? start : end - view.length, end });
    await showVerdict(widget, () => false);
  },
  (error) => byId("verdict").replaceChildren(element("p", {}, `${error}`)),
);
byId("bar").append(freshness.label, refresh, themeButton());

// Only the tracks on screen are loaded and drawn, so paper gets the screen's height.
addEventListener("beforeprint", () => {
  document.body.style.height = `${innerHeight}px`;
});
addEventListener("afterprint", () => document.body.removeAttribute("style"));

// The verdict waits for the first picture, which it would slow down.
widget.whenDrawn().then(() => showVerdict(widget, () => isUntouched));
