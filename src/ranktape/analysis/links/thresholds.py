"""Every threshold of the search for slow links. `accuracy.py links` scores a change to any."""

# By a link's own figures.
MIN_SLOWNESS = 1.8  # a port that comes up at half its speed counts
MAX_HEADROOM = 2.5  # of TCP's estimate over the rate reached; with more, the ends limit the link
FAR_SLOWER = 30  # by TCP's estimate alone, which errs by less
LIKE_VOLUME = 2  # links that carry very different amounts are no peers
PEERS_QUANTILE = 0.75  # a slow link delays acknowledgements, and so its neighbours look slow too
MIN_SAMPLES = 3  # TCP's estimate is low now and then on any link
MIN_BUSY_S = 0.4  # of TCP's, a hundred of the kernel's ticks; fewer give no sure rate
MIN_BUSY = 0.3  # of the time in transfers; a link that is less busy is not what they wait for
MAX_BINS = 128  # of time, into which the samples are summed

# By like collectives alone.
MIN_SLOWNESS_ON_A_GPU = 2  # compute beside a transfer slows it by less
MIN_SLOWNESS_ON_A_HOST = 4  # whatever else runs on its cores slows a transfer too
MIN_BYTES = 64 << 10  # a smaller message's time is all latency
STEADY_QUANTILE = 0.25  # of the slow steps, which must be that slow too

MIN_USUAL_STEPS, MIN_SLOW_STEPS = 3, 5  # fewer are chance
MIN_COST = 0.05  # of the steps' time, as for a straggler

# Under `monitor`, in blocks. A sample lasts two or more.
SLOW_BLOCKS, OF_BLOCKS, SAMPLED_WITHIN_BLOCKS = 5, 7, 60
PAST_BLOCKS, PAST_DISCOUNT = 6, 1.5  # a link's past is its best stretch, which flatters it
STILL_SLOW = 1.3  # times its rate when it was found
NOTICE_BLOCKS = 10  # for which slower transfers are no slowdown, as a sample may yet explain them
