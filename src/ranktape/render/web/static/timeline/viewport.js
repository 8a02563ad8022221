/** @import { Stretch } from "ranktape/timeline/types.js" */

const SHORTEST = 100;
const MARGIN = 0.02;

/** The stretch of time that is on the screen. */
export class Viewport {
  start = 0;
  end = 1;
  width = 1;

  /** @param {Stretch} limits @param {() => void} changed */
  constructor(limits, changed) {
    this.limits = limits;
    this.changed = changed;
  }

  get length() {
    return this.end - this.start;
  }

  /** @param {number} time */
  x(time) {
    return ((time - this.start) * this.width) / this.length;
  }

  /** @param {number} x */
  time(x) {
    return this.start + (x * this.length) / this.width;
  }

  /** @param {Stretch} stretch */
  show({ start, end }) {
    const whole = Math.max(this.limits.end - this.limits.start, SHORTEST);
    const [first, longest] = [this.limits.start - whole * MARGIN, whole * (1 + 2 * MARGIN)];
    const length = Math.min(Math.max(end - start, SHORTEST), longest);
    const wanted = (start + end - length) / 2;
    this.start = Math.round(Math.min(Math.max(wanted, first), first + longest - length));
    this.end = this.start + Math.round(length);
    this.changed();
  }

  /** Under 1 is closer. What is at `x` stays there. @param {number} factor @param {number} x */
  zoom(factor, x) {
    const [fixed, scale] = [this.time(x), Math.max(factor, SHORTEST / this.length)];
    const moved = (/** @type {number} */ time) => fixed + (time - fixed) * scale;
    this.show({ start: moved(this.start), end: moved(this.end) });
  }

  /** @param {number} pixels */
  pan(pixels) {
    this.show({ start: this.time(pixels), end: this.time(this.width + pixels) });
  }

  /** @param {Stretch} stretch */
  frame({ start, end }) {
    const margin = Math.max(end - start, 1000) / 2;
    this.show({ start: start - margin, end: end + margin });
  }

  /** Moves only if it is out of sight, or too thin to see. @param {Stretch} stretch */
  reveal(stretch) {
    const { start, end } = stretch;
    if (this.x(end) - this.x(start) < 3 && end > start) this.frame(stretch);
    else if (end < this.start || start > this.end) this.pan(this.x(start) - this.width / 3);
  }
}
