import { fromBase64 } from "ranktape/data.js";

/** @import { Encoded, Event, Track } from "ranktape/timeline/types.js" */

const DEPTH_BITS = 8;

/** The rows of some tracks, as columns. Those of a track are together, by depth and then start. */
export class Picture {
  /** @type {Map<number, [number, number]>} */
  #bounds = new Map();
  /** @type {Map<number, number>} */
  #oldestUnfinished = new Map();

  /** @param {Encoded} encoded */
  constructor({ tracks, names, rows, share = 1, isWhole = true }) {
    const bytes = (/** @type {string} */ column) => fromBase64(rows[column] ?? "").buffer;
    this.tracks = tracks;
    this.names = names;
    this.share = share;
    this.isWhole = isWhole;
    this.starts = new Float64Array(bytes("start"));
    this.lengths = new Float64Array(bytes("length"));
    this.nameNumbers = new Uint32Array(bytes("name"));
    this.subtracks = new Uint32Array(bytes("subtrack"));
    /** 0 for an event that never ended; over 1 for several that are drawn as one. */
    this.counts = new Uint32Array(bytes("count"));
    this.links = new Uint32Array(bytes("link"));
    this.totals = new Float32Array(bytes("total"));
    this.peaks = new Float32Array(bytes("peak"));
    for (let row = 0, first = 0; row < this.subtracks.length; row++) {
      const track = this.subtracks[row] >>> DEPTH_BITS;
      if (!this.counts[row]) {
        const oldest = this.#oldestUnfinished.get(track);
        if (oldest === undefined || this.starts[row] < this.starts[oldest])
          this.#oldestUnfinished.set(track, row);
      }
      if (row + 1 === this.subtracks.length || this.subtracks[row + 1] >>> DEPTH_BITS !== track) {
        this.#bounds.set(track, [first, row + 1]);
        first = row + 1;
      }
    }
  }

  /** @param {Track} track */
  boundsOf(track) {
    return this.#bounds.get(track.number) ?? [0, 0];
  }

  /** @param {Track} track @param {(row: number) => boolean} isWanted */
  rowsOf(track, isWanted = () => true) {
    const [first, last] = this.boundsOf(track);
    const found = [];
    for (let row = first; row < last; row++) if (isWanted(row)) found.push(row);
    return found;
  }

  /** Whether it never ended, and neither did an earlier one of its track. @param {number} row */
  isQueued(row) {
    const track = this.subtracks[row] >>> DEPTH_BITS;
    return !this.counts[row] && this.#oldestUnfinished.get(track) !== row;
  }

  /** @param {number} row */
  end(row) {
    return this.starts[row] + this.lengths[row];
  }

  /** @param {number} row */
  depth(row) {
    return this.subtracks[row] & ((1 << DEPTH_BITS) - 1);
  }

  /** @param {number} row */
  name(row) {
    return this.names[this.nameNumbers[row]][0];
  }

  /** @param {number} row */
  category(row) {
    return this.names[this.nameNumbers[row]][1];
  }

  /** @param {string} process @param {Track} track @param {number} row @returns {Event} */
  event(process, track, row) {
    const stretch = { start: this.starts[row], end: this.end(row) };
    return { process, track: track.key, name: this.name(row), ...stretch };
  }

  /** @param {Event} event */
  find(event) {
    const track = this.tracks[event.process]?.find(({ key }) => key === event.track);
    const distance = (/** @type {number} */ row) =>
      Math.abs(this.end(row) - event.end) + Number(!event.name.startsWith(this.name(row))) / 2;
    const rows = track ? this.rowsOf(track, (row) => this.starts[row] === event.start) : [];
    const [row] = rows
      .filter((other) => this.counts[other] < 2)
      .sort((a, b) => distance(a) - distance(b));
    return track && row !== undefined ? { track, row } : null;
  }
}

export const NO_PICTURE = new Picture({ tracks: {}, names: [], rows: {} });
