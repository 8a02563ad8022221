// What the panel says of one event.

import { button, element } from "ranktape/dom.js";
import { number } from "ranktape/format.js";
import { exactDuration } from "ranktape/timeline/words.js";

/** @import { Details, Event } from "ranktape/timeline/types.js" */

/**
 * @param {Event} event @param {string} where @param {string} originNs
 * @param {Details} details @param {(event: Event) => void} go
 */
export function eventDetails(event, where, originNs, details, go) {
  const { name, ...fields } = details.fields;
  const seconds = (/** @type {number} */ ns) => `${number(ns / 1e9, 9)} s`;
  const length = exactDuration(event.end - event.start);
  const said = {
    ...(name && name !== event.name && { "full name": name }),
    where,
    start: seconds(event.start),
    end: details.isUnfinished ? "never seen" : seconds(event.end),
    length: details.isUnfinished ? `over ${length}; unfinished` : length,
    ...fields,
    "start in SQL": `${BigInt(originNs) + BigInt(Math.round(event.start))}`,
  };
  const list = element("dl", {}, ...Object.entries(said).flatMap(([key, it]) => pair(key, it)));
  const links = details.related.map((other) =>
    element(
      "li",
      {},
      element("span", { class: "muted" }, `${other.relation} `),
      button(other.name, () => go(other), { title: other.name }),
      element("span", { class: "muted" }, exactDuration(other.end - other.start)),
    ),
  );
  const frames = (details.stack ?? []).map(({ frame, isOwn }) =>
    element("li", { class: isOwn ? "own" : "" }, frame),
  );
  const beside = frames.length
    ? element("ol", { class: "tl-stack", "aria-label": "The stack, innermost first" }, ...frames)
    : element("ul", {}, ...links);
  return [element("div", { class: "tl-details" }, list, beside)];
}

/** @param {string} key @param {string | number} value */
function pair(key, value) {
  const isTime = key.endsWith("_ns") && typeof value === "number";
  const term = element("dt", {}, key.replace(/_ns$/, "").replaceAll("_", " "));
  const shown = isTime ? exactDuration(value) : `${value}`;
  return [term, element("dd", { "data-value": `${value}` }, shown)];
}
