// Answers from the rows that a page has with it.

import { Picture } from "ranktape/timeline/picture.js";

/** @import { Area, Details, Encoded, Event, Source, Total, Track } from "ranktape/timeline/types.js" */

const SUMMED = ["thread", "python", "stream", "notes", "collectives"];
const MOST_RELATED = 100;

/** @typedef {{event: Event, details: Details}} LastSeen The stack of a rank that stopped. */

/** @param {Encoded} encoded @param {LastSeen?} lastSeen @returns {Source} */
export function embedded(encoded, lastSeen) {
  const picture = new Picture(encoded);
  return {
    picture: async () => picture,
    details: async (event) =>
      event === lastSeen?.event ? lastSeen.details : details(picture, event),
    lastFrame: async () => lastSeen?.event ?? null,
    selection: async (area) => selection(picture, area),
  };
}

/** @param {Picture} picture @param {Event} event @returns {Details} */
function details(picture, event) {
  const found = picture.find(event);
  if (!found) return { fields: {}, related: [] };
  const { track, row } = found;
  const isUnfinished = !picture.counts[row];
  if (track.group === "samples")
    return { fields: {}, related: [], stack: stack(picture, track, row) };
  const isWithin = (/** @type {number} */ call) =>
    picture.starts[call] >= event.start &&
    picture.end(call) <= event.end &&
    picture.counts[call] < 2;
  const isOnHost = track.group === "thread";
  const links = new Set(
    (isOnHost ? picture.rowsOf(track, isWithin) : [row]).map((it) => picture.links[it]),
  );
  links.delete(0);
  const other = { thread: "stream", stream: "thread" }[track.group];
  const relation = isOnHost ? "launches" : "launched by";
  const related = picture.tracks[event.process]
    .filter(({ group }) => group === other)
    .flatMap((own) =>
      picture
        .rowsOf(own, (it) => links.has(picture.links[it]) && picture.counts[it] === 1)
        .map((it) => ({ ...picture.event(event.process, own, it), relation })),
    );
  related.sort((a, b) => a.start - b.start);
  return { fields: {}, related: related.slice(0, MOST_RELATED), isUnfinished };
}

/** At the end of a frame's bar. @param {Picture} picture @param {Track} track @param {number} row */
function stack(picture, track, row) {
  const time = picture.end(row);
  const rows = picture.rowsOf(track, (it) => picture.starts[it] < time && picture.end(it) >= time);
  return rows.reverse().map((it) => ({ frame: picture.name(it), isOwn: false }));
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
      const cut = Math.min(picture.end(row), area.end) - Math.max(picture.starts[row], area.start);
      const isMerged = picture.counts[row] > 1;
      own.total += isMerged ? (picture.totals[row] * cut) / (picture.lengths[row] || 1) : cut;
      own.mean = own.total / own.count;
      own.longest = Math.max(own.longest, isMerged ? Math.min(picture.peaks[row], cut) : cut);
      totals.set(name, own);
      isRough ||= isMerged;
    }
  }
  const rows = [...totals.values()].sort((a, b) => b.total - a.total);
  const caveat = isRough
    ? "Short events count under their longest neighbour; `ranktape view` is exact."
    : "";
  return { rows, count: rows.reduce((sum, row) => sum + row.count, 0), names: rows.length, caveat };
}
