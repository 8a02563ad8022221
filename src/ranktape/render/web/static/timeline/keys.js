// Perfetto's keys, and the arrows for those without a mouse.

import { element } from "ranktape/dom.js";
import { fit, goTo } from "ranktape/timeline/jumps.js";
import { subtrackOf } from "ranktape/timeline/layout.js";
import { isDrawn } from "ranktape/timeline/painter.js";
import { areaBetween } from "ranktape/timeline/picking.js";

/** @import { Widget } from "ranktape/timeline/widget.js" */

const ZOOM = 1.4;

const HELP = [
  ["W S, or Ctrl and the wheel", "Zoom"],
  ["A D, or Shift and a drag", "Pan"],
  ["0", "Show everything"],
  ["A click, or Enter", "Select an event"],
  ["A drag, or M", "Sum up an area, or all that is in view"],
  [", . or ← →", "The previous or next event"],
  ["↑ ↓", "The event above or below"],
  ["[ ]", "Go to its launch, or its kernel"],
  ["F", "Zoom to the selection"],
  ["Esc", "Select nothing, and clear the search"],
];

export function keyHelp() {
  const pairs = HELP.flatMap(([keys, meaning]) => [
    element("dt", {}, keys),
    element("dd", {}, meaning),
  ]);
  return element(
    "details",
    { class: "tl-keys" },
    element("summary", {}, "Keys"),
    element("dl", {}, ...pairs),
  );
}

/** @param {Widget} widget @param {HTMLElement} listener */
export function followKeys(widget, listener) {
  const { view } = widget;
  const fixedX = () => {
    const middle = widget.selected && view.x((widget.selected.start + widget.selected.end) / 2);
    return (
      widget.pointerX ?? (middle && middle > 0 && middle < view.width ? middle : view.width / 2)
    );
  };
  const followLink = async () => {
    const [linked] = widget.selected ? (await widget.source.details(widget.selected)).related : [];
    if (linked) goTo(widget, linked);
  };
  /** @type {Record<string, () => void>} */
  const actions = {
    w: () => view.zoom(1 / ZOOM, fixedX()),
    s: () => view.zoom(ZOOM, fixedX()),
    a: () => view.pan(-view.width / 8),
    d: () => view.pan(view.width / 8),
    0: () => fit(widget, null),
    f: () => fit(widget, widget.selected ?? widget.area ?? view),
    m: () => {
      const { scrollTop: top, clientHeight } = widget.scroller;
      widget.selectArea(areaBetween(widget, view.start, view.end, top, top + clientHeight));
    },
    escape: () => widget.select(null),
    enter: () => moveDown(widget, 1),
    ",": () => moveAlong(widget, -1),
    ".": () => moveAlong(widget, 1),
    "[": followLink,
    "]": followLink,
  };
  /** @type {Record<string, () => void>} */
  const withSelection = {
    arrowleft: actions[","],
    arrowright: actions["."],
    arrowup: () => moveDown(widget, -1),
    arrowdown: () => moveDown(widget, 1),
  };
  listener.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const action = actions[key] ?? (widget.selected ? withSelection[key] : undefined);
    const isTaken =
      event.target instanceof HTMLInputElement ||
      (key === "enter" && event.target !== widget.scroller);
    if (!action || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

/** @param {Widget} widget @param {number} direction */
function moveAlong(widget, direction) {
  const found = widget.drawnSelection();
  const { subtracks } = widget.loader.picture;
  if (found && subtracks[found.row + direction] === subtracks[found.row]) {
    widget.pick({ band: found.band, row: found.row + direction });
  } else widget.view.pan((direction * widget.view.width) / 4);
}

/** To the nearest subtrack that has an event at the same time. @param {Widget} widget @param {number} direction */
function moveDown(widget, direction) {
  const { view, selected, loader } = widget;
  const { picture } = loader;
  const found = widget.drawnSelection();
  const from = found
    ? subtrackOf(found.band, picture.depth(found.row))[0]
    : widget.scroller.scrollTop - 1;
  const around = selected ?? view;
  const time = (Math.max(around.start, view.start) + Math.min(around.end, view.end)) / 2;
  const distance = (/** @type {number} */ row) =>
    Math.max(picture.starts[row] - time, time - picture.end(row), 0);
  const reach = (around.end - around.start) / 2;
  const candidates = widget.bands
    .filter(({ track, isFlat }) => track.group !== "metric" && !(isFlat && track.group === "steps"))
    .filter((band) => band === widget.bandOf(band.process, band.track.key))
    .flatMap((band) =>
      picture
        .rowsOf(band.track, (row) => distance(row) <= reach && isDrawn(picture, band, row))
        .map((row) => ({
          band,
          row,
          gap: direction * (subtrackOf(band, picture.depth(row))[0] - from),
        })),
    )
    .filter(({ gap }) => gap > 0);
  candidates.sort((a, b) => a.gap - b.gap || distance(a.row) - distance(b.row));
  if (candidates.length) widget.pick(candidates[0]);
}
