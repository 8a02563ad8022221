// A monitored job's history: its step time with the episodes shaded, and its ranks.
import { byId } from "ranktape/dom.js";
import { duration, number } from "ranktape/format.js";
import { addBars, HISTORY_PHASES } from "ranktape/report/bars.js";
import { addChart, escaped, tint } from "ranktape/report/charts.js";
import { colourKey, searchable } from "ranktape/report/columns.js";
import { episodeTable, moment, stepsOf } from "ranktape/report/episodes.js";
import { OWNER, partColumns } from "ranktape/report/ranks.js";
import { Table } from "ranktape/table.js";
import { colour } from "ranktape/theme.js";

/** @import { Owner } from "ranktape/report/contents.js" */
/** @import { Episode } from "ranktape/report/episodes.js" */
/** @import { Column } from "ranktape/table.js" */
/**
 * @typedef {{step: number, time_s: number, mean_ms: number, max_ms: number}} Point
 * @typedef {Owner & {host: string | null}} Rank
 * @typedef {object} History
 * @property {number} start_s
 * @property {Point[]} curve
 * @property {boolean} is_binned
 * @property {number | null} ceiling_ms Where the axis ends, if some points lie above.
 * @property {[start_s: number, end_s: number][]} restarts
 * @property {Episode[]} episodes
 * @property {{rows: Rank[], bars: number[]}} ranks
 */

/** @type {Record<string, string>} */
const SHADES = { straggler: "fault", slow_link: "data", slowdown: "transfer", restart: "muted" };
const LONG_MS = 5000; // from which an axis is in seconds
const MOST_IN_A_TIP = 4;

/** @param {History} history */
export function mountHistory(history) {
  const { episodes, ranks } = history;
  const kinds = new Set(stretches(history).map(({ kind }) => kind));
  const place = byId("history-curve");
  place.before(colourKey([...kinds].map((kind) => ({ title: kind, colour: SHADES[kind] }))));
  addChart({ place, figure: () => curve(history, "mean_ms", history.ceiling_ms) }, 230);
  if (history.is_binned) {
    addChart({ place: byId("history-longest"), figure: () => curve(history, "max_ms", null) }, 130);
  }
  if (episodes.length) byId("episodes").append(episodeTable(episodes));
  const barred = ranks.bars.map((row) => ranks.rows[row]);
  addBars(byId("history-bars"), barred, HISTORY_PHASES);
  /** @type {Column<Rank>[]} */
  const columns = [
    OWNER,
    { title: "Host", value: (rank) => rank.host, isText: true },
    ...partColumns(HISTORY_PHASES, ranks.rows),
  ];
  byId("history-ranks").append(searchable(new Table(columns, 0), ranks.rows));
}

/** What is shaded. @param {History} history */
function stretches({ episodes, restarts }) {
  return [
    ...episodes,
    ...restarts.map(([start_s, end_s]) => ({ kind: "restart", start_s, end_s })),
  ];
}

/** Each point is level since the one before. The line breaks while the job restarts.
 * @param {History} history @returns {{time_s: number, point?: Point, tip?: string}[]} */
function corners(history) {
  return history.curve.flatMap((point, place) => {
    const since_s = history.curve[place - 1]?.time_s ?? history.start_s;
    const own = { point, tip: tip(history, point, since_s) };
    const breaks = history.restarts
      .filter(([, end_s]) => since_s < end_s && end_s <= point.time_s)
      .flatMap(([start_s, end_s]) => [
        { ...own, time_s: Math.max(start_s, since_s) },
        { time_s: end_s },
        { ...own, time_s: end_s },
      ]);
    const first = place ? [] : [{ ...own, time_s: since_s }];
    return [...first, ...breaks, { ...own, time_s: point.time_s }];
  });
}

/** @param {History} history @param {Point} point @param {number} since_s */
function tip({ is_binned, episodes }, { step, time_s, mean_ms, max_ms }, since_s) {
  const [mean, longest] = [duration(1e6 * mean_ms), duration(1e6 * max_ms)];
  const during = episodes.filter((own) => own.start_s < time_s && own.end_s > since_s);
  return [
    `<b>${is_binned ? "up to step" : "step"} ${number(step)}</b>`,
    is_binned ? `mean ${mean}, longest ${longest}` : mean,
    ...during
      .slice(0, MOST_IN_A_TIP)
      .map((own) => escaped(`${own.kind} (${own.cause}), ranks: ${own.ranks}, ${stepsOf(own)}`)),
  ].join("<br>");
}

/** @param {History} history @param {"mean_ms" | "max_ms"} key @param {number | null} ceiling_ms */
function curve(history, key, ceiling_ms) {
  const line = corners(history);
  const top_ms = ceiling_ms ?? 1.08 * Math.max(...history.curve.map((point) => point[key]));
  const [size, ticksuffix] = top_ms < LONG_MS ? [1, " ms"] : [1000, " s"];
  const data = {
    mode: "lines",
    x: line.map(({ time_s }) => moment(time_s)),
    y: line.map(({ point }) => (point ? point[key] / size : null)),
    line: { color: colour(key === "mean_ms" ? "accent" : "muted"), width: 1.4, shape: "vh" },
    hoverinfo: "text",
    hovertext: line.map(({ tip }) => tip ?? ""),
  };
  // The outline keeps a minute visible in a week.
  const shapes = stretches(history).map(({ kind, start_s, end_s }) => ({
    type: "rect",
    layer: "below",
    x0: moment(start_s),
    x1: moment(end_s),
    yref: "paper",
    y0: 0,
    y1: 1,
    fillcolor: tint(SHADES[kind], 0.22),
    line: { color: tint(SHADES[kind], 0.35), width: 1 },
  }));
  const layout = {
    margin: { l: 76, r: 16, t: 6, b: 36 },
    hovermode: "x",
    shapes,
    xaxis: {
      type: "date",
      range: [data.x[0], data.x.at(-1)],
      showgrid: false,
      tickangle: 0,
      hoverformat: "%b %-d, %H:%M:%S",
    },
    yaxis: { ticksuffix, range: [0, top_ms / size], tickformat: ",~f", nticks: 6 },
  };
  return { data: [data], layout };
}
