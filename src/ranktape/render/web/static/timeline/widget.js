import { element } from "ranktape/dom.js";
import { duration } from "ranktape/format.js";
import { isPrinting, onThemeChange } from "ranktape/theme.js";
import { Arrangement } from "ranktape/timeline/arrangement.js";
import { paintCanvas } from "ranktape/timeline/canvas.js";
import { Labels } from "ranktape/timeline/labels.js";
import { hasRankOf, layOut, movePinned, subtrackOf } from "ranktape/timeline/layout.js";
import { Loader } from "ranktape/timeline/loader.js";
import { Palette } from "ranktape/timeline/palette.js";
import { Panel } from "ranktape/timeline/panel.js";
import { followPointer } from "ranktape/timeline/pointer.js";
import { fillToolbar } from "ranktape/timeline/toolbar.js";
import { Viewport } from "ranktape/timeline/viewport.js";

/** @import { Band, Line } from "ranktape/timeline/layout.js" */
/** @import { Area, Event, Outline, Place, Source } from "ranktape/timeline/types.js" */

const LOOK_AHEAD = 150; // pixels of lines beyond those in sight
const MOST_PINNED = 0.6; // of the height; beyond it, pinned lines scroll like the others

/** The timeline: what is shown, what is open and what is selected. It emits `change` and `jump`. */
export class Widget extends EventTarget {
  arrangement = new Arrangement();
  /** By rank, where ranks differ in the calls that they make. @type {Record<string, number>} */
  roles = {};
  /** @type {number[]} */ culprits = [];
  /** @type {Event | null} */ selected = null;
  /** @type {Area | null} */ area = null;
  /** @type {number | null} */ pointerX = null;
  /** @type {Line[]} */ lines = [];
  query = "";
  /** Of the lines that stay at the top while the others scroll. */
  pinnedHeight = 0;
  /** @type {((line: Line) => boolean) | number | null} */ #scrollTo = null;
  #isPending = false;

  canvas = element("canvas");
  context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  palette = new Palette(this.context);
  tools = element("div", { class: "tl-tools" });
  #span = element("div", { class: "tl-span" });
  #notice = element("p", { class: "tl-notice", role: "status" });
  panel = new Panel(this);
  labels = new Labels(this);

  /** @param {Outline} outline @param {Source} source @param {(id: string) => boolean} canOpen */
  constructor(outline, source, canOpen = () => true) {
    super();
    this.outline = outline;
    this.source = source;
    this.view = new Viewport(outline, () => this.redraw());
    this.loader = new Loader(source, () => this.arrange());
    this.canOpen = canOpen;
    const described = "Timeline. W and S zoom, A and D pan, Enter selects, and the arrows move.";
    this.scroller = element(
      "div",
      { class: "tl-scroller", tabindex: "0", role: "group", "aria-label": described },
      this.labels.element,
    );
    const stage = element(
      "div",
      { class: "tl-stage" },
      this.#span,
      this.scroller,
      this.canvas,
      this.#notice,
    );
    this.element = element("div", { class: "timeline" }, this.tools, stage, this.panel.element);

    const ranks = outline.processes.filter((it) => it.role === "main" && it.state !== "missing");
    if (ranks.length === 1 && canOpen(ranks[0].id)) this.arrangement.open.add(ranks[0].id);
    fillToolbar(this, ranks.length);
    this.scroller.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
    onThemeChange(() => {
      this.palette = new Palette(this.context);
      if (isPrinting() && this.scroller.clientWidth) this.#draw();
      else this.redraw();
    });
    followPointer(this);
    this.view.show(outline);
    this.arrange();
  }

  get bands() {
    return this.#linesWithin(LOOK_AHEAD).flatMap(({ bands }) => bands);
  }

  /** After the job has grown. @param {Outline} outline */
  replace(outline) {
    this.outline = this.view.limits = outline;
    this.loader.forget();
    this.labels.show([]);
    this.arrange();
  }

  arrange() {
    this.lines = layOut(this.outline.processes, this.loader.tracks, this.arrangement);
    const last = this.lines.at(-1);
    this.labels.element.style.height = `${last ? last.top + last.height : 0}px`;
    if (this.pinnedHeight) movePinned(this.lines, this.scroller.scrollTop);
    this.redraw();
  }

  /** @param {string} id */
  processOf(id) {
    return this.outline.processes.find((process) => process.id === id);
  }

  /** @param {((line: Line) => boolean) | number} where A line, or how far down. */
  scrollTo(where) {
    this.#scrollTo = where;
    this.redraw();
  }

  toggleCompact() {
    this.arrangement.isCompact = !this.arrangement.isCompact;
    this.#scrollToCulprit();
    this.arrange();
  }

  /** @param {"open" | "pinned"} which @param {string} id */
  toggle(which, id) {
    this.arrangement.toggle(which, id);
    this.arrange();
  }

  /** @param {string} id @param {boolean} isHidden */
  hide(id, isHidden) {
    this.arrangement.hidden.set(id, isHidden);
    this.arrange();
  }

  /** @param {Pick<Place, "start" | "end" | "ranks">} place */
  show(place) {
    this.culprits = place.ranks;
    this.#scrollToCulprit();
    this.view.show(place);
  }

  #scrollToCulprit() {
    this.scrollTo((line) => !line.isPinned && hasRankOf(line, this.culprits.slice(0, 1)));
  }

  /** @param {Event | null} event */
  select(event) {
    this.selected = event;
    this.area = null;
    if (event) {
      this.panel.showEvent(event);
      this.#scrollTo = (line) =>
        line.bands.includes(/** @type {Band} */ (this.bandOf(event.process, event.track)));
    } else this.panel.hide();
    this.redraw();
  }

  /** Several events that are drawn as one are zoomed into. @param {{band: Band, row: number} | null} found */
  pick(found) {
    const { picture } = this.loader;
    if (!found || found.band.track.group === "metric") return this.select(null);
    const event = picture.event(found.band.process, found.band.track, found.row);
    const x = this.view.x(event.start);
    if (picture.counts[found.row] > 1) return this.view.zoom(0.1, x);
    if (event.end < this.view.start || event.start > this.view.end)
      this.view.pan(x - this.view.width / 2);
    this.select(event);
  }

  /** While it is being dragged. @param {Area} area */
  outlineArea(area) {
    this.selected = null;
    this.area = area;
    this.redraw();
  }

  /** @param {Area} area */
  selectArea(area) {
    this.outlineArea(area);
    this.panel.showTotals(
      `${duration(area.end - area.start)} selected`,
      this.source.selection(area),
    );
  }

  drawnSelection() {
    const found = this.selected && this.loader.picture.find(this.selected);
    const band = this.selected && this.bandOf(this.selected.process, this.selected.track);
    return found && band ? { band, row: found.row } : null;
  }

  /** Its own line if it has one, else the folded one. @param {string} process @param {string} track */
  bandOf(process, track) {
    const own = this.lines.filter((line) => line.process.id === process);
    const bands = own.flatMap((line) => line.bands).filter((band) => band.track.key === track);
    return bands.find(({ isFlat }) => !isFlat) ?? bands.at(0);
  }

  /** @param {number} margin */
  #linesWithin(margin) {
    const { scrollTop, clientHeight } = this.scroller;
    return this.lines.filter(
      ({ top, height }) =>
        top + height > scrollTop - margin && top < scrollTop + clientHeight + margin,
    );
  }

  redraw() {
    this.element.dataset.state = "busy";
    if (this.#isPending) return;
    this.#isPending = true;
    requestAnimationFrame(() => {
      this.#isPending = false;
      if (this.scroller.clientWidth) this.#draw();
    });
  }

  /** Resolves at the next picture that lacks nothing. @returns {Promise<void>} */
  async whenDrawn() {
    do await new Promise((resume) => this.addEventListener("change", resume, { once: true }));
    while (this.element.dataset.state !== "ready");
  }

  #draw() {
    const { view, loader } = this;
    view.width = Math.max(this.scroller.clientWidth - this.labels.element.offsetWidth, 1);
    const pinned = movePinned(this.lines, 0);
    this.pinnedHeight = pinned < MOST_PINNED * this.scroller.clientHeight ? pinned : 0;
    this.#scroll();
    if (this.pinnedHeight) movePinned(this.lines, this.scroller.scrollTop);
    const near = this.#linesWithin(LOOK_AHEAD);
    loader.keepUp(view, near);
    this.labels.show(near);
    paintCanvas(this, this.#linesWithin(0));
    this.#span.textContent = `${duration(view.length)} in view`;
    this.#notice.classList.toggle("alone", this.outline.isEmpty);
    this.#notice.textContent = this.#trouble(near);
    this.element.dataset.detail = loader.picture.share < 1 ? "overview" : "full";
    if (!loader.isBusy) {
      this.#scrollTo = null;
      if (!this.#isPending) this.element.dataset.state = "ready";
    }
    this.dispatchEvent(new CustomEvent("change"));
  }

  /** @param {Line[]} near */
  #trouble(near) {
    const { failure, isBusy, picture, tracks } = this.loader;
    if (failure) return failure;
    const { isEmpty, hasHistory } = this.outline;
    if (isEmpty && hasHistory) return "No events were kept. The report has the job's history.";
    if (isEmpty) return "No event was recorded. The report says why.";
    const read = `${Math.floor(100 * picture.share)}%`;
    if (!picture.isWhole) return `Reading the events… ${read}`;
    if (picture.share < 1) return `This is an overview. Reading the details… ${read}`;
    const isUnknown = (/** @type {Line} */ { process }) =>
      process.state !== "missing" && !tracks.has(process.id);
    return isBusy && near.some(isUnknown) ? "Reading the events…" : "";
  }

  /** Again at each frame until all is loaded, since lines grow as their tracks become known. */
  #scroll() {
    if (typeof this.#scrollTo === "number") {
      this.scroller.scrollTop = this.#scrollTo;
      return;
    }
    const owner = this.selected?.process;
    const line =
      this.#scrollTo &&
      (this.lines.find(this.#scrollTo) ?? this.lines.find((other) => other.process.id === owner));
    if (!line || (line.isPinned && this.pinnedHeight)) return;
    const found = this.drawnSelection();
    const isInLine = found && line.bands.includes(found.band);
    const top = isInLine
      ? subtrackOf(found.band, this.loader.picture.depth(found.row))[0]
      : line.top;
    const { scrollTop, clientHeight } = this.scroller;
    // A frame's callers lie above it, and a range's contents below.
    const above = isInLine && found.band.track.group === "samples" ? 0.7 : 1 / 3;
    const room = clientHeight - this.pinnedHeight;
    if (top < scrollTop + this.pinnedHeight || top + 20 > scrollTop + clientHeight)
      this.scroller.scrollTop = top - this.pinnedHeight - above * room;
  }
}
