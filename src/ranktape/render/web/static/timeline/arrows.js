// From a launch to its kernels, and from the last rank of a collective to those that waited.

import { subtrackOf } from "ranktape/timeline/layout.js";

/** @import { Band } from "ranktape/timeline/layout.js" */
/** @import { Picture } from "ranktape/timeline/picture.js" */
/** @import { Track } from "ranktape/timeline/types.js" */
/** @import { Viewport } from "ranktape/timeline/viewport.js" */

/** @typedef {{time: number, y: number}} Point */
/** @typedef {{band: Band, row: number}} Drawn */

const MOST_ARROWS = 24;
const MOST_UNASKED = 2;
const WIDE_WAIT = 60;

/**
 * With nothing selected, the longest waits in view get theirs.
 * @param {Picture} picture @param {Band[]} bands @param {Viewport} view
 * @param {{process: string, track: Track, row: number} | null} selected
 * @returns {[Point, Point][]}
 */
export function arrowsFor(picture, bands, view, selected) {
  /** @param {(band: Band) => boolean} isOwn @param {(row: number) => boolean} isWanted */
  const drawn = (isOwn, isWanted) => {
    // A track that is open is also in its folded line, and its own line wins.
    const own = bands.filter(isOwn).sort((a, b) => Number(b.isFlat) - Number(a.isFlat));
    const latest = new Map(own.map((band) => [band.track.number, band]));
    const single = (/** @type {number} */ row) => picture.counts[row] === 1 && isWanted(row);
    return [...latest.values()].flatMap((band) =>
      picture.rowsOf(band.track, single).map((row) => ({ band, row })),
    );
  };
  /** @param {Drawn} it @param {number} time */
  const point = ({ band, row }, time = picture.starts[row]) => {
    const [top, height] = subtrackOf(band, picture.depth(row));
    return { time, y: top + height / 2 };
  };
  const isCollective = (/** @type {Band} */ band) => band.track.group === "collectives";
  const isWait = (/** @type {number} */ row) => picture.category(row) === "wait";

  if (selected && selected.track.group !== "collectives") {
    const link = picture.links[selected.row];
    const [launches, work] = ["thread", "stream"].map((group) =>
      drawn(
        (band) => band.process === selected.process && band.track.group === group,
        (row) => link > 0 && picture.links[row] === link,
      ),
    );
    const launch = launches[0];
    return launch ? work.slice(0, MOST_ARROWS).map((other) => [point(launch), point(other)]) : [];
  }

  const isWide = (/** @type {number} */ row) =>
    view.x(Math.min(picture.end(row), view.end)) - view.x(picture.starts[row]) > WIDE_WAIT &&
    picture.end(row) > view.start;
  const waits = drawn(isCollective, (row) => isWait(row) && isWide(row)).map(({ row }) => row);
  const rows = selected
    ? [selected.row]
    : waits.sort((a, b) => picture.lengths[b] - picture.lengths[a]);
  const links = [...new Set(rows.map((row) => picture.links[row]))].filter(Boolean);
  return links.slice(0, MOST_UNASKED).flatMap((link) => {
    const members = drawn(isCollective, (row) => picture.links[row] === link);
    const last = members.find(({ row }) => picture.category(row) === "last");
    if (!last) return [];
    const waiting = members.filter(({ row }) => isWait(row));
    const nearness = (/** @type {Drawn} */ other) => Math.abs(other.band.top - last.band.top);
    waiting.sort((a, b) => nearness(a) - nearness(b));
    return waiting
      .slice(0, selected ? MOST_ARROWS : MOST_ARROWS / 3)
      .map(
        (other) =>
          /** @type {[Point, Point]} */ ([point(last), point(other, picture.end(other.row))]),
      );
  });
}

/** @param {CanvasRenderingContext2D} context @param {Viewport} view @param {[Point, Point]} arrow */
export function paintArrow(context, view, [from, to]) {
  const [fromX, toX] = [view.x(from.time), view.x(to.time)];
  // An arrow between two ranks at one moment bows into the waits, where it covers no name.
  const side = Math.abs(toX - fromX) < 1 ? -1 : 1;
  const bow = Math.min(14 + Math.abs(to.y - from.y) / 5, 70);
  context.lineWidth = 1.25;
  context.beginPath();
  context.moveTo(fromX, from.y);
  context.bezierCurveTo(fromX + side * bow, from.y, toX - bow, to.y, toX - 5, to.y);
  context.stroke();
  context.fill(new Path2D(`M${toX} ${to.y}l-7 -3.5v7z`));
  context.beginPath();
  context.arc(fromX, from.y, 3, 0, 2 * Math.PI);
  context.fill();
}
