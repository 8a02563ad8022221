// Moves that take the view elsewhere at once. Each is announced, so that Back can undo it.

import { idOf } from "ranktape/timeline/arrangement.js";
import { hasRankOf } from "ranktape/timeline/layout.js";

/** @import { Event, Place, Process, Stretch, Track } from "ranktape/timeline/types.js" */
/** @import { Widget } from "ranktape/timeline/widget.js" */

const METRICS = "7."; // how the key of a metric's track begins
const MOST_PINNED = 4;

/** @param {Widget} widget */
function announce(widget) {
  widget.dispatchEvent(new CustomEvent("jump"));
}

/** @param {Widget} widget @param {Place} place */
export function goToPlace(widget, place) {
  announce(widget);
  widget.show(place);
}

/** @param {Widget} widget @param {Stretch?} stretch Null for everything. */
export function fit(widget, stretch) {
  announce(widget);
  if (stretch) widget.view.frame(stretch);
  else widget.view.show(widget.view.limits);
}

/** Says whether the job has it. @param {Widget} widget @param {number} rank */
export function goToRank(widget, rank) {
  if (!widget.lines.some((line) => hasRankOf(line, [rank]))) return false;
  announce(widget);
  widget.scrollTo((line) => !line.isPinned && hasRankOf(line, [rank]));
  return true;
}

/** @param {Widget} widget @param {Event} event */
export function goTo(widget, event) {
  announce(widget);
  reveal(widget, event);
}

/** Opens a rank at the stack in which it was last seen, at the user's line if that is known.
 * @param {Widget} widget @param {Place} place @param {number | undefined} rank @param {string?} [where] */
export async function goToStack(widget, place, rank, where) {
  goToPlace(widget, place);
  const process = widget.outline.processes.findLast((it) => it.role === "main" && it.rank === rank);
  if (!process || process.state === "missing" || !widget.canOpen(process.id)) return;
  widget.arrangement.open.add(process.id);
  widget.arrange();
  const frame = await widget.source.lastFrame(process.id, where).catch(() => null);
  if (!frame) return;
  // The stack may lie far below, and the hang shows best beside a rank that waits.
  const isPeer = (/** @type {Process} */ it) =>
    it.role === "main" &&
    it.attempt === process.attempt &&
    it.state !== "missing" &&
    !place.ranks.includes(it.rank ?? -1);
  const peer = widget.outline.processes.find(isPeer);
  for (const it of [peer, process]) if (it) widget.arrangement.pinned.add(it.id);
  reveal(widget, frame);
}

/** Shows everything, below those metrics that rise highest among the wanted ones.
 * @param {Widget} widget @param {string[]} processes @param {(track: Track, process: string) => boolean} isWanted */
export async function goToMetrics(widget, processes, isWanted) {
  const { start } = widget.outline;
  const area = { start, end: start, tracks: Object.fromEntries(processes.map((id) => [id, []])) };
  let picture = await widget.source.picture(area, 1);
  while (!picture.isWhole) picture = await widget.source.picture(area, 1);
  const found = processes.flatMap((id) =>
    (picture.tracks[id] ?? [])
      .filter((track) => track.group === "metric" && !track.isZero && isWanted(track, id))
      .map(({ key, peak }) => ({ id: idOf(id, key), peak })),
  );
  found.sort((a, b) => b.peak - a.peak);
  for (const { id } of found.slice(0, MOST_PINNED)) widget.arrangement.pinned.add(id);
  fit(widget, null);
  widget.arrange();
}

/** Opens its process and its track, and brings it into view. @param {Widget} widget @param {Event} event */
function reveal(widget, event) {
  const { open, hidden } = widget.arrangement;
  const rank = widget.processOf(event.process)?.rank;
  for (const other of widget.outline.processes) {
    const isItsRank = other.role === "main" && other.rank !== null && other.rank === rank;
    if (other.id === event.process || isItsRank) open.add(other.id);
  }
  const id = idOf(event.process, event.track);
  const isMetric = event.track.startsWith(METRICS);
  if (isMetric || hidden.has(id)) hidden.set(id, false);
  open.add(id);
  widget.arrange();
  widget.view.reveal(event);
  if (!isMetric) return widget.select(event);
  const { start, end } = widget.view;
  widget.selectArea({ start, end, tracks: { [event.process]: [event.track] } });
  widget.scrollTo((line) => line.id === id);
}
