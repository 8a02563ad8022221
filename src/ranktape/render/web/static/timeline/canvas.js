// Paints a whole frame.

import { duration } from "ranktape/format.js";
import { arrowsFor, paintArrow } from "ranktape/timeline/arrows.js";
import { hasRankOf, subtrackOf, whoIsMissing } from "ranktape/timeline/layout.js";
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
  const sticks = (/** @type {Line} */ line) => Boolean(line.isPinned && widget.pinnedHeight);
  const edge = scroller.scrollTop + widget.pinnedHeight;
  // The scrolling lines pass under the pinned ones.
  paintLines(widget, painter, lines.filter(sticks), scroller.scrollTop, edge);
  const others = lines.filter((line) => !sticks(line));
  paintLines(widget, painter, others, edge, edge + height);
  context.fillStyle = palette.muted;
  if (widget.pinnedHeight) context.fillRect(0, edge - 1, view.width, 1);
  paintArrows(widget, painter);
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

/**
 * @param {Widget} widget @param {Painter} painter @param {Line[]} lines
 * @param {number} top @param {number} bottom
 */
function paintLines(widget, painter, lines, top, bottom) {
  const { context, view } = widget;
  context.save();
  context.beginPath();
  context.rect(0, top, view.width, bottom - top);
  context.clip();
  for (const line of lines) {
    paintGround(widget, line);
    for (const band of line.bands) painter.paint(band);
    paintArea(widget, line);
  }
  context.restore();
}

/** @param {Widget} widget @param {Line} line */
function paintGround({ context, palette, view, culprits }, line) {
  const { kind, top, height } = line;
  const isCulprit = hasRankOf(line, culprits);
  if (kind === "node" || kind === "missing" || isCulprit) {
    context.fillStyle = isCulprit ? palette.fault : palette.panel;
    context.globalAlpha = isCulprit ? 0.1 : 1;
    context.fillRect(0, top, view.width, height);
    context.globalAlpha = 1;
  }
  context.fillStyle = palette.muted;
  if (kind === "missing") context.fillText(whoIsMissing(line), 6, top + height / 2);
  context.fillStyle = palette.line;
  if (height > 8) context.fillRect(0, top + height - 1, view.width, 1);
}

/** @param {Widget} widget @param {Line} line */
function paintArea({ context, palette, view, area }, line) {
  const keys = area?.tracks[line.process.id];
  if (
    area &&
    (keys === null || (line.kind === "track" && keys?.includes(line.bands[0].track.key)))
  ) {
    context.fillStyle = palette.accent;
    context.globalAlpha = 0.16;
    context.fillRect(
      view.x(area.start),
      line.top,
      view.x(area.end) - view.x(area.start),
      line.height,
    );
    context.globalAlpha = 1;
  }
}

/** And the outline of the selected event. @param {Widget} widget @param {Painter} painter */
function paintArrows(widget, painter) {
  const { context, palette, view } = widget;
  const { picture } = painter;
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
