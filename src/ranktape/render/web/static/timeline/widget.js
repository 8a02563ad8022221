import { element } from "ranktape/dom.js";
import { duration } from "ranktape/format.js";
import { isPrinting, onThemeChange } from "ranktape/theme.js";
import { paintCanvas } from "ranktape/timeline/canvas.js";
import { Labels } from "ranktape/timeline/labels.js";
import { idOf, layOut, nameOf, subtrackOf } from "ranktape/timeline/layout.js";
import { Loader } from "ranktape/timeline/loader.js";
import { Palette } from "ranktape/timeline/palette.js";
import { Panel } from "ranktape/timeline/panel.js";
import { followPointer } from "ranktape/timeline/pointer.js";
import { fillToolbar } from "ranktape/timeline/toolbar.js";
import { Viewport } from "ranktape/timeline/viewport.js";

/** @import { Band, Line } from "ranktape/timeline/layout.js" */
/** @import { Area, Event, Outline, Place, Source } from "ranktape/timeline/types.js" */

const LOOK_AHEAD = 150; // pixels of lines beyond those in sight

/** The timeline: what is shown, what is open and what is selected. It emits `change`. */
export class Widget extends EventTarget {
  /** @type {Set<string>} */ open = new Set();
  /** @type {number[]} */ culprits = [];
  /** @type {Event | null} */ selected = null;
  /** @type {Area | null} */ area = null;
  /** @type {number | null} */ pointerX = null;
  /** @type {Line[]} */ lines = [];
  query = "";
  isCompact = false;
  /** @type {((line: Line) => boolean) | number | null} */ #scrollTo = null;
  #isPending = false;

  canvas = element("canvas");
  context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  palette = new Palette(this.context);
  tools = element("div", { class: "tl-tools" });
  #span = element("div", { class: "tl-span" });
  #notice = element("p", { class: "tl-notice", role: "status" });
  panel = new Panel(
    () => this.select(null),
    (event) => this.goTo(event),
  );

  /** @param {Outline} outline @param {Source} source @param {(id: string) => boolean} canOpen */
  constructor(outline, source, canOpen = () => true) {
    super();
    this.outline = outline;
    this.source = source;
    this.view = new Viewport(outline, () => this.redraw());
    this.loader = new Loader(source, () => this.arrange());
    this.labels = new Labels((id) => this.toggle(id), canOpen);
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

    const ranks = outline.processes.filter(({ role }) => role === "main");
    if (ranks.length === 1 && canOpen(ranks[0].id)) this.open.add(ranks[0].id);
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
    this.labels.forget();
    this.arrange();
  }

  arrange() {
    this.lines = layOut(this.outline.processes, this.loader.tracks, this.open, this.isCompact);
    const last = this.lines.at(-1);
    this.labels.element.style.height = `${last ? last.top + last.height : 0}px`;
    this.redraw();
  }

  /** @param {number} top */
  scrollDownTo(top) {
    this.#scrollTo = top;
    this.redraw();
  }

  /** Says whether the job has it. @param {number} rank */
  showRank(rank) {
    const isOwn = (/** @type {Line} */ line) =>
      line.kind === "process" && line.process.rank === rank;
    this.#scrollTo = isOwn;
    this.redraw();
    return this.lines.some(isOwn);
  }

  toggleCompact() {
    this.isCompact = !this.isCompact;
    this.#scrollTo = (line) => this.#isCulprit(line);
    this.arrange();
  }

  /** @param {string} id */
  toggle(id) {
    if (!this.open.delete(id)) this.open.add(id);
    this.arrange();
  }

  /** @param {Pick<Place, "start" | "end" | "ranks">} place */
  show(place) {
    this.culprits = place.ranks;
    this.#scrollTo = (line) => this.#isCulprit(line);
    this.view.show(place);
  }

  /** @param {Line} line */
  #isCulprit({ kind, process }) {
    return kind === "process" && process.rank !== null && process.rank === this.culprits[0];
  }

  /** @param {Event | null} event */
  select(event) {
    this.selected = event;
    this.area = null;
    if (event) {
      const process = this.outline.processes.find(({ id }) => id === event.process);
      const track = this.loader.tracks.get(event.process)?.find(({ key }) => key === event.track);
      const where = [process && nameOf(process), process?.host, track?.label].filter(Boolean);
      this.panel.showEvent(event, where.join(", "), this.source.details(event));
      this.#scrollTo = (line) =>
        line.bands.includes(/** @type {Band} */ (this.bandOf(event.process, event.track)));
    } else this.panel.hide();
    this.redraw();
  }

  /** Opens its process if need be, and brings it into view. @param {Event} event */
  goTo(event) {
    const { processes } = this.outline;
    const owner = processes.find(({ id }) => id === event.process);
    const isOwn = (/** @type {typeof processes[0]} */ other) =>
      other === owner ||
      (other.role === "main" && other.rank !== null && other.rank === owner?.rank);
    for (const { id } of processes.filter(isOwn)) this.open.add(id);
    this.open.add(idOf(event.process, event.track));
    this.arrange();
    this.view.reveal(event);
    this.select(event);
  }

  async followLink() {
    const [linked] = this.selected ? (await this.source.details(this.selected)).related : [];
    if (linked) this.goTo(linked);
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
    return own.flatMap(({ bands }) => bands).findLast((band) => band.track.key === track);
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

  #draw() {
    const { view, loader } = this;
    view.width = Math.max(this.scroller.clientWidth - this.labels.element.offsetWidth, 1);
    this.#scroll();
    const near = this.#linesWithin(LOOK_AHEAD);
    loader.keepUp(view, near);
    this.labels.show(near, this.open, this.culprits);
    paintCanvas(this, this.#linesWithin(0));
    this.#span.textContent = `${duration(view.length)} in view`;
    this.#notice.textContent = this.#trouble(near);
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
    if (this.outline.isEmpty) return "No event was recorded. The report says why.";
    if (picture.share < 1) return `Reading the events… ${Math.floor(100 * picture.share)}%`;
    return isBusy && near.some(({ process }) => !tracks.has(process.id))
      ? "Reading the events…"
      : "";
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
    if (!line) return;
    const found = this.drawnSelection();
    const isInLine = found && line.bands.includes(found.band);
    const top = isInLine
      ? subtrackOf(found.band, this.loader.picture.depth(found.row))[0]
      : line.top;
    const { scrollTop, clientHeight } = this.scroller;
    if (top < scrollTop || top + 20 > scrollTop + clientHeight)
      this.scroller.scrollTop = top - clientHeight / 3;
  }
}
