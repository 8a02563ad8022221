// The tensors' memory over time, stacked by holder.
import { addChart, escaped, tint } from "ranktape/report/charts.js";
import { colourKey } from "ranktape/report/columns.js";
import { unitOf } from "ranktape/report/metrics.js";

/**
 * @typedef {{holder: string, name: string, is_line: boolean, bytes: number[]}} Band
 * @typedef {{times_s: number[], bands: Band[]}} HolderChart
 */

const HEIGHT = 280;
/** @type {Record<string, [colour: string, opacity: number]>} */
const FILLS = {
  unknown: ["other", 0.45],
  parameters: ["data", 0.9],
  buffers: ["data", 0.5],
  optimizer: ["optimizer", 0.9],
  distributed: ["transfer", 0.45],
  gradients: ["backward", 0.9],
  other: ["other", 0.9],
  activations: ["forward", 0.9],
  backward: ["transfer", 0.9],
  update: ["optimizer", 0.45],
};
/** @type {[colour: string, opacity: number][]} */
const LINE_FILLS = [
  ["wait", 0.9],
  ["gc", 0.9],
  ["wait", 0.5],
  ["gc", 0.5],
];

/** @param {HolderChart[]} charts */
export function mountHolders(charts) {
  for (const place of document.querySelectorAll("[data-holders]")) {
    if (!(place instanceof HTMLElement)) continue;
    const chart = charts[Number(place.dataset.holders)];
    const key = chart.bands.map((band) => {
      const [colour, opacity] = fillOf(band, chart.bands);
      return { title: band.name, colour, opacity, isSolid: true };
    });
    place.before(colourKey(key));
    addChart({ place, figure: () => chartOf(chart) }, HEIGHT);
  }
}

/** @param {Band} band @param {Band[]} bands */
function fillOf(band, bands) {
  const lines = bands.filter((other) => other.is_line);
  return band.is_line ? LINE_FILLS[lines.indexOf(band) % LINE_FILLS.length] : FILLS[band.holder];
}

/** @param {HolderChart} chart */
function chartOf({ times_s, bands }) {
  const totals = times_s.map((_, at) => bands.reduce((sum, band) => sum + band.bytes[at], 0));
  const [size, unit] = unitOf({ unit: "B", least: 0, greatest: Math.max(...totals) });
  // A snapshot with no history has one moment, and an area would have no width.
  const isMoment = times_s[0] === times_s.at(-1);
  const data = bands.map((band) => {
    const fill = tint(...fillOf(band, bands));
    const y = band.bytes.map((bytes) => bytes / size);
    return {
      ...(isMoment
        ? { type: "bar", x: times_s.slice(-1), y: y.slice(-1), marker: { color: fill } }
        : { stackgroup: "all", mode: "lines", x: times_s, y, fillcolor: fill }),
      line: { width: 0, shape: "hv", color: fill },
      name: escaped(band.name),
      hovertemplate: `%{y:.3~r} ${unit}`,
    };
  });
  return {
    data,
    layout: {
      margin: { l: 8, r: 10, t: 10, b: 24 },
      barmode: "stack",
      hovermode: "x unified",
      xaxis: {
        ticksuffix: " s",
        showgrid: false,
        tickangle: 0,
        hoverformat: ".3f",
        visible: !isMoment,
      },
      yaxis: { ticksuffix: ` ${unit}`, automargin: true, rangemode: "tozero" },
    },
  };
}
