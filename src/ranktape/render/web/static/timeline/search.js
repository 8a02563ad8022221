import { button, element } from "ranktape/dom.js";
import { ask } from "ranktape/timeline/remote.js";

/** @import { Widget } from "ranktape/timeline/widget.js" */

/** Typing dims the other names. Enter sums the matches up, and again goes from one to the next.
 * @param {Widget} widget */
export function searchBox(widget) {
  const hint = "Search names ( / )";
  const input = element("input", {
    type: "search",
    placeholder: hint,
    "aria-label": "Search names",
    maxlength: "500",
  });
  let summed = "";

  /** @param {boolean} backwards */
  async function step(backwards) {
    const { view, selected } = widget;
    const edge = backwards ? view.end + 1 : view.start - 1;
    const isInView = selected && selected.end >= view.start && selected.start <= view.end;
    const question = { text: input.value, after: isInView ? selected.start : edge, backwards };
    const found = input.value && (await ask("match", question).catch(() => null));
    if (found) widget.goTo(found);
    else sumUp();
  }

  function sumUp() {
    summed = input.value;
    widget.select(null);
    if (summed) widget.panel.showTotals(`Names with “${summed}”`, ask("search", { text: summed }));
  }

  input.addEventListener("input", () => {
    widget.query = input.value;
    summed = "";
    widget.redraw();
  });
  input.addEventListener("keydown", ({ key, shiftKey }) => {
    const rank = input.value.match(/^rank ?(\d+)$/i)?.[1];
    if (key === "Enter" && rank && widget.showRank(Number(rank))) input.value = widget.query = "";
    else if (key === "Escape") widget.scroller.focus();
    else if (key === "Enter" && summed === input.value) step(shiftKey);
    else if (key === "Enter") sumUp();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === input) return;
    event.preventDefault();
    input.select();
    input.focus();
  });
  const steps = [
    button("‹", () => step(true), { "aria-label": "Previous match" }),
    button("›", () => step(false), { "aria-label": "Next match" }),
  ];
  return { input, element: element("search", {}, input, ...steps) };
}
