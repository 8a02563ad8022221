// Which lines there are, and where each track is drawn within them.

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
 * @property {"node" | "process" | "track"} kind
 * @property {string} label
 * @property {Process} process
 * @property {number} top
 * @property {number} height
 * @property {Band[]} bands
 */

/**
 * @param {Process[]} processes
 * @param {Map<string, Track[]>} tracks Those that are known so far.
 * @param {Set<string>} open
 * @param {boolean} isCompact
 */
export function layOut(processes, tracks, open, isCompact) {
  /** @type {Line[]} */
  const lines = [];
  const ranks = processes.filter(({ role }) => role === "main");
  const hasNodes = new Set(ranks.map(({ host }) => host)).size > 1 && !isCompact;
  const hasAttempts = ranks.some(({ attempt }) => attempt > 0);
  const usual = isCompact ? COMPACT : ranks.length > MOST_ROOMY_RANKS ? FOLDED : 0;
  let top = 0;
  /** @param {Omit<Line, "top">} line */
  const add = (line) => {
    lines.push({ ...line, top });
    top += line.height;
  };

  /** @type {Process | undefined} */
  let main;
  for (const process of processes) {
    const isHelper = process.role !== "main" && process.rank !== null;
    if (isHelper && !(main && open.has(main.id))) continue;
    if (hasNodes && process.host !== lines.at(-1)?.process.host) {
      add({ kind: "node", label: process.host ?? "no host", process, height: HEADING, bands: [] });
    }
    if (!isHelper) main = process;
    const own = tracks.get(process.id) ?? [];
    const isOpen = open.has(process.id);
    const label = nameOf(process) + (hasAttempts ? `, attempt ${process.attempt}` : "");
    add({ kind: "process", label, process, ...fold(process.id, own, top, isOpen ? 0 : usual) });
    for (const track of isOpen ? own.filter(hasOwnLine) : []) {
      const shown = open.has(idOf(process.id, track.key)) ? track.depths : shallow(track);
      const height = track.group === "metric" ? METRIC : shown * SUBTRACK;
      const band = { process: process.id, track, top: top + 2, height, isFlat: false };
      add({ kind: "track", label: track.label, process, height: height + 5, bands: [band] });
    }
  }
  return lines;
}

/** The folded line shows the others in full. @param {Track} track */
function hasOwnLine({ group, depths }) {
  return group !== "phases" && (group !== "collectives" || depths > 1);
}

/** By which a deep track is opened. @param {string} process @param {string} key */
export function idOf(process, key) {
  return `${process}.${key}`;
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
