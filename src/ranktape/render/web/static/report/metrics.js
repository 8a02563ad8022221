// A small chart for each sampled metric.
import { addChart, escaped, tint } from "ranktape/report/charts.js";
import { colour } from "ranktape/theme.js";

/** @import { Line, Metric } from "ranktape/report/contents.js" */

const BINARY_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/** @param {Metric[]} metrics */
export function mountMetrics(metrics) {
  for (const place of document.querySelectorAll("[data-metric]")) {
    if (!(place instanceof HTMLElement)) continue;
    addChart({ place, figure: () => chartOf(metrics[Number(place.dataset.metric)]) });
  }
}

/**
 * @param {Pick<Metric, "unit" | "least" | "greatest">} metric
 * @returns {[size: number, unit: string]}
 */
export function unitOf({ unit, least, greatest }) {
  if (unit === "Hz") return [1e6, "MHz"];
  if (unit !== "B" && unit !== "B/s") return [1, unit];
  const largest = Math.max(greatest, -least);
  const power = Math.max(
    BINARY_UNITS.findLastIndex((_, exponent) => largest >= 1024 ** exponent),
    0,
  );
  return [1024 ** power, BINARY_UNITS[power] + unit.slice(1)];
}

/**
 * A line's height at a bin, also between its samples. It has none beyond its ends.
 * @param {Line} line @param {number} bin
 */
function heightsAt({ bins, mean }, bin) {
  const next = bins.findIndex((own) => own > bin);
  if (next < 1) return [];
  const part = (bin - bins[next - 1]) / (bins[next] - bins[next - 1]);
  return [mean[next - 1] + part * (mean[next] - mean[next - 1])];
}

/** @param {Metric} metric */
function chartOf(metric) {
  const { all, lines } = metric;
  // The band spans every line, or it would jump where ranks are sampled at different moments.
  const heights = all.bins.map((bin) => lines.flatMap((line) => heightsAt(line, bin)));
  const least = all.least.map((value, place) => Math.min(value, ...heights[place]));
  const greatest = all.greatest.map((value, place) => Math.max(value, ...heights[place]));
  const [size, unit] = unitOf(metric);
  const suffix = ["", "%"].includes(unit) ? unit : ` ${escaped(unit)}`;
  /** @param {Line} line @param {number[]} values @param {string} color @param {number} width */
  const trace = (line, values, color, width) => ({
    mode: values.length > 1 || width < 1 ? "lines" : "markers",
    x: line.bins.map((bin) => metric.start_s + bin * metric.width_s),
    y: values.map((value) => value / size),
    line: { color, width },
    meta: [escaped(line.owner ?? "mean of all"), suffix],
    hovertemplate: "<b>%{meta[0]}</b><br>%{y} at %{x}<extra></extra>",
  });
  const edge = { hoverinfo: "skip", hovertemplate: null };
  const others = lines.length < metric.owners ? [all] : lines.filter((line) => !line.is_culprit);
  const culprits = lines.filter((line) => line.is_culprit);
  const [calm, fault] = [tint("accent", others.length > 1 ? 0.65 : 1), colour("wait")];
  const band = [
    { ...trace(all, least, calm, 0), ...edge },
    {
      ...trace(all, greatest, tint("forward", 0.6), 0.6),
      ...edge,
      fill: "tonexty",
      fillcolor: tint("forward", 0.22),
    },
  ];
  const legend = culprits.slice(0, 1).map((line) => ({
    text: `<b>▸ ${escaped(line.owner)}${culprits.length > 1 ? " and more" : ""}</b>`,
    font: { color: colour("fault"), size: 10 },
    showarrow: false,
    xref: "paper",
    yref: "paper",
    x: 1,
    y: 1,
    yanchor: "bottom",
  }));
  return {
    data: [
      ...(metric.is_binned || lines.length < metric.owners ? band : []),
      ...others.map((line) => trace(line, line.mean, calm, 1.2)),
      ...culprits.map((line) => trace(line, line.mean, fault, 2)),
    ],
    layout: {
      margin: { l: 8, r: 10, t: 15, b: 20 },
      annotations: legend,
      xaxis: {
        ticksuffix: " s",
        nticks: 5,
        showgrid: false,
        tickfont: { size: 10 },
        hoverformat: ".2f",
        tickangle: 0,
      },
      yaxis: {
        ticksuffix: suffix,
        nticks: 4,
        automargin: true,
        rangemode: "tozero",
        exponentformat: "SI",
        tickfont: { size: 10 },
      },
    },
  };
}
