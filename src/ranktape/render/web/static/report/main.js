import { unpack } from "ranktape/data.js";
import { byId, element } from "ranktape/dom.js";
import { drawCharts } from "ranktape/report/charts.js";
import { markReady, mountFrame } from "ranktape/report/frame.js";
import { mountHistory } from "ranktape/report/history.js";
import { mountHolders } from "ranktape/report/holders.js";
import { mountLateness, mountSteps } from "ranktape/report/lateness.js";
import { mountLinks } from "ranktape/report/links.js";
import { mountMetrics } from "ranktape/report/metrics.js";
import { mountOperators } from "ranktape/report/operators.js";
import { mountCollectives, mountGpus, mountRanks } from "ranktape/report/ranks.js";
import { mountExcerpts } from "ranktape/timeline/excerpts.js";

// `ranktape view` serves this page beside its timeline.
const isServed = location.protocol !== "file:" && location.pathname.endsWith("/report");

/** @param {string} id */
const has = (id) => document.getElementById(id) !== null;

/** The links scroll there by themselves. One that is pressed early waits for the data. */
async function mountTimeline() {
  const timeline = unpack("excerpts").then((data) => mountExcerpts(byId("excerpts"), data));
  for (const link of document.querySelectorAll("a[data-place]")) {
    const place = link.getAttribute("data-place") ?? "";
    link.addEventListener("click", async () => (await timeline).show(place));
  }
  await timeline;
}

if (isServed) byId("tools").append(element("a", { href: "./" }, "Full timeline"));
mountFrame();
const timeline = has("timeline") && mountTimeline();

/** @type {import("ranktape/report/contents.js").Contents} */
const contents = await unpack("contents");
if (contents.history) mountHistory(contents.history);
if (contents.steps && contents.lateness) mountLateness(contents.lateness, contents.steps, isServed);
else if (contents.steps && has("step-curve")) mountSteps(contents.steps);
if (has("steps")) mountRanks(contents.ranks);
if (has("operators")) mountOperators(contents);
if (has("collective-table")) mountCollectives(contents.collectives);
if (contents.links) mountLinks(contents.links.rows);
if (has("gpu")) mountGpus(contents.gpus);
mountHolders(contents.holders);
mountMetrics(contents.metrics.charts);
await timeline;
await drawCharts();
markReady();
