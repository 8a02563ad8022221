// Keeps the view in the page's address, so that a link leads back to it, and Back undoes a jump.

/** @import { Widget } from "ranktape/timeline/widget.js" */

const QUIET_MS = 150;
const LONGEST_AREA = 8000;

/** @param {Widget} widget */
function write({ view, culprits, arrangement, query, selected, area, panel, scroller }) {
  const areaText = area ? JSON.stringify(area) : "";
  const chosen = (/** @type {boolean} */ isHidden) =>
    [...arrangement.hidden].flatMap(([id, state]) => (state === isHidden ? [id] : [])).join(",");
  const parts = {
    t: `${view.start},${view.end}`,
    ranks: culprits.join(","),
    open: [...arrangement.open].join(","),
    pin: [...arrangement.pinned].join(","),
    hide: chosen(true),
    show: chosen(false),
    y: `${Math.round(scroller.scrollTop)}`,
    compact: arrangement.isCompact ? "1" : "",
    q: query,
    event: selected ? JSON.stringify({ ...selected, name: selected.name.slice(0, 200) }) : "",
    area: areaText.length < LONGEST_AREA ? areaText : "",
    tab: area ? panel.tab : "",
  };
  const said = Object.entries(parts).filter(([name, value]) => value || name === "open");
  return `#${new URLSearchParams(said).toString().replaceAll("%2C", ",")}`;
}

/** An address may have been cut short, or edited. @param {string | null} text @returns {any} */
function stretchIn(text) {
  try {
    const found = JSON.parse(text ?? "");
    return Number.isFinite(found.start) && Number.isFinite(found.end) ? found : null;
  } catch {
    return null;
  }
}

/** @param {Widget} widget */
function read(widget) {
  const parts = new URLSearchParams(location.hash.slice(1));
  const listed = (/** @type {string} */ name) => (parts.get(name) ?? "").split(",").filter(Boolean);
  const [start, end] = listed("t").map(Number);
  const { arrangement } = widget;
  if (parts.has("open")) arrangement.open = new Set(listed("open"));
  arrangement.pinned = new Set(listed("pin"));
  const hidden = listed("hide");
  arrangement.hidden = new Map(
    [...hidden, ...listed("show")].map((id) => [id, hidden.includes(id)]),
  );
  widget.query = parts.get("q") ?? "";
  arrangement.isCompact = parts.has("compact");
  widget.arrange();
  const stretch = start < end && Number.isFinite(end - start) ? { start, end } : widget.outline;
  widget.show({ ...stretch, ranks: listed("ranks").map(Number) });
  const [event, area] = [stretchIn(parts.get("event")), stretchIn(parts.get("area"))];
  widget.panel.tab = parts.get("tab") ?? "";
  if (area?.tracks) widget.selectArea(area);
  else
    widget.select(
      typeof event?.name === "string" && widget.processOf(event.process) ? event : null,
    );
  if (parts.has("y")) widget.scrollTo(Number(parts.get("y")));
}

/** @param {Widget} widget @param {() => void} wasRead */
export function followAddress(widget, wasRead) {
  let timer = 0;
  const reread = () => {
    clearTimeout(timer);
    read(widget);
    wasRead();
  };
  widget.addEventListener("jump", () => {
    history.replaceState(null, "", write(widget));
    history.pushState(null, "");
  });
  widget.addEventListener("change", () => {
    clearTimeout(timer);
    timer = setTimeout(() => history.replaceState(null, "", write(widget)), QUIET_MS);
  });
  addEventListener("popstate", reread);
  reread();
}
