// Which lines there are, and where each track is drawn within them.

import { counted } from "ranktape/format.js";
import { idOf } from "ranktape/timeline/arrangement.js";

/** @import { Arrangement } from "ranktape/timeline/arrangement.js" */
/** @import { Process, Track } from "ranktape/timeline/types.js" */

export const SUBTRACK = 16;
const STRIPE = 15;
const FOLDED = 17;
const COMPACT = 4;
const METRIC = 26;
const HEADING = 22;
const MOST_ROOMY_RANKS = 16;
const STRIPES = [["phases", "thread"], ["stream"], ["collectives"]];

/**
 * @typedef {object} Band A track's place. In a flat one, its depths lie over each other.
 * @property {string} process
 * @property {Track} track
 * @property {number} top
 * @property {number} height
 * @property {boolean} isFlat
 */

/**
 * @typedef {object} Line
 * @property {"node" | "process" | "track" | "hidden" | "missing"} kind
 * @property {string} id
 * @property {string} label
 * @property {Process} process
 * @property {number} top
 * @property {number} height
 * @property {Band[]} bands
 * @property {number[]} [ranks] Those that it stands for.
 * @property {boolean} [isPinned]
 * @property {boolean} [isHidden] It is shown only since its process's hidden tracks are open.
 */

/**
 * Pinned lines come first, and then one for the missing ranks.
 * @param {Process[]} processes
 * @param {Map<string, Track[]>} tracks Those that are known so far.
 * @param {Arrangement} arrangement
 */
export function layOut(processes, tracks, arrangement) {
  const { open, pinned, isCompact } = arrangement;
  /** @type {Line[]} */
  const lines = [];
  const missing = processes.filter(({ state }) => state === "missing");
  const shown =
    missing.length > 1 ? processes.filter(({ state }) => state !== "missing") : processes;
  const ranks = shown.filter(({ role }) => role === "main");
  const hasNodes = new Set(ranks.map(({ host }) => host)).size > 1 && !isCompact;
  const hasAttempts = processes.some(({ attempt }) => attempt > 0);
  const usual = isCompact ? COMPACT : ranks.length > MOST_ROOMY_RANKS ? FOLDED : 0;
  const ofAttempt = (/** @type {Process} */ it) => (hasAttempts ? `, attempt ${it.attempt}` : "");
  let top = 0;
  /** @param {Omit<Line, "top" | "bands"> & {bands?: Band[]}} line */
  const add = (line) => {
    lines.push({ bands: [], ...line, top });
    top += line.height;
  };
  /** @param {Process} process @param {number} height @param {Partial<Line>} [more] */
  const addProcess = (process, height, more) => {
    const { id, role, rank } = process;
    const [label, own] = [nameOf(process) + ofAttempt(process), tracks.get(id) ?? []];
    const ranks = role === "main" && rank !== null ? [rank] : [];
    add({ kind: "process", id, label, process, ranks, ...fold(id, own, top, height), ...more });
  };
  /** @param {Process} process @param {Track} track @param {Partial<Line>} [more] */
  const addTrack = (process, track, more) => {
    const id = idOf(process.id, track.key);
    const depths = open.has(id) ? track.depths : shallow(track);
    const height = track.group === "metric" ? METRIC : depths * SUBTRACK;
    const bands = [{ process: process.id, track, top: top + 2, height, isFlat: false }];
    add({ kind: "track", id, label: track.label, process, height: height + 5, bands, ...more });
  };
  /** @param {Process} process */
  const addTracks = (process) => {
    const own = (tracks.get(process.id) ?? []).filter(
      (track) => hasOwnLine(track) && !pinned.has(idOf(process.id, track.key)),
    );
    const hidden = own.filter((track) => arrangement.hides(process.id, track));
    for (const track of own) if (!hidden.includes(track)) addTrack(process, track);
    if (!hidden.length) return;
    const id = idOf(process.id, "hidden");
    add({
      kind: "hidden",
      id,
      label: counted(hidden.length, "hidden track"),
      process,
      height: HEADING,
    });
    for (const track of open.has(id) ? hidden : []) addTrack(process, track, { isHidden: true });
  };

  for (const id of pinned) {
    const process = processes.find((other) => other.id === id.split(".")[0]);
    if (!process) continue;
    const track = tracks.get(process.id)?.find(({ key }) => idOf(process.id, key) === id);
    const label = `${nameOf(process)}: ${track?.label}`;
    // Until a process's tracks are known its own line stands in, which has them loaded.
    if (track) addTrack(process, track, { label, isPinned: true });
    else if (id === process.id || !tracks.has(process.id))
      addProcess(process, 0, { id, isPinned: true });
  }
  for (const attempt of new Set(missing.length > 1 ? missing.map((it) => it.attempt) : [])) {
    const own = missing.filter((process) => process.attempt === attempt);
    const [process, ranks] = [own[0], own.map(({ rank }) => rank ?? 0).sort((a, b) => a - b)];
    const label = counted(own.length, "rank") + ofAttempt(process);
    add({ kind: "missing", id: process.id, label, process, ranks, height: HEADING + 2 });
  }
  /** @type {Process | undefined} */
  let main;
  for (const process of shown) {
    const isHelper = process.role !== "main" && process.rank !== null;
    if (isHelper && !(main && open.has(main.id))) continue;
    if (hasNodes && (!main || process.host !== lines.at(-1)?.process.host)) {
      const label = process.host ?? "no host";
      add({ kind: "node", id: `node ${process.id}`, label, process, height: HEADING });
    }
    if (!isHelper) main = process;
    addProcess(process, open.has(process.id) ? 0 : usual);
    if (open.has(process.id)) addTracks(process);
  }
  return lines;
}

/** Moves the pinned lines to `top`, and gives their height. @param {Line[]} lines @param {number} top */
export function movePinned(lines, top) {
  const pinned = lines.filter(({ isPinned }) => isPinned);
  const shift = top - (pinned[0]?.top ?? 0);
  for (const line of pinned) for (const part of [line, ...line.bands]) part.top += shift;
  return pinned.reduce((sum, { height }) => sum + height, 0);
}

/** @param {Line} line @param {number[]} ranks */
export function hasRankOf(line, ranks) {
  return line.ranks?.some((rank) => ranks.includes(rank)) ?? false;
}

/** Such as "No trace of ranks 0-2, 5". @param {Line} line */
export function whoIsMissing({ ranks = [] }) {
  const firsts = ranks.filter((rank, place) => ranks[place - 1] !== rank - 1);
  const lasts = ranks.filter((rank, place) => ranks[place + 1] !== rank + 1);
  const runs = firsts.map((first, at) => (first === lasts[at] ? first : `${first}-${lasts[at]}`));
  return `No trace of rank${ranks.length > 1 ? "s" : ""} ${runs.join(", ")}`;
}

/** The folded line shows the others in full. @param {Track} track */
function hasOwnLine({ group, depths }) {
  return group !== "phases" && (group !== "collectives" || depths > 1);
}

/** How many of its depths are shown until then. @param {Track} track */
export function shallow({ group, depths }) {
  return Math.min(depths, group === "samples" || group === "python" ? 4 : 14);
}

/** @param {Process} process */
export function nameOf({ rank, role, pid }) {
  if (role === "main") return rank === null ? `pid ${pid}` : `rank ${rank}`;
  return `${role} ${pid}`;
}

/**
 * A process as one line: its host, its GPU and its collectives, each in a stripe.
 * @param {string} process @param {Track[]} tracks @param {number} top @param {number} fixedHeight
 */
function fold(process, tracks, top, fixedHeight) {
  const folded = tracks.filter(({ inFold }) => inFold);
  const stripes = STRIPES.map((groups) => folded.filter(({ group }) => groups.includes(group)));
  const filled = stripes.filter((stripe) => stripe.length);
  const height = fixedHeight || Math.max(filled.length * STRIPE + 7, 24);
  const margin = fixedHeight === COMPACT ? 0 : fixedHeight ? 1 : 3;
  const each = (height - 2 * margin - 1) / filled.length;
  const bands = filled.flatMap((stripe, place) =>
    stripe.map((track) => {
      return { process, track, top: top + margin + place * each, height: each, isFlat: true };
    }),
  );
  const steps = folded.filter(({ group }) => group === "steps");
  bands.unshift(...steps.map((track) => ({ process, track, top, height, isFlat: true })));
  return { height, bands };
}

/** The top of a row, and its height. @param {Band} band @param {number} depth */
export function subtrackOf(band, depth) {
  return band.isFlat ? [band.top, band.height] : [band.top + depth * SUBTRACK, SUBTRACK];
}
