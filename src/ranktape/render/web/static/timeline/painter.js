import { SUBTRACK, subtrackOf } from "ranktape/timeline/layout.js";
import { measure, withoutFolders } from "ranktape/timeline/words.js";

/** @import { Band } from "ranktape/timeline/layout.js" */
/** @import { Palette } from "ranktape/timeline/palette.js" */
/** @import { Picture } from "ranktape/timeline/picture.js" */
/** @import { Track } from "ranktape/timeline/types.js" */
/** @import { Viewport } from "ranktape/timeline/viewport.js" */

export const FONT = "11px system-ui, sans-serif";
const LETTER_WIDTH = 6;
const NARROWEST_LABELLED = 28;
const PREFIXES = /^(void |autograd::engine::evaluate_function: )/;

/** Draws the rows of tracks. */
export class Painter {
  /**
   * @param {CanvasRenderingContext2D} context @param {Viewport} view @param {Palette} palette
   * @param {Picture} picture @param {string} query Other names are dimmed.
   */
  constructor(context, view, palette, picture, query) {
    this.context = context;
    this.view = view;
    this.palette = palette;
    this.picture = picture;
    this.colours = picture.names.map(([name, category]) => palette.of(name, category));
    this.query = query.toLowerCase();
    this.isDimmed = picture.names.map(([name]) => !name.toLowerCase().includes(this.query));
  }

  /** @param {Band} band */
  paint(band) {
    if (band.track.group === "metric") this.#metric(band);
    else if (band.track.group === "steps" && band.isFlat) this.#stepEnds(band);
    else this.#events(band);
    this.context.globalAlpha = 1;
  }

  /** Its left and right on the screen. @param {number} row */
  sides(row) {
    const left = Math.max(this.view.x(this.picture.starts[row]), -4);
    return [left, Math.min(this.view.x(this.picture.end(row)), this.view.width + 4)];
  }

  /** @param {Band} band */
  #events(band) {
    const { context, picture } = this;
    const [first, last] = picture.boundsOf(band.track);
    const pixelNs = this.view.length / this.view.width;
    for (let row = first; row < last; row++) {
      const [left, right] = this.sides(row);
      if (right < left || !isDrawn(picture, band, row)) continue;
      const [top, height] = subtrackOf(band, picture.depth(row));
      const name = picture.nameNumbers[row];
      const { fill, ink } = this.colours[name];
      // Events that are thinner than a pixel are as strong as they are dense.
      const density = picture.totals[row] / Math.max(picture.lengths[row], pixelNs);
      const strength = 0.45 + 0.55 * Math.min(density, 1);
      context.globalAlpha = this.isDimmed[name] ? 0.15 * strength : strength;
      context.fillStyle = picture.category(row) === "wait" ? this.palette.hatch : fill;
      const width = right - left > 4 ? right - left - 0.5 : Math.max(right - left, 1);
      context.fillRect(left, top, width, height > 6 ? height - 1 : height);
      if (width >= NARROWEST_LABELLED && height >= 12 && picture.counts[row] < 2) {
        context.fillStyle = ink;
        this.#label(band, row, top + height / 2);
      }
    }
  }

  /** @param {Band} band @param {number} row @param {number} y */
  #label(band, row, y) {
    const { picture } = this;
    const [left, right] = band.isFlat ? this.#widestUncovered(band, row) : this.sides(row);
    if (right - left < NARROWEST_LABELLED) return;
    const ending = picture.counts[row] ? "" : ", unfinished";
    const label = withoutFolders(picture.name(row)).replace(PREFIXES, "") + ending;
    const room = Math.floor((right - left - 8) / LETTER_WIDTH);
    const shown = label.length > room ? `${label.slice(0, room - 1)}…` : label;
    this.context.fillText(shown, Math.max(left, 0) + 4, y, right - left - 6);
  }

  /** In a flat band, deeper rows are drawn over it. @param {Band} band @param {number} row */
  #widestUncovered(band, row) {
    const { picture } = this;
    const covers = (/** @type {number} */ other) =>
      picture.depth(other) > picture.depth(row) &&
      picture.starts[other] < picture.end(row) &&
      picture.end(other) > picture.starts[row] &&
      isDrawn(picture, band, other);
    const covered = picture.rowsOf(band.track, covers).map((other) => this.sides(other));
    let [from, end] = this.sides(row);
    let widest = [from, from];
    for (const [left, right] of [...covered.sort((a, b) => a[0] - b[0]), [end, end]]) {
      const to = Math.min(left, end);
      if (to - from > widest[1] - widest[0]) widest = [from, to];
      from = Math.max(from, right);
    }
    return widest;
  }

  /** @param {Band} band */
  #stepEnds(band) {
    this.context.fillStyle = this.palette.text;
    this.context.globalAlpha = 0.55;
    for (const row of this.picture.rowsOf(band.track)) {
      const [start, end] = [this.picture.starts[row], this.picture.end(row)].map((time) =>
        this.view.x(time),
      );
      if (end - start < 12) continue;
      for (const x of [start, end]) this.context.fillRect(Math.round(x), band.top, 1, band.height);
    }
  }

  /** The mean of each pixel, and behind it the highest value. @param {Band} band */
  #metric(band) {
    const { context, picture } = this;
    const full = scaleOf(band.track);
    const [means, peaks] = [new Path2D(), new Path2D()];
    for (const row of picture.rowsOf(band.track)) {
      const [left, right] = this.sides(row);
      if (right < left || full <= 0) continue;
      const bar = (/** @type {Path2D} */ path, /** @type {number} */ value) => {
        const height = (band.height * Math.max(value, 0)) / full;
        path.rect(left, band.top + band.height - height, Math.max(right - left, 1), height);
      };
      bar(means, picture.totals[row] / picture.counts[row]);
      bar(peaks, picture.peaks[row]);
    }
    const strength = band.track.label.toLowerCase().includes(this.query) ? 1 : 0.3;
    context.fillStyle = this.palette.accent;
    context.globalAlpha = 0.12 * strength;
    context.fill(peaks);
    context.globalAlpha = 0.35 * strength;
    context.fill(means);
    context.globalAlpha = 1;
    context.fillStyle = this.palette.text;
    context.fillText(`scale: ${measure(full, band.track.unit)}`, 4, band.top + 6);
  }
}

/** The value at the top of a metric's line. nsys says in some names that they are percentages.
 * @param {Track} track */
export function scaleOf({ label, unit, peak }) {
  return (unit || label).includes("%") ? Math.max(peak, 100) : peak;
}

/**
 * A folded line has only a thread's outer ranges, and leaves NCCL's kernels to the collectives.
 * Of the unfinished collectives it has the oldest, which the others would cover.
 * @param {Picture} picture @param {Band} band @param {number} row
 */
export function isDrawn(picture, band, row) {
  if (!band.isFlat) return picture.depth(row) * SUBTRACK < band.height;
  if (band.track.group === "thread") return picture.depth(row) < 2;
  if (band.track.group === "collectives") return !picture.isQueued(row);
  if (band.track.group !== "stream" || picture.category(row) !== "communication") return true;
  return !picture.tracks[band.process].some(({ group }) => group === "collectives");
}
