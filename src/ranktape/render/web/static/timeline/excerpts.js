// The timeline in the report's page: a tab for each stretch that it holds.

import { button, element, withCode } from "ranktape/dom.js";
import { number } from "ranktape/format.js";
import { embedded } from "ranktape/timeline/embedded.js";
import { goToStack } from "ranktape/timeline/jumps.js";
import { followKeys } from "ranktape/timeline/keys.js";
import { Widget } from "ranktape/timeline/widget.js";

/** @import { Encoded, Outline, Place } from "ranktape/timeline/types.js" */
/** @import { LastSeen } from "ranktape/timeline/embedded.js" */

/**
 * @typedef {object} Contents
 * @property {number} all_ranks
 * @property {string[]} in_full
 * @property {Outline} outline
 * @property {Encoded} picture
 * @property {LastSeen?} last_seen
 */

/** @typedef {Place & Contents} Excerpt */

/** @param {HTMLElement} container @param {{places: Excerpt[], roles: Record<string, number>}} data */
export function mountExcerpts(container, { places, roles }) {
  /** @type {Map<string, Widget>} */
  const widgets = new Map();
  const tabs = places.map(({ id, title }) => button(title, () => show(id)));
  const stage = element("div");
  container.replaceChildren(element("div", { class: "tl-tabs" }, ...tabs), stage);

  /** @param {string} id */
  function show(id) {
    const place = places.find((excerpt) => excerpt.id === id) ?? places[0];
    const widget = widgets.get(place.id) ?? widgetFor(place);
    widgets.set(place.id, widget);
    widget.roles = roles;
    for (const [index, tab] of tabs.entries()) tab.ariaPressed = `${places[index] === place}`;
    stage.replaceChildren(widget.element, footnote(place));
    widget.show(place);
    return { widget, place };
  }

  /** For a link from the verdict. A hang's opens the rank at its stack. @param {string} id */
  function follow(id) {
    const { widget, place } = show(id);
    if (place.id === "stop") goToStack(widget, place, place.ranks[0]);
  }

  show(places[0].id);
  return { show: follow };
}

/** @param {Excerpt} place */
function widgetFor(place) {
  const widget = new Widget(place.outline, embedded(place.picture, place.last_seen), (id) =>
    place.in_full.includes(id),
  );
  followKeys(widget, widget.element);
  return widget;
}

/** @param {Excerpt} place */
function footnote({ start, end, ranks, outline, all_ranks, in_full }) {
  const shown = outline.processes.length;
  const some =
    shown < all_ranks ? `These are ${number(shown)} of the ${number(all_ranks)} ranks. ` : "";
  const present = outline.processes.filter(({ state }) => state !== "missing").length;
  const opening =
    in_full.length < present ? "Those with an arrow open into threads and streams. " : "";
  const note = element("p", { class: "tl-footnote muted" }, some, opening);
  if (location.protocol.startsWith("http") && location.pathname.endsWith("/report")) {
    const href = `./#t=${start},${end}&ranks=${ranks.join(",")}`;
    note.append(element("a", { href }, "Open this in the full timeline"));
  } else note.append(...withCode("`ranktape view` has every event that was kept."));
  return note;
}
