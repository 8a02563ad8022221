import { unpack } from "ranktape/data.js";
import { CHANGE_KEY, changeTable } from "ranktape/diff/changes.js";
import { byId } from "ranktape/dom.js";
import { addBars, HISTORY_PHASES, PHASES } from "ranktape/report/bars.js";
import { addChart, drawCharts } from "ranktape/report/charts.js";
import { colourKey, count, numeric, searchable } from "ranktape/report/columns.js";
import { episodeTable } from "ranktape/report/episodes.js";
import { markReady, mountFrame } from "ranktape/report/frame.js";
import { nameLabels } from "ranktape/report/names.js";
import { colour } from "ranktape/theme.js";

/** @import { Change } from "ranktape/diff/changes.js" */
/** @import { Parts, Steps } from "ranktape/report/contents.js" */
/** @import { Episode } from "ranktape/report/episodes.js" */
/** @import { Column } from "ranktape/table.js" */
/**
 * @typedef {{steps: Steps, parts: Parts, episodes: Episode[] | null}} Side
 * @typedef {Change & {ranks: string}} Phase
 * @typedef {Change & {kind: string, calls_before: number, calls_after: number}} Name
 */

mountFrame();
/** @type {{before: Side, after: Side, phases: Phase[], collectives: Change[], names: Name[]}} */
const { before, after, phases, collectives, names } = await unpack("contents");
const sides = [
  { ...before, name: "A", title: "A", colour: "muted", symbol: "circle", is_culprit: false },
  { ...after, name: "B", title: "B", colour: "accent", symbol: "diamond", is_culprit: false },
];
const ofHistories = before.episodes !== null;

function stepCurves() {
  const data = sides.map(({ steps, name, symbol, colour: shade }) => ({
    mode: steps.numbers.length > 100 ? "lines" : "lines+markers",
    x: steps.numbers.map((_, place) => 1 + place * steps.width),
    y: ofHistories ? steps.mean_ms : steps.longest_ms,
    customdata: steps.numbers,
    line: { color: colour(shade), width: 1.5, dash: name === "A" ? "dot" : "solid" },
    marker: { symbol },
    hovertemplate: `<b>${name}, step %{customdata}</b><br>%{y}<extra></extra>`,
  }));
  const layout = {
    margin: { l: 76, r: 16, t: 6, b: 40 },
    xaxis: {
      showgrid: false,
      tickformat: ",d",
      title: { text: "timed steps so far", font: { size: 11 } },
    },
    yaxis: { ticksuffix: " ms", rangemode: "tozero", tickformat: ",~f", nticks: 6 },
  };
  return { data, layout };
}

/** @param {string} title @returns {Column<Change>} */
function named(title) {
  return { title, value: (row) => row.name, isText: true };
}

byId("step-curves").before(colourKey(sides));
addChart({ place: byId("step-curves"), figure: stepCurves }, 190);
addBars(byId("phase-bars"), sides, ofHistories ? HISTORY_PHASES : PHASES);
for (const { name, episodes } of sides) {
  if (episodes?.length) byId(`episodes-${name}`).append(episodeTable(episodes));
}

/** @type {Column<Phase>[]} */
const phaseColumns = [named("Phase"), { title: "Ranks", value: (row) => row.ranks, isText: true }];
byId("phase-table").append(changeTable(phaseColumns, phases).element, colourKey(CHANGE_KEY));
if (collectives.length) {
  byId("collective-table").append(changeTable([named("Collective")], collectives).element);
}
if (names.length) {
  const label = nameLabels(names.map((row) => row.name));
  /** @type {Column<Name>[]} */
  const columns = [
    { title: "Kind", value: (row) => row.kind, isText: true },
    { ...named("Name"), show: (row) => label(row.name) },
    numeric("A's calls", (row) => row.calls_before, count),
    numeric("B's calls", (row) => row.calls_after, count),
  ];
  byId("name-table").append(searchable(changeTable(columns, names), names));
}
await drawCharts();
markReady();
