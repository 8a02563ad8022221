/** @import { Track } from "ranktape/timeline/types.js" */

/** How the user has arranged the lines. An id is a process's, or what `idOf` gives. */
export class Arrangement {
  /** @type {Set<string>} */ open = new Set();
  /** In the order in which they are shown. @type {Set<string>} */ pinned = new Set();
  /** The tracks that were hidden, or shown, on purpose. @type {Map<string, boolean>} */
  hidden = new Map();
  isCompact = false;

  /** @param {string} process @param {Track} track */
  hides(process, track) {
    return this.hidden.get(idOf(process, track.key)) ?? track.isZero;
  }

  /** @param {"open" | "pinned"} which @param {string} id */
  toggle(which, id) {
    if (!this[which].delete(id)) this[which].add(id);
  }
}

/** A track's id, or with "hidden" that of a process's hidden tracks.
 * @param {string} process @param {string} key */
export function idOf(process, key) {
  return `${process}.${key}`;
}
