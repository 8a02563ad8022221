"""Every threshold of the straggler search. `make accuracy` scores a change to any of them.

A track is one rank's pace-setting GPU or thread, and its excess is its own time less its peers'.
"""

# How large an excess must be, as a share of a step.
MIN_DELAY = 0.05  # less is seldom worth a fix
MIN_DELAY_IN_FEW_STEPS = {1: 0.3, 2: 0.1}  # by the number of steps, which show no noise yet
MIN_MEAN_OF_PAUSES = 0.03  # for pauses that come and go, averaged over all steps
MIN_BETWEEN_STAGES = 0.07  # pipeline stages are never quite equal
MIN_LACKING = 0.2  # for a track to be called lightly loaded
LONGEST_HICCUP = 0.3  # a pause on a GPU that is longer is never put down to chance
MIN_OF_WHOLE_STEP = 0.8  # of the least delay: one phase's excess must show in the step's too

# How far an excess must stand out from noise. Both are strict, since every track is tested.
STANDARD_ERRORS, DEVIATIONS = 5, 5
MIN_TRACKS_FOR_A_SPREAD = 8  # fewer do not show how much healthy tracks differ
CALM_QUANTILES, CALM_SCALE = (0.1, 0.4), 1.5  # their distance, so scaled, is about a deviation
QUICK_QUANTILE = 0.2  # a track's quick steps, which no pause reaches
SAME_PACE = 0.02  # tracks whose steps differ by less keep in step

# A constant excess holds in the lower quartile of the steps too, at a third of its usual size.
STEADY_QUANTILE, STEADY_PART = 0.25, 1 / 3
STEADY_SLACK = 2  # deviations of the calm steps that noise may take from that
NEARLY_ALL = 0.85  # of the steps: an excess in more of them is constant

# Pauses that recur.
MIN_HITS = 3  # one or two are chance
MIN_PART_OF_WORST = 0.25  # of the worst track's excess, for another track to share in it
MAX_STRAYS, MAX_STRAY_SHARE = 2, 0.25  # like pauses on other tracks; more make it nobody's fault
ROTATING_PART = 0.6  # of the usual pause, for a track to have had its turn
ROTATING_LEAD = 2.5  # times the runner-up's excess; among many ranks one is always last
OVER_OTHER_PHASES = 2  # times the pauses of the other phases, which show what chance does
OVER_UNEVEN = 5  # times the usual step's worst excess; more is no unevenness
RARE, MAX_HOUSEKEEPING = 0.3, 0.05  # of the steps, and of the run: rank 0 may pause so much

# A scheduler takes a core away for a few milliseconds at a time, and is not even-handed.
MIN_ON_A_HOST_NS, SCHEDULER_SLICES_NS, BEYOND_SCHEDULING_NS = 2e6, 8e6, 40e6
MIN_IN_A_PASS_NS = 6e6  # forward and backward keep a core busy, so they lose it most often
CHANCE_IN_ALL_NS = 80e6  # a few steps cannot show how noisy a host is
HOST_DEVIATIONS = 2  # of a single step's noise, since a host's noise is not independent
OVER_SCHEDULING = 1.5  # times the longest pauses in other phases, which the scheduler made

# What a candidate must cost in a replay, as a share of a step.
MIN_COST = 0.04  # a little under MIN_DELAY, since a replay hides part of a delay
MIN_UNEVEN_COST = 0.2  # every job's ranks vary somewhat
MIN_UNEVEN_STEPS = 5  # fewer cannot show that the waits recur
MIN_MATCHED = 0.85  # of the calls: the wait in an unmatched one stays in every replay
MAX_REPLAYED = 4  # candidates; each takes two more scenarios
MAX_SCALE = 4  # by which the cost in the replayed steps may be scaled to all steps
HIDDEN_GAIN, HIDDEN_COST = 0.5, 0.9  # of its cost; and of all faults' gain: another hides it
NOTABLE_JOINT_GAIN = 1.1  # times a fault's own gain, for that of all faults to be given too

# Naming the cause.
MIN_PHASE = 0.08  # of a step: a shorter phase's slowdown says little
ALIKE = 0.4  # of the worst phase's slowdown: two phases that slow so much mean a slow machine
EXPLAINS = 0.6  # of the excess, for a range to hold it
MIN_PART_NAMED = 0.1  # of the excess, for a kernel or a phase to be named
CALLS_DIFFER = 0.1  # by this share of the peers' calls, for the counts to be given
THROTTLED_POINTS = 10  # per cent of the time, above the peers'
LOW_CLOCK = 0.95  # of the peers' clock; boost alone varies by less
