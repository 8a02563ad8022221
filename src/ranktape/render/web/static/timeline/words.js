// How the timeline writes values and frames.

import { number } from "ranktape/format.js";

/** @type {Record<string, [number, string][]>} */
const MULTIPLES = {
  B: [
    [2 ** 30, "GiB"],
    [2 ** 20, "MiB"],
    [2 ** 10, "KiB"],
  ],
  "B/s": [
    [1e9, "GB/s"],
    [1e6, "MB/s"],
    [1e3, "kB/s"],
  ],
};

/** @param {number} value @param {string} unit */
export function measure(value, unit) {
  const [size, shown] = MULTIPLES[unit]?.find(([size]) => Math.abs(value) >= size) ?? [1, unit];
  const scaled = value / size;
  const digits = Number.isInteger(scaled) || Math.abs(scaled) >= 100 ? 0 : 2;
  const isTiny = digits && Math.abs(scaled) < 0.01;
  const figure = isTiny ? scaled.toPrecision(2) : number(scaled, digits);
  return `${figure} ${shown.endsWith("%") ? "%" : shown}`.trim();
}

/** To the nanosecond. @param {number} ns */
export function exactDuration(ns) {
  const power = Math.min(Math.floor((`${Math.abs(Math.round(ns))}`.length - 1) / 3), 3);
  return `${number(ns / 1000 ** power, 3 * power)} ${["ns", "µs", "ms", "s"][power]}`;
}

/** "f (/src/train.py:3)" as "f (train.py:3)". @param {string} frame */
export function withoutFolders(frame) {
  return frame.replace(/ \([^()]*\/([^/]*:\w+\))$/, " ($1");
}
