// The mouse, the wheel and touch, as Perfetto has them.

import { element } from "ranktape/dom.js";
import { counted, duration } from "ranktape/format.js";
import { fit } from "ranktape/timeline/jumps.js";
import { areaBetween, hit } from "ranktape/timeline/picking.js";
import { measure } from "ranktape/timeline/words.js";

/** @import { Widget } from "ranktape/timeline/widget.js" */

const LEAST_DRAG = 4;
const LONGEST_TIP = 160;

/** @param {Widget} widget */
export function followPointer(widget) {
  const { scroller, view } = widget;
  const tip = widget.element.appendChild(element("div", { class: "tl-tip", hidden: "" }));
  /** @type {{x: number, y: number, lastX: number, pans: boolean, hasMoved: boolean} | null} */
  let drag = null;

  const locate = (/** @type {MouseEvent} */ event) => ({
    x: event.clientX - widget.canvas.getBoundingClientRect().left,
    y: event.clientY - scroller.getBoundingClientRect().top + scroller.scrollTop,
  });

  scroller.addEventListener("pointerdown", (event) => {
    const { x, y } = locate(event);
    if (x < 0 || x > view.width || event.button > 1) return;
    const pans = event.shiftKey || event.button === 1 || event.pointerType === "touch";
    drag = { x, y, lastX: x, pans, hasMoved: false };
    scroller.setPointerCapture(event.pointerId);
  });

  scroller.addEventListener("pointermove", (event) => {
    const { x, y } = locate(event);
    widget.pointerX = x >= 0 ? x : null;
    const said = drag || x < 0 ? "" : describe(widget, x, y);
    tip.hidden = !said;
    tip.textContent = said;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${event.clientY + 18}px`;
    if (!drag || (!drag.hasMoved && Math.abs(x - drag.x) < LEAST_DRAG)) return;
    if (drag.pans) view.pan(drag.lastX - x);
    else widget.outlineArea(areaBetween(widget, view.time(drag.x), view.time(x), drag.y, y));
    drag = { ...drag, lastX: x, hasMoved: true };
  });

  scroller.addEventListener("pointerup", () => {
    if (drag?.hasMoved && !drag.pans && widget.area) widget.selectArea(widget.area);
    else if (drag && !drag.hasMoved) widget.pick(hit(widget, drag.x, drag.y));
    drag = null;
  });
  scroller.addEventListener("pointercancel", () => {
    drag = null;
  });
  scroller.addEventListener("pointerleave", () => {
    widget.pointerX = null;
    tip.hidden = true;
  });
  scroller.addEventListener("dblclick", (event) => {
    if (locate(event).x >= 0 && widget.selected) fit(widget, widget.selected);
  });

  const onWheel = (/** @type {WheelEvent} */ event) => {
    if (event.ctrlKey || event.metaKey)
      view.zoom(1.004 ** Math.max(Math.min(event.deltaY, 100), -100), locate(event).x);
    else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY))
      view.pan(event.deltaX || event.deltaY);
    else return;
    event.preventDefault();
  };
  scroller.addEventListener("wheel", onWheel, { passive: false });
}

/** @param {Widget} widget @param {number} x @param {number} y */
function describe(widget, x, y) {
  const found = hit(widget, x, y);
  if (!found) return "";
  const { band, row } = found;
  const picture = widget.loader.picture;
  const [name, count] = [picture.name(row).slice(0, LONGEST_TIP), picture.counts[row]];
  if (band.track.group === "metric")
    return `${measure(picture.totals[row] / count, band.track.unit)}\n${name}`;
  if (count > 1)
    return `${counted(count, "event")}, ${duration(picture.totals[row])}; click to zoom\n${name}`;
  return `${duration(picture.lengths[row])}${count ? "" : ", and unfinished"}\n${name}`;
}
