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
 * @property {string | null} task Its name in TensorFlow or Ray.
 */

/** @typedef {{start: number, end: number}} Stretch */
/** @typedef {Stretch & {processes: Process[], isEmpty: boolean, hasHistory: boolean, origin_ns: string}} Outline */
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
 * @property {boolean} isZero A metric that has no other value.
 */

/**
 * As it comes from `Timeline.picture`.
 * @typedef {object} Encoded
 * @property {Record<string, Track[]>} tracks
 * @property {[string, string][]} names
 * @property {Record<string, string>} rows
 * @property {number} [share] Of the events, that the server has read so far.
 * @property {boolean} [isWhole] Whether an overview stands in for the rest.
 */

/** @typedef {Stretch & {process: string, track: string, name: string, relation?: string}} Event */

/** For each process, the keys of some of its tracks, or null for all.
 * @typedef {Record<string, string[] | null>} Tracks */

/** @typedef {Stretch & {tracks: Tracks}} Area */

/**
 * @typedef {object} Details
 * @property {Record<string, string | number>} fields
 * @property {Event[]} related
 * @property {boolean} [isUnfinished]
 * @property {{frame: string, isOwn: boolean}[]} [stack] Innermost first. The user's are their own.
 */

/**
 * @typedef {object} Flame
 * @property {string} kind
 * @property {number} samples With those of the rarest stacks, which may be left out.
 * @property {string[]} frames
 * @property {number[]} own The frames that are in no library.
 * @property {number[][]} stacks Each is a count of samples, and then frames from the outermost on.
 */

/** @typedef {{name: string, count: number, total: number?, mean: number?, longest: number?}} Total */

/**
 * @typedef {object} Totals
 * @property {Total[]} rows
 * @property {number} count
 * @property {number} names
 * @property {Flame[]} [flames]
 * @property {{process: string, device: number, busy: number, communication: number, idle: number}[]} [gpus]
 * @property {{process: string, device: number, name: string, unit: string?, mean: number, peak: number}[]} [metrics]
 * @property {{name: string, count: number, wait: number?, transfer: number?, either: number?}[]} [collectives]
 * @property {string} [caveat]
 */

/**
 * @typedef {object} Source
 * @property {(area: Area, pixels: number, inFullDetail?: boolean) => Promise<import("ranktape/timeline/picture.js").Picture>} picture
 * @property {(event: Event) => Promise<Details>} details
 * @property {(process: string, where?: string?) => Promise<Event?>} lastFrame
 * @property {(area: Area) => Promise<Totals>} selection
 */

export {};
