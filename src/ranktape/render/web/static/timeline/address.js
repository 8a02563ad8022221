// Keeps the view in the page's address, so that a link leads back to it.

/** @import { Widget } from "ranktape/timeline/widget.js" */

const QUIET_MS = 150;
const LONGEST_AREA = 8000;

/** @param {Widget} widget */
function write({ view, culprits, open, query, selected, area, isCompact, scroller }) {
  const areaText = area ? JSON.stringify(area) : "";
  const parts = {
    t: `${view.start},${view.end}`,
    ranks: culprits.join(","),
    open: [...open].join(","),
    y: `${Math.round(scroller.scrollTop) || ""}`,
    compact: isCompact ? "1" : "",
    q: query,
    event: selected ? JSON.stringify({ ...selected, name: selected.name.slice(0, 200) }) : "",
    area: areaText.length < LONGEST_AREA ? areaText : "",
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
  if (parts.has("open")) widget.open = new Set(listed("open"));
  widget.query = parts.get("q") ?? "";
  widget.isCompact = parts.has("compact");
  widget.arrange();
  const stretch = start < end && Number.isFinite(end - start) ? { start, end } : widget.outline;
  widget.show({ ...stretch, ranks: listed("ranks").map(Number) });
  const [event, area] = [stretchIn(parts.get("event")), stretchIn(parts.get("area"))];
  if (area?.tracks) widget.selectArea(area);
  else widget.select(typeof event?.name === "string" ? event : null);
  if (parts.has("y")) widget.scrollDownTo(Number(parts.get("y")));
}

/** @param {Widget} widget @param {() => void} wasRead */
export function followAddress(widget, wasRead) {
  const reread = () => {
    read(widget);
    wasRead();
  };
  let timer = 0;
  widget.addEventListener("change", () => {
    clearTimeout(timer);
    timer = setTimeout(() => history.replaceState(null, "", write(widget)), QUIET_MS);
  });
  addEventListener("hashchange", reread);
  reread();
}
