import { NO_PICTURE } from "ranktape/timeline/picture.js";

/** @import { Line } from "ranktape/timeline/layout.js" */
/** @import { Area, Source, Track } from "ranktape/timeline/types.js" */
/** @import { Viewport } from "ranktape/timeline/viewport.js" */

const MARGIN = 0.25; // of the view, on each side, so that a small move needs no request
const COARSER = 1.3;

/** Keeps a picture of what is in sight. An overview is shown at once, and then refined. */
export class Loader {
  picture = NO_PICTURE;
  /** @type {Map<string, Track[]>} */
  tracks = new Map();
  /** Whether a picture of something else is awaited. Only one is, at a time. */
  isBusy = false;
  failure = "";
  /** @type {Area | null} */
  #loaded = null;
  #turn = 0;

  /** @param {Source} source @param {() => void} arrived */
  constructor(source, arrived) {
    this.source = source;
    this.arrived = arrived;
  }

  forget() {
    this.#turn++;
    this.isBusy = false;
    this.#loaded = null;
    this.picture = NO_PICTURE;
    this.tracks.clear();
  }

  /** @param {Viewport} view @param {Line[]} lines */
  keepUp(view, lines) {
    /** @type {Record<string, string[]>} */
    const tracks = {};
    for (const { kind, process, bands } of lines.filter(
      (line) => line.process.state !== "missing",
    )) {
      tracks[process.id] ??= [];
      if (kind === "track") tracks[process.id].push(bands[0].track.key);
    }
    if (this.isBusy || this.#covers(view, tracks)) return;
    const margin = view.length * MARGIN;
    const area = { start: view.start - margin, end: view.end + margin, tracks };
    this.isBusy = true;
    this.#loaded = area; // a failure is not asked for again until the view moves
    this.#load(area, Math.ceil(view.width * (1 + 2 * MARGIN)), false);
  }

  /** @param {Area} area @param {number} pixels @param {boolean} inFullDetail */
  async #load(area, pixels, inFullDetail) {
    const turn = ++this.#turn;
    try {
      const picture = await this.source.picture(area, pixels, inFullDetail);
      if (turn !== this.#turn) return;
      this.picture = picture;
      this.failure = "";
      for (const [id, own] of Object.entries(picture.tracks)) this.tracks.set(id, own);
      if (!picture.isWhole) this.#loaded = null;
      else if (picture.share < 1) this.#load(area, pixels, true);
    } catch (error) {
      if (turn !== this.#turn) return;
      this.failure = error instanceof Error ? error.message : `${error}`;
    }
    this.isBusy = false;
    this.arrived();
  }

  /** @param {Viewport} view @param {Record<string, string[]>} tracks */
  #covers(view, tracks) {
    const loaded = this.#loaded;
    if (!loaded || view.start < loaded.start || view.end > loaded.end) return false;
    if (loaded.end - loaded.start > view.length * (1 + 2 * MARGIN) * COARSER) return false;
    return Object.entries(tracks).every(
      ([id, keys]) => id in loaded.tracks && keys.every((key) => loaded.tracks[id]?.includes(key)),
    );
  }
}
