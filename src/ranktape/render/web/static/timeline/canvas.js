// Paints a whole frame.

import { duration } from "ranktape/format.js";
import { arrowsFor, paintArrow } from "ranktape/timeline/arrows.js";
import { subtrackOf } from "ranktape/timeline/layout.js";
import { FONT, Painter } from "ranktape/timeline/painter.js";
import { paintRuler, RULER, ticksOf } from "ranktape/timeline/ruler.js";

/** @import { Line } from "ranktape/timeline/layout.js" */
/** @import { Widget } from "ranktape/timeline/widget.js" */

/** @param {Widget} widget @param {Line[]} lines Those in sight. */
export function paintCanvas(widget, lines) {
  const { canvas, context, view, palette, scroller } = widget;
  const height = scroller.clientHeight + RULER;
  canvas.width = Math.round(view.width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  Object.assign(canvas.style, { width: `${view.width}px`, height: `${height}px` });
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = FONT;
  context.textBaseline = "middle";

  context.fillStyle = palette.line;
  context.globalAlpha = 0.5;
  for (const time of ticksOf(view).times) context.fillRect(Math.round(view.x(time)), 0, 1, height);
  context.globalAlpha = 1;

  context.save();
  context.translate(0, RULER - scroller.scrollTop);
  const painter = new Painter(context, view, palette, widget.loader.picture, widget.query);
  for (const line of lines) {
    paintGround(widget, line);
    for (const band of line.bands) painter.paint(band);
  }
  paintSelection(widget, painter, lines);
  context.restore();

  paintRuler(context, view, palette);
  if (widget.area) {
    const { start, end } = widget.area;
    const label = duration(end - start);
    const width = Math.max(view.x(end) - view.x(start), context.measureText(label).width + 10);
    context.fillStyle = palette.accent;
    context.fillRect(view.x(start), RULER - 18, width, 18);
    context.fillStyle = palette.panel;
    context.fillText(label, Math.max(view.x(start), 0) + 5, RULER - 9);
  }
}

/** @param {Widget} widget @param {Line} line */
function paintGround({ context, palette, view, culprits }, { kind, process, top, height }) {
  const isCulprit =
    kind === "process" && process.role === "main" && culprits.includes(process.rank ?? -1);
  if (kind === "node" || isCulprit) {
    context.fillStyle = isCulprit ? palette.fault : palette.panel;
    context.globalAlpha = isCulprit ? 0.1 : 1;
    context.fillRect(0, top, view.width, height);
    context.globalAlpha = 1;
  }
  context.fillStyle = palette.line;
  if (height > 8) context.fillRect(0, top + height - 1, view.width, 1);
}

/** @param {Widget} widget @param {Painter} painter @param {Line[]} lines */
function paintSelection(widget, painter, lines) {
  const { context, palette, view, area } = widget;
  const { picture } = painter;
  context.fillStyle = palette.accent;
  context.globalAlpha = 0.16;
  for (const { process, kind, bands, top, height } of area ? lines : []) {
    const keys = area?.tracks[process.id];
    if (area && (keys === null || (kind === "track" && keys?.includes(bands[0].track.key)))) {
      context.fillRect(view.x(area.start), top, view.x(area.end) - view.x(area.start), height);
    }
  }
  context.globalAlpha = 1;
  context.fillStyle = context.strokeStyle = palette.text;

  const found = widget.drawnSelection();
  if (found) {
    const [left, right] = painter.sides(found.row);
    const [top, height] = subtrackOf(found.band, picture.depth(found.row));
    context.lineWidth = 2;
    context.strokeRect(left, top, Math.max(right - left, 1), height - 1);
  }
  const selected = found && { ...found.band, row: found.row };
  for (const arrow of arrowsFor(picture, widget.bands, view, selected))
    paintArrow(context, view, arrow);
}
