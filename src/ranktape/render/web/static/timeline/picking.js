// What lies at a point of the timeline, or within a rectangle.

import { subtrackOf } from "ranktape/timeline/layout.js";
import { isDrawn } from "ranktape/timeline/painter.js";

/** @import { Area, Tracks } from "ranktape/timeline/types.js" */
/** @import { Widget } from "ranktape/timeline/widget.js" */

const HIT_SLACK = 2;

/** The one that is drawn on top. @param {Widget} widget @param {number} x @param {number} y */
export function hit({ loader, lines, view }, x, y) {
  const { picture } = loader;
  const line = lines.find(({ top, height }) => y >= top && y < top + height);
  const bands =
    line?.bands.filter(({ track, isFlat }) => !(isFlat && track.group === "steps")) ?? [];
  for (const slack of [0, HIT_SLACK]) {
    const [first, last] = [view.time(x - slack), view.time(x + slack)];
    for (const band of bands.toReversed()) {
      const row = picture
        .rowsOf(
          band.track,
          (candidate) => picture.starts[candidate] <= last && picture.end(candidate) >= first,
        )
        .findLast((candidate) => {
          const [top, height] = subtrackOf(band, picture.depth(candidate));
          return (
            band.track.group === "metric" ||
            (y >= top && y < top + height && isDrawn(picture, band, candidate))
          );
        });
      if (row !== undefined) return { band, row };
    }
  }
  return null;
}

/**
 * @param {Widget} widget @param {number} from @param {number} to
 * @param {number} fromY @param {number} toY @returns {Area}
 */
export function areaBetween({ lines, scroller, pinnedHeight }, from, to, fromY, toY) {
  /** @type {Tracks} */
  const tracks = {};
  const [upper, lower] = [Math.min(fromY, toY), Math.max(fromY, toY)];
  const edge = pinnedHeight && scroller.scrollTop + pinnedHeight;
  for (const { kind, process, bands, top, height, isPinned } of lines) {
    const isCovered = !isPinned && Math.min(top + height, lower) <= edge && edge > 0;
    if (isCovered || top > lower || top + height <= upper) continue;
    if (kind === "process") tracks[process.id] = null;
    else if (kind === "track" && tracks[process.id] !== null)
      tracks[process.id] = [...(tracks[process.id] ?? []), bands[0].track.key];
  }
  return { start: Math.round(Math.min(from, to)), end: Math.round(Math.max(from, to)), tracks };
}
