// A stacked bar for each rank or GPU.
import { addChart, escaped, leftMargin, marked, tickCount, tint } from "ranktape/report/charts.js";
import { colourKey, figure } from "ranktape/report/columns.js";
import { colour } from "ranktape/theme.js";

/** @import { Owner } from "ranktape/report/contents.js" */
/** @typedef {{key: string, title: string, colour: string}} Kind */

/** @type {Kind[]} */
export const PHASES = [
  { key: "data", title: "data", colour: "data" },
  { key: "forward", title: "forward", colour: "forward" },
  { key: "backward", title: "backward", colour: "backward" },
  { key: "optimizer", title: "optimizer", colour: "optimizer" },
  { key: "gc", title: "gc", colour: "gc" },
  { key: "other", title: "other", colour: "other" },
  { key: "wait", title: "wait", colour: "wait" },
  { key: "transfer", title: "transfer", colour: "transfer" },
  { key: "unsplit", title: "wait or transfer", colour: "muted" },
];

/** A history has pauses too, and cannot tell a wait from a transfer. @type {Kind[]} */
export const HISTORY_PHASES = [
  ...PHASES.slice(0, -3),
  { key: "compile", title: "compile", colour: "muted" },
  { key: "checkpoint", title: "checkpoint", colour: "transfer" },
  { key: "evaluation", title: "evaluation", colour: "evaluation" },
  { key: "collective", title: "in collectives", colour: "wait" },
];

const DARK_COLOURS = ["backward", "optimizer"];
const LEAST_LABELLED = 38; // pixels

/** @param {Kind[]} kinds @param {Owner[]} owners */
export function present(kinds, owners) {
  return kinds.filter((kind) => owners.some((owner) => (owner.parts[kind.key] ?? 0) >= 0.001));
}

/** @param {HTMLElement} place @param {Owner[]} owners @param {Kind[]} allKinds */
export function addBars(place, owners, allKinds) {
  const kinds = present(allKinds, owners);
  const rows = owners.map((_, row) => row);
  const totals = owners.map((owner) =>
    kinds.reduce((sum, { key }) => sum + (owner.parts[key] ?? 0), 0),
  );
  const longest = Math.max(...totals);
  const pitch = owners.length > 8 ? 22 : 30;
  const left = leftMargin(owners);
  /** @param {Kind} kind @param {number} width */
  const trace = (kind, width) => {
    const times = owners.map((owner) => owner.parts[kind.key] ?? 0);
    return {
      type: "bar",
      orientation: "h",
      x: times,
      y: rows,
      marker: { ...fill(kind.colour), line: { color: colour("page"), width: 1 } },
      text: times.map((ms) => ((ms / longest) * (width - left) > LEAST_LABELLED ? figure(ms) : "")),
      textposition: "inside",
      constraintext: "none",
      textangle: 0,
      insidetextanchor: "middle",
      textfont: { color: labelColour(kind.colour), size: 11 },
      hoverinfo: "text",
      hovertext: owners.map(
        (owner, row) => `<b>${escaped(owner.name)}</b><br>${kind.title}: ${figure(times[row])} ms`,
      ),
    };
  };
  /** @param {number} width */
  const layout = (width) => ({
    barmode: "stack",
    bargap: 0.2,
    margin: { l: left, r: 16, t: 2, b: 24 },
    xaxis: {
      ticksuffix: " ms",
      range: [0, longest],
      tickformat: ",~f",
      nticks: tickCount(width),
      tickangle: 0,
    },
    yaxis: {
      tickvals: rows,
      ticktext: owners.map(marked),
      range: [owners.length - 0.5, -0.5],
      showgrid: false,
    },
  });
  place.before(colourKey(kinds));
  addChart(
    {
      place,
      figure: (width) => ({ data: kinds.map((kind) => trace(kind, width)), layout: layout(width) }),
    },
    26 + pitch * owners.length,
  );
}

/** @param {string} name */
function fill(name) {
  if (name !== "wait") return { color: colour(name) };
  const stripes = { shape: "/", size: 5, solidity: 0.2, fgcolor: colour(name), fgopacity: 0.55 };
  return { color: tint(name, 0.2), pattern: { ...stripes, bgcolor: tint(name, 0.2) } };
}

/** @param {string} background */
function labelColour(background) {
  if (background === "other" || background === "wait") return colour("text");
  if (background === "muted") return colour("page");
  return DARK_COLOURS.includes(background) ? "#fff" : "#14171c";
}
