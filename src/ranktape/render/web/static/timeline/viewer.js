// The page of `ranktape view`.

import { button, byId, element } from "ranktape/dom.js";
import { themeButton } from "ranktape/theme.js";
import { followAddress } from "ranktape/timeline/address.js";
import { followKeys } from "ranktape/timeline/keys.js";
import { ask, server } from "ranktape/timeline/remote.js";
import { searchBox } from "ranktape/timeline/search.js";
import { showVerdict } from "ranktape/timeline/verdict.js";
import { Widget } from "ranktape/timeline/widget.js";

let isUntouched = !location.hash;
for (const type of ["pointerdown", "keydown", "wheel"]) {
  addEventListener(type, () => {
    isUntouched = false;
  });
}

const widget = new Widget(await ask("outline"), server, (id) => !id.startsWith("missing"));
byId("timeline").append(widget.element);
const search = searchBox(widget);
widget.tools.prepend(search.element);
followKeys(widget, document.body);
followAddress(widget, () => {
  search.input.value = widget.query;
});

const refresh = button("Refresh", async () => {
  refresh.disabled = true;
  const { view } = widget;
  const [wasWhole, wasAtEnd] = [view.start <= view.limits.start, view.end >= view.limits.end];
  try {
    await ask("refresh");
    widget.replace(await ask("outline"));
    const { start, end } = widget.outline;
    if (wasAtEnd) view.show({ start: wasWhole ? start : end - view.length, end });
    await showVerdict(widget, () => false);
  } catch (error) {
    byId("verdict").replaceChildren(element("p", {}, `${error}`));
  }
  refresh.disabled = false;
});
refresh.title = "Read what a running job has recorded since";
byId("bar").append(refresh, themeButton());

// The verdict waits for the first picture, which it would slow down.
widget.addEventListener("change", function whenDrawn() {
  if (widget.element.dataset.state !== "ready") return;
  widget.removeEventListener("change", whenDrawn);
  showVerdict(widget, () => isUntouched);
});
