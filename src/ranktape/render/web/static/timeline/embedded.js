// Answers from the rows that a page has with it.

import { Picture } from "ranktape/timeline/picture.js";

/** @import { Area, Details, Encoded, Event, Source, Total } from "ranktape/timeline/types.js" */

const SUMMED = ["thread", "python", "stream", "notes", "collectives"];

/** @param {Encoded} encoded @returns {Source} */
export function embedded(encoded) {
  const picture = new Picture(encoded);
  return {
    picture: async () => picture,
    details: async (event) => details(picture, event),
    selection: async (area) => selection(picture, area),
  };
}

/** @param {Picture} picture @param {Event} event @returns {Details} */
function details(picture, event) {
  const found = picture.find(event);
  if (!found) return { fields: {}, related: [] };
  const link = picture.links[found.row];
  const other = { thread: "stream", stream: "thread" }[found.track.group];
  const relation = other === "stream" ? "launches" : "launched by";
  const related = picture.tracks[event.process]
    .filter(({ group }) => group === other && link)
    .flatMap((track) =>
      picture
        .rowsOf(track, (row) => picture.links[row] === link && picture.counts[row] === 1)
        .map((row) => ({ ...picture.event(event.process, track, row), relation })),
    );
  return { fields: picture.counts[found.row] ? {} : { end_reason: "unfinished" }, related };
}

/** @param {Picture} picture @param {Area} area */
function selection(picture, area) {
  /** @type {Map<string, Total & {total: number, longest: number}>} */
  const totals = new Map();
  let isRough = false;
  for (const [process, keys] of Object.entries(area.tracks)) {
    const tracks = (picture.tracks[process] ?? []).filter(
      ({ key, group }) => SUMMED.includes(group) && (keys?.includes(key) ?? true),
    );
    const touches = (/** @type {number} */ row) =>
      picture.starts[row] <= area.end && picture.end(row) >= area.start;
    for (const row of tracks.flatMap((track) => picture.rowsOf(track, touches))) {
      const name = picture.name(row);
      const own = totals.get(name) ?? { name, count: 0, total: 0, mean: 0, longest: 0 };
      own.count += picture.counts[row] || 1;
      own.total += picture.counts[row] > 1 ? picture.totals[row] : picture.lengths[row];
      own.mean = own.total / own.count;
      own.longest = Math.max(own.longest, picture.peaks[row]);
      totals.set(name, own);
      isRough ||= picture.counts[row] > 1;
    }
  }
  const rows = [...totals.values()].sort((a, b) => b.total - a.total);
  const caveat = isRough
    ? "Short events count under their longest neighbour; `ranktape view` is exact."
    : "";
  return { rows, count: rows.reduce((sum, row) => sum + row.count, 0), names: rows.length, caveat };
}
