import { colour, isDark } from "ranktape/theme.js";

/** The categories that have one of the theme's colours. */
const THEMED = /** @type {Record<string, string>} */ ({
  data: "data",
  forward: "forward",
  module: "forward",
  backward: "backward",
  optimizer: "optimizer",
  gc: "gc",
  wait: "wait",
  transfer: "transfer",
  last: "transfer",
  step: "line",
});

/** The others have a hue and a saturation, and each name a lightness of its own. */
const SHADED = /** @type {Record<string, [number, number]>} */ ({
  op: [212, 26],
  range: [255, 30],
  cuda_api: [36, 24],
  kernel: [182, 34],
  copy: [52, 52],
  communication: [325, 16],
  call: [200, 42],
  asleep: [18, 48],
  checkpoint: [285, 38],
  evaluation: [95, 36],
  frame: [28, 58],
  preempted: [0, 72],
  running: [135, 34],
});

export class Palette {
  /** @type {Map<string, {fill: string, ink: string}>} */
  #known = new Map();
  isDark = isDark();
  line = colour("line");
  panel = colour("panel");
  text = colour("text");
  muted = colour("muted");
  accent = colour("accent");
  fault = colour("fault");

  /** @param {CanvasRenderingContext2D} context */
  constructor(context) {
    // Waiting is hatched, so that it stands apart without its colour too.
    const tile = new OffscreenCanvas(8, 8).getContext("2d");
    if (tile) {
      tile.fillStyle = colour("wait");
      tile.fillRect(0, 0, 8, 8);
      tile.strokeStyle = "rgb(255 255 255 / 22%)";
      tile.lineWidth = 2;
      tile.stroke(new Path2D("M-2 2L2-2M0 8L8 0M6 10L10 6"));
    }
    this.hatch = (tile && context.createPattern(tile.canvas, "repeat")) ?? colour("wait");
  }

  /** @param {string} name @param {string} category */
  of(name, category) {
    const shade = category in SHADED ? hash(name) % 5 : 0;
    const key = `${category} ${shade}`;
    const found = this.#known.get(key) ?? this.#mix(category, shade);
    this.#known.set(key, found);
    return found;
  }

  /** @param {string} category @param {number} shade */
  #mix(category, shade) {
    if (category in SHADED) {
      const [hue, saturation] = SHADED[category];
      const lightness = (this.isDark ? 58 : 64) - (category === "kernel" ? 8 : 0) + 4 * shade;
      return { fill: `hsl(${hue} ${saturation}% ${lightness}%)`, ink: "#10141a" };
    }
    const fill = colour(THEMED[category] ?? "other");
    const [red, green, blue] = (fill.match(/\d+/g) ?? []).map(Number);
    return { fill, ink: 0.3 * red + 0.59 * green + 0.11 * blue < 128 ? "#ffffff" : "#10141a" };
  }
}

/** @param {string} text */
function hash(text) {
  let value = 0;
  for (let place = 0; place < text.length; place++) {
    value = (Math.imul(value, 31) + text.charCodeAt(place)) >>> 0;
  }
  return value;
}
