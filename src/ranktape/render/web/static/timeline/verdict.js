// The verdict above the timeline. It is read out of the report's page.

import { unpack } from "ranktape/data.js";
import { button, byId, element, withCode } from "ranktape/dom.js";
import { goToMetrics, goToPlace, goToStack } from "ranktape/timeline/jumps.js";
import { request } from "ranktape/timeline/remote.js";

/** @import { Place, Track } from "ranktape/timeline/types.js" */
/** @import { Widget } from "ranktape/timeline/widget.js" */

/**
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} summary
 * @property {number[]} ranks
 * @property {string | null} where
 * @property {{pattern?: string, links?: {host: string?, source: string, target: string}[]}} details
 */

/**
 * @typedef {object} Verdict
 * @property {{summary: string}} verdict
 * @property {Finding[]} findings
 * @property {{summary: string}[]} advice
 * @property {Place[]} places
 * @property {{findings?: string[], advice?: string[]}} links
 * @property {Record<string, number>} roles
 */

const ABOUT_MEMORY = ["out_of_memory", "memory_growth"];
const OWN_MEMORY = /^(GPU \d+: |(Worker )?Memory$)/;

/** @param {Widget} widget @param {() => boolean} isUntouched Then the view goes to the answer. */
export async function showVerdict(widget, isUntouched) {
  const section = byId("verdict");
  try {
    const page = new DOMParser().parseFromString(
      await (await request("report")).text(),
      "text/html",
    );
    /** @type {Verdict} */
    const { verdict, findings, advice, places, links, roles } = await unpack("verdict", page);
    widget.roles = roles;
    /** @param {string | undefined} id @param {Finding} [finding] */
    const toPlace = (id, finding) => {
      const place = places.find((place) => place.id === id);
      if (!place || id !== "stop" || !finding)
        return place && button("Show", () => goToPlace(widget, place));
      return button("Show", () => goToStack(widget, place, finding.ranks[0], finding.where));
    };
    // An episode may lie before the events that are left.
    const toHistory = () => element("a", { href: "report#history" }, "Show in the history");
    /** @param {string} summary @param {string} style @param {(Node | undefined)[]} links */
    const line = (summary, style, ...links) =>
      element(
        "p",
        { class: style },
        ...withCode(summary),
        ...links.flatMap((it) => (it ? [" ", it] : [])),
      );
    const said = findings.map((finding, at) => {
      const isEpisode = finding.details.pattern === "episode";
      const link = isEpisode ? toHistory() : toPlace(links.findings?.[at], finding);
      return line(finding.summary, "finding", link, toMetrics(widget, finding));
    });
    if (!findings.length) {
      said.push(line(verdict.summary, "calm"));
      if (advice.length) said.push(line(advice[0].summary, "", toPlace(links.advice?.[0])));
    }
    const distinct = places.filter(
      (place) => place === places.find((it) => it.start === place.start),
    );
    const steps = distinct.map((place) => button(place.title, () => goToPlace(widget, place)));
    section.replaceChildren(
      element("div", {}, ...said),
      element("nav", { "aria-label": "Places" }, ...steps),
    );
    if (places.length && isUntouched()) widget.show(places[0]);
    else if (places.length && !widget.culprits.length) widget.culprits = places[0].ranks;
    widget.redraw();
  } catch (error) {
    const cause = error instanceof Error ? error.message : error;
    section.replaceChildren(element("p", { class: "muted" }, `There is no verdict: ${cause}`));
  }
}

/** A button that pins the metrics behind a finding. @param {Widget} widget @param {Finding} finding */
function toMetrics(widget, { kind, ranks, details }) {
  const { processes } = widget.outline;
  const onHost = (/** @type {string | null | undefined} */ host) =>
    processes.filter((it) => it.host === host && it.state !== "missing").map(({ id }) => id);
  const [link] = details.links ?? [];
  if (link) {
    const ending = `: ${link.source}${link.target ? ` > ${link.target}` : ""}`;
    return button("Show the link", () =>
      goToMetrics(widget, onHost(link.host), ({ label }) => label.endsWith(ending)),
    );
  }
  const rank = processes.findLast((it) => it.role === "main" && it.rank === (ranks[0] ?? it.rank));
  if (!rank || !ABOUT_MEMORY.includes(kind)) return undefined;
  /** A cgroup's figures are filed under one process of its host.
   * @param {Track} track @param {string} process */
  const isWanted = ({ label, unit }, process) =>
    label === "Cgroup Memory Used" ||
    (process === rank.id && unit === "B" && OWN_MEMORY.test(label));
  return button("Show memory", () => goToMetrics(widget, onHost(rank.host), isWanted));
}
