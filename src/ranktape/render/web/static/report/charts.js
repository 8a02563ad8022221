// Charts are drawn one at a time once the page is readable, and again for another theme or width.
import { unpackText } from "ranktape/data.js";
import { element } from "ranktape/dom.js";
import { colour, isPrinting, onThemeChange } from "ranktape/theme.js";

/** @typedef {{data: object[], layout: Record<string, any>}} Figure */
/** @typedef {{place: HTMLElement, figure: (width: number) => Figure, onClick?: (point: any) => void}} Chart */

const CONFIG = { displayModeBar: false, showTips: false };

/** @type {Chart[]} */
const charts = [];

/** The height is set at once, so that the page does not move under its reader.
 * @param {Chart} chart @param {number} [height] */
export function addChart(chart, height) {
  if (height) chart.place.style.height = `${height}px`;
  charts.push(chart);
}

export async function drawCharts() {
  if (!charts.length) return;
  document.head.append(element("script", {}, await unpackText("plotly")));
  const { Plotly } = /** @type {any} */ (window);
  /** @type {Map<Chart, number>} */
  const widths = new Map();
  /** It is drawn by the time that this returns, as printing needs. @param {Chart} chart */
  const draw = (chart) => {
    const { clientWidth: width, clientHeight: height } = chart.place;
    const { data, layout } = chart.figure(width);
    Plotly.react(chart.place, data, { ...themed(layout), width, height }, CONFIG);
    if (!widths.has(chart)) {
      /** @type {any} */ (chart.place).on("plotly_click", (/** @type {any} */ click) =>
        chart.onClick?.(click.points[0]),
      );
    }
    widths.set(chart, width);
  };
  /** @param {(chart: Chart) => boolean} isStale */
  const redraw = async (isStale) => {
    for (const chart of charts) {
      if (!isStale(chart)) continue;
      draw(chart);
      if (!isPrinting()) await new Promise((resume) => setTimeout(resume));
    }
  };
  /** @param {Chart} chart */
  const isResized = (chart) => widths.get(chart) !== chart.place.clientWidth;
  onThemeChange(() => redraw(() => true));
  await redraw(isResized);
  addEventListener("resize", () => isPrinting() || redraw(isResized));
}

/** How many labels fit along an axis. @param {number} width Of the chart. */
export function tickCount(width) {
  return Math.min(Math.max(Math.floor((width - 100) / 70), 2), 10);
}

/** @param {Record<string, any>} layout */
function themed(layout) {
  const [faint, line] = [colour("faint"), colour("line")];
  const axis = { gridcolor: faint, linecolor: line, zeroline: false, fixedrange: true };
  const family = getComputedStyle(document.body).fontFamily;
  return {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family, size: 11, color: colour("muted") },
    hoverlabel: {
      bgcolor: colour("panel"),
      bordercolor: line,
      align: "left",
      font: { family, size: 12, color: colour("text") },
    },
    hovermode: "closest",
    dragmode: false,
    showlegend: false,
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ticklabelstandoff: 6, ...layout.yaxis },
  };
}

/** Plotly reads its text as HTML. @param {string} text */
export function escaped(text) {
  return text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
}

/** An axis's label. @param {{name: string, is_culprit: boolean}} owner */
export function marked({ name, is_culprit }) {
  if (!is_culprit) return escaped(name);
  return `<span style="color:${colour("fault")}"><b>▸ ${escaped(name)}</b></span>`;
}

/** Room for the longest label. @param {{name: string}[]} owners */
export function leftMargin(owners) {
  return Math.max(76, 28 + 7.5 * Math.max(...owners.map((owner) => owner.name.length)));
}

/** A theme's colour, partly clear. @param {string} name @param {number} opacity */
export function tint(name, opacity) {
  return colour(name).replace(/^rgb\((.*)\)$/, `rgba($1, ${opacity})`);
}
