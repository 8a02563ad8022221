// Charts are drawn one at a time once the page is readable, and again when the theme changes.
import { unpackText } from "ranktape/data.js";
import { element } from "ranktape/dom.js";
import { colour, onThemeChange } from "ranktape/theme.js";

/** @typedef {{data: object[], layout: Record<string, any>}} Figure */
/** @typedef {{place: HTMLElement, figure: () => Figure, onClick?: (point: any) => void}} Chart */

const CONFIG = { displayModeBar: false, responsive: true, showTips: false };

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
  /** @param {Chart} chart */
  const draw = async ({ place, figure }) => {
    const { data, layout } = figure();
    await Plotly.react(place, data, themed(layout), CONFIG);
    await new Promise((resume) => setTimeout(resume));
  };
  onThemeChange(async () => {
    for (const chart of charts) await draw(chart);
  });
  for (const chart of charts) {
    await draw(chart);
    /** @type {any} */ (chart.place).on("plotly_click", (/** @type {any} */ click) =>
      chart.onClick?.(click.points[0]),
    );
  }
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
