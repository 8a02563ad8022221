import { button, element } from "ranktape/dom.js";
import { fit } from "ranktape/timeline/jumps.js";
import { keyHelp } from "ranktape/timeline/keys.js";

/** @import { Widget } from "ranktape/timeline/widget.js" */

const MANY_RANKS = 17;
// What does not fit is left out, so the most telling come first.
const LEGEND = [
  ["data", "data"],
  ["forward", "forward"],
  ["backward", "backward"],
  ["optimizer", "optimizer"],
  ["call", "in the framework"],
  ["asleep", "asleep"],
  ["wait", "waiting for a rank"],
  ["transfer", "transfer"],
  ["communication", "wait or transfer"],
  ["kernel", "kernels"],
  ["copy", "copies"],
  ["gc", "gc"],
  ["checkpoint", "checkpoint"],
  ["evaluation", "evaluation"],
];

/** @param {Widget} widget @param {number} ranks */
export function fillToolbar(widget, ranks) {
  const { view } = widget;
  const zoom = (/** @type {number} */ factor) => () => view.zoom(factor, view.width / 2);
  const compact = button("Compact", () => widget.toggleCompact());
  widget.addEventListener("change", () => {
    compact.ariaPressed = `${widget.arrangement.isCompact}`;
  });
  widget.tools.append(
    legend(widget),
    button("−", zoom(2), { "aria-label": "Zoom out" }),
    button("+", zoom(0.5), { "aria-label": "Zoom in" }),
    button("Fit", () => fit(widget, null)),
    ...(ranks >= MANY_RANKS ? [compact] : []),
    keyHelp(),
  );
}

/** Of what is in view. @param {Widget} widget */
function legend(widget) {
  const list = element("ul", { class: "tl-legend" });
  widget.addEventListener("change", () => {
    const present = new Set(widget.loader.picture.names.map(([, category]) => category));
    const items = LEGEND.filter(([category]) => present.has(category)).map(([category, label]) => {
      const style = `background-color: ${widget.palette.of("kernel", category).fill}`;
      return element("li", {}, element("i", { class: category, style }), label);
    });
    if (items.length) list.replaceChildren(...items);
  });
  return list;
}
