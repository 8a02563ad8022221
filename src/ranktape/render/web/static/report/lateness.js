// The heat map of ranks and steps, and the steps' lengths under it.
import { byId, element } from "ranktape/dom.js";
import { number } from "ranktape/format.js";
import { addChart, escaped, leftMargin, marked, tickCount, tint } from "ranktape/report/charts.js";
import { count, figure, numeric, ownerName } from "ranktape/report/columns.js";
import { Table } from "ranktape/table.js";
import { colour, isDark } from "ranktape/theme.js";

/** @import { Lateness, Latest, Steps } from "ranktape/report/contents.js" */
/** @import { Column } from "ranktape/table.js" */

// Both rise steadily in contrast with their page, so they can be read without their hues.
const LIGHT = ["#f1f3f5", "#fde3c3", "#f8a964", "#d55e00", "#7d2a04"];
const DARK = ["#20262e", "#51311c", "#a04d14", "#ee8433", "#ffd9a8"];
// Of a step. Without a floor, a balanced job's noise would look like a fault.
const LEAST_FULL_SCALE = 0.4;
const MOST_LABELS = 16;

/** @param {Lateness} late @param {Steps} steps @param {boolean} isServed */
export function mountLateness(late, steps, isServed) {
  /** @param {number} track @param {number} step */
  const address = (track, step) => {
    const [{ rank }, [, start, end]] = [late.tracks[track], late.steps[step]];
    return `./#t=${start},${end}${rank === null ? "" : `&ranks=${rank}`}`;
  };
  /** @param {{x: number, y: number}} cell */
  const open = ({ x, y }) => location.assign(address(late.track[y][x], late.step[y][x]));
  const height = Math.min(Math.max(30 * late.rows.length, 110), 384);
  addChart(
    {
      place: byId("heat-map"),
      figure: () => heatMap(late, steps, height, isServed),
      onClick: isServed ? open : undefined,
    },
    height + 8,
  );
  mountSteps(steps, leftMargin(late.rows), 70);

  /** @param {Latest} latest */
  const worstStep = (latest) => {
    const text = number(late.steps[latest.step][0]);
    return isServed ? element("a", { href: address(latest.track, latest.step) }, text) : text;
  };
  /** @type {Column<Latest>[]} */
  const columns = [
    {
      title: "Rank",
      value: (latest) => late.tracks[latest.track].name,
      show: (latest) => ownerName({ ...late.tracks[latest.track], ...latest }),
      isText: true,
    },
    numeric("Mean ms", (latest) => latest.mean_ms, signed),
    numeric("Worst", (latest) => latest.worst_ms, signed),
    { title: "In step", value: (latest) => late.steps[latest.step][0], show: worstStep },
  ];
  if (late.latest[0].entered_last !== null) {
    columns.push(numeric("Entered last", (latest) => latest.entered_last, count));
  }
  byId("latest").append(new Table(columns).fill(late.latest).element);
}

/** @param {number} ms */
function signed(ms) {
  return `${ms > 0 ? "+" : ""}${figure(ms)}`;
}

/** @param {number[]} values @param {number} share */
function quantile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.floor(share * (values.length - 1))];
}

/** @param {Lateness} late @param {Steps} steps @param {number} height @param {boolean} isServed */
function heatMap(late, steps, height, isServed) {
  const worst = steps.numbers.map((_, x) => Math.max(...late.late_ms.map((row) => row[x])));
  const shades = isDark() ? DARK : LIGHT;
  /** @param {number} y @param {number} x */
  const describe = (y, x) => {
    const ms = late.late_ms[y][x];
    const who = escaped(late.tracks[late.track[y][x]].name);
    const what = ms > 0 ? `${figure(ms)} ms late, most in ${late.phase[y][x]}` : "not late";
    const hint = isServed ? "<br>Click to open the timeline there" : "";
    return `<b>${who}, step ${late.steps[late.step[y][x]][0]}</b><br>${what}${hint}`;
  };
  const labelled = labelledRows(late.rows);
  const map = {
    type: "heatmap",
    z: late.late_ms,
    zmin: 0,
    zmax: Math.max(quantile(worst, 0.9), LEAST_FULL_SCALE * quantile(steps.mean_ms, 0.5)),
    colorscale: shades.map((shade, place) => [place / (shades.length - 1), shade]),
    xgap: steps.numbers.length <= 100 ? 1 : 0,
    ygap: height / late.rows.length >= 8 ? 1 : 0,
    hoverinfo: "text",
    text: late.late_ms.map((row, y) => row.map((_, x) => describe(y, x))),
    colorbar: { thickness: 8, outlinewidth: 0, ticksuffix: " ms", ypad: 4, x: 1, nticks: 5 },
  };
  return {
    data: [map],
    layout: {
      margin: { l: leftMargin(late.rows), r: 70, t: 6, b: 2, autoexpand: false },
      xaxis: { visible: false },
      yaxis: {
        tickvals: labelled,
        ticktext: labelled.map((row) => marked(late.rows[row])),
        ticks: "",
        ticklabeloverflow: "allow",
        range: [late.rows.length - 0.5, -0.5],
        showgrid: false,
      },
    },
  };
}

/** The culprits' rows, and then whichever there is room for. @param {Lateness["rows"]} rows */
function labelledRows(rows) {
  const apart = Math.ceil(rows.length / MOST_LABELS);
  const all = rows.map((_, row) => row);
  /** @type {number[]} */
  const chosen = [];
  for (const row of [
    ...all.filter((other) => rows[other].is_culprit),
    ...all.filter((other) => other % apart === 0),
  ]) {
    if (chosen.every((other) => Math.abs(other - row) >= 0.7 * apart)) chosen.push(row);
  }
  return chosen;
}

/** @param {Steps} steps @param {number} left @param {number} right */
export function mountSteps(steps, left = 76, right = 16) {
  const { numbers, width } = steps;
  /** @param {number} most */
  const ticks = (most) =>
    [...numbers.keys()].filter((x) => x % Math.ceil(numbers.length / most) === 0);
  const text = numbers.map((step, x) => {
    const mean = `${figure(steps.mean_ms[x])} ms`;
    if (width === 1) return `<b>step ${step}</b><br>${mean}`;
    return `<b>${width} steps from ${step}</b><br>mean ${mean}, longest ${figure(steps.longest_ms[x])} ms`;
  });
  /** @param {number[]} y @param {string} color */
  const bars = (y, color) => ({
    type: "bar",
    y,
    marker: { color, line: { width: 0 } },
    hoverinfo: "text",
    hovertext: text,
  });
  /** @param {number} pixels */
  const curve = (pixels) => ({
    data: [bars(steps.longest_ms, tint("other", 0.45)), bars(steps.mean_ms, colour("other"))],
    layout: {
      barmode: "overlay",
      bargap: numbers.length <= 100 ? 0.1 : 0,
      margin: { l: left, r: right, t: 22, b: 22, autoexpand: false },
      title: { text: "Length of the step", font: { size: 11 }, x: 0, xref: "paper", y: 0.95 },
      xaxis: {
        range: [-0.5, numbers.length - 0.5],
        showgrid: false,
        tickangle: 0,
        tickvals: ticks(tickCount(pixels)),
        ticktext: ticks(tickCount(pixels)).map((x) => `${x ? "" : "step "}${number(numbers[x])}`),
      },
      yaxis: { ticksuffix: " ms", nticks: 3, tickformat: ",~f" },
    },
  });
  addChart({ place: byId("step-curve"), figure: curve }, 104);
}
