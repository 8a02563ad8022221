// Times are nanoseconds from the job's start.

/**
 * @typedef {object} Process
 * @property {string} id
 * @property {number | null} rank
 * @property {number} attempt
 * @property {number | null} pid
 * @property {string | null} host
 * @property {string} role
 * @property {string} state
 */

/** @typedef {{start: number, end: number}} Stretch */
/** @typedef {Stretch & {processes: Process[], isEmpty: boolean}} Outline */
/** @typedef {Stretch & {id: string, title: string, ranks: number[]}} Place */

/**
 * @typedef {object} Track
 * @property {number} number
 * @property {string} key Unique in its process.
 * @property {string} group
 * @property {string} label
 * @property {string} unit
 * @property {number} depths
 * @property {number} peak
 * @property {boolean} inFold
 */

/**
 * As it comes from `Timeline.picture`.
 * @typedef {object} Encoded
 * @property {Record<string, Track[]>} tracks
 * @property {[string, string][]} names
 * @property {Record<string, string>} rows
 * @property {number} [share] Of the events, that the server has read so far.
 */

/** @typedef {Stretch & {process: string, track: string, name: string, relation?: string}} Event */

/** For each process, the keys of some of its tracks, or null for all.
 * @typedef {Record<string, string[] | null>} Tracks */

/** @typedef {Stretch & {tracks: Tracks}} Area */
/** @typedef {{fields: Record<string, string | number>, related: Event[]}} Details */
/** @typedef {{name: string, count: number, total: number?, mean: number?, longest: number?}} Total */

/**
 * @typedef {object} Totals
 * @property {Total[]} rows
 * @property {number} count
 * @property {number} names
 * @property {{name: string, samples: number, own: number}[]} [frames]
 * @property {{name: string, count: number, wait: number?, transfer: number?, either: number?}[]} [collectives]
 * @property {string} [caveat]
 */

/**
 * @typedef {object} Source
 * @property {(area: Area, pixels: number) => Promise<import("ranktape/timeline/picture.js").Picture>} picture
 * @property {(event: Event) => Promise<Details>} details
 * @property {(area: Area) => Promise<Totals>} selection
 */

export {};
